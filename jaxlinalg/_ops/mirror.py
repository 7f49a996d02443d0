"""The Hermitian matrix that a triangle stands for."""

from jaxlinalg._core.description import Choice, Operation, dtype_name
from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, adjoint
from jaxlinalg._core.registry import add
from jaxlinalg._core.rule import Rule
from jaxlinalg._ops.common import A


def mirror(ns: Namespace, a: Array, UPLO: str) -> Arrays:
    index = ns.arange(a.shape[-1], a)
    row, col = index[:, None], index[None, :]
    whole = ns.xp.where(row <= col if UPLO == "U" else row >= col, a, adjoint(a))
    if (dtype := dtype_name(a.dtype)).startswith("complex"):
        whole = ns.xp.where(row == col, ns.astype(a.real, dtype), whole)
    return [whole]


def _unchanged(ns: Namespace, saved: Arrays, changes: Arrays, options: Named) -> Arrays:
    return changes


# Its derivative has eigh's convention.
MIRROR = Operation(
    "mirror",
    "mirror",
    (A,),
    (Choice("UPLO", ("L", "U")),),
    lambda items, _: (items[0],),
    mirror,
    rule=Rule(_unchanged, _unchanged, lambda operands, results: (), None, hermitian=True),
)
add(MIRROR)
