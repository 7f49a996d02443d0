"""The LU factorization with partial pivoting, and solves with its factors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, overload

from jaxlinalg._core.description import (
    Choice,
    Operand,
    Operation,
    Solve,
    Spec,
    dtype_name,
    to_index,
)
from jaxlinalg._core.dispatch import adapter, call
from jaxlinalg._core.lists import as_result
from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, adjoint
from jaxlinalg._core.registry import add, public
from jaxlinalg._core.rule import Rule
from jaxlinalg._ops.common import (
    INFO,
    PRECISION,
    A,
    B,
    Items,
    Precision,
    T,
    alone_beyond,
    leading,
)
from jaxlinalg._ops.failed_vectors import failed_vectors, ignoring, less, zeroing
from jaxlinalg._ops.triangular import MAX_SIDE, solution, solve_triangular

LOSES = alone_beyond(complex128=4096)  # by the products' rate

FACTOR = Operand("LU", rank=2)
PIVOTS = Operand("pivots", 1, to_index, differentiated=False, typical=lambda factor: factor[:-1])


class LUFactorResult(NamedTuple, Generic[T]):
    LU: T
    pivots: T


def factors(items: Items, options: Named) -> tuple[Spec, ...]:
    """The factor and the pivots of the first operand."""
    a = items[0]
    if max(a.shape) > MAX_SIDE:
        raise ValueError(f"needs sides of at most {MAX_SIDE}")
    return a, Spec((min(a.shape),), "int32")


def _solution(items: Items, options: Named) -> tuple[Spec, ...]:
    factor, pivots, b = items
    results = solution((factor, b), options)
    if pivots.shape != factor.shape[:1]:
        raise ValueError(f"needs pivots of shape (..., {factor.shape[0]})")
    return results


def _split(ns: Namespace, factor: Array) -> tuple[Array, Array]:
    """L and U."""
    rows, cols = factor.shape[-2:]
    k = min(rows, cols)
    lower = ns.xp.tril(leading(factor, k, axis=-1), -1) + ns.eye(rows, k, factor)
    return lower, ns.xp.triu(leading(factor, k, axis=-2))


# P A = L U. Let L₁ and U₁ be the leading squares, of side k = min(m, n), E = P dA and
# F = L₁⁻¹ E₁₁ U₁⁻¹. Then L₁⁻¹ dL₁ is F below its diagonal, and dU₁ U₁⁻¹ the rest of F. The other
# rows of a tall A have L₂ U₁ = (P A)₂₁, and the other columns of a wide one L₁ U₂ = (P A)₁₂.


def _factor_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (factor, permutation), (da,), xp = saved, tangents, ns.xp
    rows, cols = factor.shape[-2:]
    k, e = min(rows, cols), ns.take_along_axis(da, permutation[..., None], -2)
    square = factor[..., :k, :k]
    lower, upper = _split(ns, square)
    half = solve_triangular(square, leading(e, k, axis=-2), unit_diagonal=True)
    f = solve_triangular(square, leading(half, k, axis=-1), upper=True, left=False)
    below, above = xp.tril(f, -1), xp.triu(f)
    change = xp.tril(ns.matmul(lower, below), -1) + xp.triu(ns.matmul(above, upper))
    if cols > k:
        return [ns.concatenate([change, half[..., k:] - ns.matmul(below, factor[..., k:])], -1)]
    if rows > k:
        rest = solve_triangular(square, e[..., k:, :], upper=True, left=False)
        return [ns.concatenate([change, rest - ns.matmul(factor[..., k:, :], above)], -2)]
    return [change]


def _factor_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (factor, permutation), g, xp = saved, cotangents[0], ns.xp
    rows, cols = factor.shape[-2:]
    k = min(rows, cols)
    square, g_square = factor[..., :k, :k], leading(leading(g, k, axis=-1), k, axis=-2)
    lower, upper = _split(ns, square)
    below = ns.matmul(adjoint(lower), xp.tril(g_square, -1))
    above = ns.matmul(xp.triu(g_square), adjoint(upper))
    if cols > k:
        below = below - ns.matmul(g[..., k:], adjoint(factor[..., k:]))
    if rows > k:
        above = above - ns.matmul(adjoint(factor[..., k:, :]), g[..., k:, :])
    gf = xp.tril(below, -1) + xp.triu(above)
    half = solve_triangular(square, gf, upper=True, adjoint=True, left=False)
    if cols > k:
        half = ns.concatenate([half, g[..., k:]], -1)
    ge = solve_triangular(square, half, adjoint=True, unit_diagonal=True)
    if rows > k:
        rest = solve_triangular(square, g[..., k:, :], upper=True, adjoint=True, left=False)
        ge = ns.concatenate([ge, rest], -2)
    return [ns.take_along_axis(ge, xp.argsort(permutation)[..., None], -2)]


def _regular(ns: Namespace, saved: Arrays) -> Array:
    """A witness for which a singular matrix has failed too: both maps divide by its pivots."""
    factor = saved[0]
    singular = (factor.diagonal(0, -2, -1) == 0).any(-1)
    return factor[..., 0, 0] + ns.xp.where(singular, math.nan, 0)


# A X = B gives A dX = dB − dA X, where dA = Pᵀ (dL U + L dU). So gB = A⁻ᴴ gX and gA = −gB Xᴴ,
# which is never formed. For Aᴴ X = B, X and gB change places in it.


def _swapped(ns: Namespace, saved: Arrays, x: Array, *, back: bool = False) -> Array:
    """P X, or Pᵀ X. The identity takes the factor's batch, however that is sharded."""
    (factor, pivots, _), n = saved, x.shape[-2]
    return lu_solve(ns.xp.zeros_like(factor) + ns.eye(n, n, x), pivots, x, adjoint=back)


def _solve_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (factor, pivots, x), (change, _, db) = saved, tangents
    failed = failed_vectors(ns, x, options)
    if change is not None:
        kept, (lower, upper) = zeroing(ns, failed), _split(ns, factor)
        dl, du = ns.xp.tril(change, -1), ns.xp.triu(change)

        def through(outer: Array, inner: Array, y: Array) -> Array:
            return ns.matmul(outer, kept(ns.matmul(inner, y)))

        if options["adjoint"]:
            y = kept(_swapped(ns, saved, x))
            da_x = through(adjoint(du), adjoint(lower), y) + through(adjoint(upper), adjoint(dl), y)
        else:
            y = kept(x)
            da_x = _swapped(ns, saved, through(dl, upper, y) + through(lower, du, y), back=True)
        db = less(db, da_x)
    return [ns.xp.where(failed, x, lu_solve(factor, pivots, db, **options))]


def _solve_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (factor, pivots, x), (gx,), xp = saved, cotangents, ns.xp
    kept, gx = ignoring(ns, x, gx, options)
    gb, x = kept(lu_solve(factor, pivots, gx, **flipped(options))), kept(x)
    y, z = (x, gb) if options["adjoint"] else (gb, x)
    y, (lower, upper) = -kept(_swapped(ns, saved, y)), _split(ns, factor)
    gl = ns.outer(y, kept(ns.matmul(upper, z)), factor)
    gu = ns.outer(kept(ns.matmul(adjoint(lower), y)), z, factor)
    return [xp.tril(gl, -1) + xp.triu(gu), None, gb]


def _solve_vjp_of_b(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    factor, pivots, x = saved
    kept, gx = ignoring(ns, x, cotangents[0], options)
    return [None, None, kept(lu_solve(factor, pivots, gx, **flipped(options)))]


def flipped(options: Named) -> Named:
    return {**options, "adjoint": not options["adjoint"]}


LU_FACTOR = Operation(
    "lu_factor",
    "lu_factor",
    (A,),
    (PRECISION,),
    factors,
    fuller=lambda options: (LU_PERMUTED, options, slice(0, 2)),
    loses=LOSES,
)
# With `info`.
LU_FACTOR_EX: Operation = replace(
    LU_FACTOR,
    name="lu_factor_ex",
    results=lambda items, options: (*factors(items, options), INFO),
    fuller=lambda options: (LU_PERMUTED, options, slice(0, 3)),
)
# With `info`, and the row of A that each row of P A is.
LU_PERMUTED: Operation = replace(
    LU_FACTOR,
    name="lu_permuted",
    results=lambda items, options: (
        *LU_FACTOR_EX.results(items, options),
        Spec(items[0].shape[:1], "int32"),
    ),
    rule=Rule(_factor_jvp, _factor_vjp, lambda _, results: (results[0], results[3]), _regular),
    fuller=None,
)
LU_SOLVE = Operation(
    "lu_solve",
    "lu_solve",
    (FACTOR, PIVOTS, B),
    (Choice("adjoint", (False, True)), PRECISION),
    _solution,
    rule=Rule(
        _solve_jvp,
        _solve_vjp,
        lambda operands, results: (*operands[:2], *results),
        witness=None,
        last_vjp=_solve_vjp_of_b,
    ),
    solve=Solve(vector_axis=lambda _: -1, adjoint=flipped, folds_mapped=True),
    loses=LOSES,
)
add(LU_FACTOR_EX)
add(LU_PERMUTED)


@overload
def lu_factor(a: T, *, precision: Precision = ...) -> LUFactorResult[T]: ...
@overload
def lu_factor(a: Sequence[T], *, precision: Precision = ...) -> list[LUFactorResult[T]]: ...
@public(LU_FACTOR)
def lu_factor(a: Any, *, precision: Precision = "full") -> Any:
    """Factor `m` × `n` matrices as `P A = L U`, by partial pivoting.

    `LU` holds U on and above its diagonal, and L, whose diagonal is ones, below it. Row `i` was
    swapped with row `pivots[i]`, counting from 0 as SciPy does. A singular matrix has a zero on
    the diagonal. A matrix that is not finite gives NaN throughout `LU`.
    """
    return as_result(LUFactorResult, call(LU_FACTOR, (a,), (precision,)))


@public(LU_SOLVE)
def lu_solve(LU: T, pivots: T, b: T, *, adjoint: bool = False, precision: Precision = "full") -> T:
    """X with `A X = B`, or `Aᴴ X = B` if `adjoint`, from the results of `lu_factor`.

    Batches broadcast, and a `b` of one dimension is a vector. A solution that is not finite is NaN
    throughout its vector. A singular factor, or a pivot that names no row, gives NaN throughout.
    """
    return call(LU_SOLVE, (LU, _within_int32(pivots), b), (adjoint, precision))[0]


def _within_int32(pivots: Array) -> Array:
    """Or the conversion could wrap a pivot that names no row into one that does."""
    ns = adapter(LU_SOLVE, pivots).ns
    if dtype_name(pivots.dtype) not in ("int64", "uint64"):
        return pivots
    return ns.astype(ns.astype(pivots, "int64").clip(-1, MAX_SIDE), "int32")
