"""The Cholesky factorization."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, overload

from jaxlinalg._core.description import Operand, Operation, Spec, with_flags
from jaxlinalg._core.dispatch import call
from jaxlinalg._core.lists import as_result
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
    with_info,
)
from jaxlinalg._ops.triangular import MAX_SIDE, solve_triangular


class CholeskyExResult(NamedTuple, Generic[T]):
    L: T
    info: T


def _results(items: Items, options: Named) -> tuple[Spec, ...]:
    return (square(items[0], MAX_SIDE),)


# A = L Lᴴ gives L⁻¹ dA L⁻ᴴ = L⁻¹ dL + (L⁻¹ dL)ᴴ, so dL = L Φ(L⁻¹ dA L⁻ᴴ).


def _jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (factor,), (da,) = saved, tangents
    if options["upper"]:
        return [adjoint(*_jvp(ns, [adjoint(factor)], [adjoint(da)], {"upper": False}))]
    inner = solve_triangular(factor, da, upper=False)
    inner = solve_triangular(factor, inner, upper=False, adjoint=True, left=False)
    return [ns.xp.tril(ns.matmul(factor, ns.half_triangle(inner, upper=False)))]


def _vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (factor,), g = saved, cotangents[0]
    if options["upper"]:
        return [adjoint(*_vjp(ns, [adjoint(factor)], [adjoint(g)], {"upper": False}))]
    inner = ns.half_triangle(ns.matmul(adjoint(factor), ns.xp.tril(g)), upper=False)
    inner = solve_triangular(factor, inner, upper=False, adjoint=True)
    return [solve_triangular(factor, inner, upper=False, left=False)]


CHOLESKY = Operation(
    "cholesky",
    "cholesky",
    # XLA copies an input that it may not overwrite, which from this size on adds less than a tenth.
    (Operand("a", rank=2, alias=0, alias_from=20480**2),),
    (UPPER, PRECISION),
    _results,
    rule=Rule(_jvp, _vjp, lambda _, results: results[:1], first_entry, hermitian=True),
    padding="identity",
    pullback=Operation(
        "cholesky",
        "cholesky_pullback",
        (Operand("factor", rank=2), Operand("cotangent", rank=2)),
        (UPPER,),
        _results,
    ),
    loses=alone_beyond(float64=10000, complex128=8192),
)
CHOLESKY_EX = with_info(CHOLESKY)
# For `jaxlinalg.jax`: it factors (A + Aᴴ) / 2, which the kernels form as they read.
SYMMETRIZING_CHOLESKY = with_flags(CHOLESKY, "symmetrize")


@overload
def cholesky(a: T, *, upper: bool = ..., precision: Precision = ...) -> T: ...
@overload
def cholesky(a: Sequence[T], *, upper: bool = ..., precision: Precision = ...) -> list[T]: ...
@public(CHOLESKY)
def cholesky(a: Any, *, upper: bool = False, precision: Precision = "full") -> Any:
    """Factor Hermitian positive definite matrices as `L Lᴴ`, or as `Uᴴ U` if `upper`.

    Reads only the triangle that it returns; the other is zero. A matrix that is not positive
    definite, or not finite, gives NaN throughout.
    """
    return call(CHOLESKY, (a,), (upper, precision))[0]


@overload
def cholesky_ex(a: T, *, upper: bool = ..., precision: Precision = ...) -> CholeskyExResult[T]: ...
@overload
def cholesky_ex(
    a: Sequence[T], *, upper: bool = ..., precision: Precision = ...
) -> list[CholeskyExResult[T]]: ...
@public(CHOLESKY_EX)
def cholesky_ex(a: Any, *, upper: bool = False, precision: Precision = "full") -> Any:
    """`cholesky`, with an int32 `info` per matrix: 0, or the order of the first failing minor."""
    return as_result(CholeskyExResult, call(CHOLESKY_EX, (a,), (upper, precision)))
