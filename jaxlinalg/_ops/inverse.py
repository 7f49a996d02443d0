"""Inverses from factors."""

from collections.abc import Sequence
from typing import Any, overload

from jaxlinalg._core.description import Operand, Operation, Spec
from jaxlinalg._core.dispatch import call
from jaxlinalg._core.namespace import Arrays, Named, Namespace, adjoint
from jaxlinalg._core.registry import public
from jaxlinalg._core.rule import Rule
from jaxlinalg._ops.common import (
    PRECISION,
    UPPER,
    Items,
    Precision,
    T,
    alone_beyond,
    first_entry,
    square,
)
from jaxlinalg._ops.triangular import MAX_SIDE, solve_triangular


def _results(items: Items, options: Named) -> tuple[Spec, ...]:
    return (square(items[0], MAX_SIDE),)


# X = (L Lᴴ)⁻¹ gives dX = −X (dL Lᴴ + L dLᴴ) X = −(P + Pᴴ), with P = X dL L⁻¹. For U, take Uᴴ.


def _jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (factor, x), (change,), upper = saved, tangents, options["upper"]
    dl = ns.xp.tril(adjoint(change) if upper else change)
    p = solve_triangular(factor, ns.matmul(x, dl), upper=upper, adjoint=upper, left=False)
    return [-(p + adjoint(p))]


def _vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (factor, x), (gx,), upper = saved, cotangents, options["upper"]
    gp = solve_triangular(factor, -(gx + adjoint(gx)), upper=upper, adjoint=not upper, left=False)
    gl = ns.xp.tril(ns.matmul(x, gp))
    return [adjoint(gl) if upper else gl]


CHO_INVERSE = Operation(
    "cho_inverse",
    "cho_inverse",
    (Operand("factor", rank=2),),
    (UPPER, PRECISION),
    _results,
    rule=Rule(_jvp, _vjp, lambda operands, results: (*operands, *results), first_entry),
    loses=alone_beyond(float64=8192, complex128=4096),
)


@overload
def cho_inverse(factor: T, *, upper: bool = ..., precision: Precision = ...) -> T: ...
@overload
def cho_inverse(
    factor: Sequence[T], *, upper: bool = ..., precision: Precision = ...
) -> list[T]: ...
@public(CHO_INVERSE)
def cho_inverse(factor: Any, *, upper: bool = False, precision: Precision = "full") -> Any:
    """`(L Lᴴ)⁻¹`, or `(Uᴴ U)⁻¹` if `upper`, from the result of `cholesky`. It is exactly Hermitian.

    Reads only the named triangle. A factor that is singular or not finite, or whose inverse
    overflows, gives NaN throughout.
    """
    return call(CHO_INVERSE, (factor,), (upper, precision))[0]
