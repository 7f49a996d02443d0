"""Solutions and inverses for general square matrices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, overload

from jaxlinalg._core.description import Operation, Options, Solve, Spec
from jaxlinalg._core.dispatch import call
from jaxlinalg._core.lists import as_result
from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, adjoint
from jaxlinalg._core.registry import add, public
from jaxlinalg._core.rule import LinearMap, Rule
from jaxlinalg._ops.common import INFO, PRECISION, A, B, Items, Precision, T, square, with_info
from jaxlinalg._ops.failed_vectors import failed_vectors, ignoring, less, zeroing
from jaxlinalg._ops.lu import LOSES, LU_FACTOR_EX, LU_SOLVE, factors, flipped
from jaxlinalg._ops.triangular import MAX_SIDE, solution


class SolveExResult(NamedTuple, Generic[T]):
    result: T
    info: T


class InvExResult(NamedTuple, Generic[T]):
    inverse: T
    info: T


# The rules solve with A's factors, but their own derivatives need not go through the factorization,
# which is costly and has none at a singular matrix. They take a *stand-in* for A: an array with the
# values of its factor, and the derivative of A itself. Only operations that expect one may get it.


def stand_in(ns: Namespace, a: Array, factor: Array) -> Array:
    return factor + (a - ns.constant(a)) if ns.differentiated else factor


def _solve_by_stand_in(matrix: Array, pivots: Array, b: Array, options: Named) -> Array:
    chosen = options["adjoint"], options["precision"]
    return call(_BY_STAND_IN, (matrix, pivots, b), chosen)[0]


def inverse_by_stand_in(ns: Namespace, matrix: Array, pivots: Array, options: Named) -> Array:
    n = matrix.shape[-1]
    identity = ns.xp.broadcast_to(ns.eye(n, n, matrix), matrix.shape)
    return _solve_by_stand_in(matrix, pivots, identity, options)


# A X = B gives A dX = dB − dA X, and so gB = A⁻ᴴ gX and gA = −gB Xᴴ.


def _stand_in_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (matrix, pivots, x), (da, *_, db) = saved, tangents
    failed = failed_vectors(ns, x, options)
    if da is not None:
        db = less(db, ns.matmul(adjoint(da) if options["adjoint"] else da, zeroing(ns, failed)(x)))
    return [ns.xp.where(failed, x, _solve_by_stand_in(matrix, pivots, db, options))]


def _stand_in_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (matrix, pivots, x), gx = saved, cotangents[0]
    kept, gx = ignoring(ns, x, gx, options)
    gb, x = kept(_solve_by_stand_in(matrix, pivots, gx, flipped(options))), kept(x)
    return [ns.outer(x, -gb, matrix) if options["adjoint"] else ns.outer(-gb, x, matrix), None, gb]


def _stand_in_vjp_of_b(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    matrix, pivots, x = saved
    kept, gx = ignoring(ns, x, cotangents[0], options)
    return [None, None, kept(_solve_by_stand_in(matrix, pivots, gx, flipped(options)))]


def _of_solve(linear: LinearMap) -> LinearMap:
    """The same map for `solve`, which saves A and its factor, and has no pivots as an operand."""

    def wrapped(ns: Namespace, saved: Arrays, changes: Arrays, options: Named) -> Arrays:
        saved = stand_in(ns, *saved[:2]), *saved[2:]
        return linear(ns, saved, changes, {**options, "adjoint": False})[::2]

    return wrapped


def _in_steps(ns: Namespace, operands: Arrays, options: Options) -> Arrays:
    a, b = operands
    factor, pivots, info = call(LU_FACTOR_EX, (ns.constant(a),), options)
    (x,) = call(_BY_STAND_IN, (stand_in(ns, a, factor), pivots, b), (False, *options))
    return x, info, factor, pivots


def _without_vectors(ns: Namespace, operands: Arrays, zeros: list[Array]) -> list[Array]:
    """`info` tells of a singular matrix even if there is nothing to solve for."""
    if len(zeros) == 1:
        return zeros
    factor, pivots, info = call(LU_FACTOR_EX, (operands[0],), ("full",))
    return [zeros[0], info, factor, pivots][: len(zeros)]


# X = A⁻¹ gives dX = −X dA X.


def _inverse_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (x,), (da,) = saved, tangents
    return [-ns.matmul(ns.matmul(x, da), x)]


def _inverse_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    return _inverse_jvp(ns, [adjoint(saved[0])], cotangents[:1], options)


def _first_row(ns: Namespace, saved: Arrays) -> Array:
    """A witness for a result whose columns fail one by one."""
    return (saved[0][..., 0, :] * 0).sum(-1)


def _inverse(items: Items, options: Named) -> tuple[Spec, ...]:
    return (square(items[0], MAX_SIDE),)


assert LU_SOLVE.rule is not None
_BY_STAND_IN = replace(
    LU_SOLVE,
    name="solve_by_stand_in",
    rule=replace(LU_SOLVE.rule, jvp=_stand_in_jvp, vjp=_stand_in_vjp, last_vjp=_stand_in_vjp_of_b),
)
SOLVE = Operation(
    "solve",
    "solve",
    (A, B),
    (PRECISION,),
    solution,
    fuller=lambda options: (SOLVE_FACTORED, options, slice(0, 1)),
    solve=Solve(vector_axis=lambda _: -1, in_steps=_in_steps, folds_mapped=True),
    empty=_without_vectors,
    loses=LOSES,
)
SOLVE_EX = replace(with_info(SOLVE), fuller=lambda options: (SOLVE_FACTORED, options, slice(0, 2)))
# With `info`, the factor and the pivots. The factor has no derivative.
SOLVE_FACTORED: Operation = replace(
    SOLVE,
    name="solve_factored",
    results=lambda items, options: (*solution(items, options), INFO, *factors(items, options)),
    rule=Rule(
        _of_solve(_stand_in_jvp),
        _of_solve(_stand_in_vjp),
        lambda operands, results: (operands[0], *results[2:], results[0]),
        witness=None,
        constants=(2,),
        last_vjp=_of_solve(_stand_in_vjp_of_b),
    ),
    fuller=None,
)
INV = Operation(
    "inv",
    "inv",
    (A,),
    (PRECISION,),
    _inverse,
    rule=Rule(_inverse_jvp, _inverse_vjp, lambda _, results: results[:1], _first_row),
    padding="identity",
    loses=LOSES,
)
INV_EX = with_info(INV)
add(_BY_STAND_IN)
add(SOLVE_FACTORED)


@public(SOLVE)
def solve(a: T, b: T, *, precision: Precision = "full") -> T:
    """X with `A X = B`, for a square A and `b` of `(..., n, k)`, by LU with partial pivoting.

    Batches broadcast, and a `b` of one dimension is a vector. A matrix that is singular or not
    finite gives NaN throughout, and any other solution that is not finite is NaN in its vector.
    """
    return call(SOLVE, (a, b), (precision,))[0]


@public(SOLVE_EX)
def solve_ex(a: T, b: T, *, precision: Precision = "full") -> SolveExResult[T]:
    """`solve`, with an int32 `info`: 0, or the order of the first zero or non-finite pivot."""
    return SolveExResult(*call(SOLVE_EX, (a, b), (precision,)))


@overload
def inv(a: T, *, precision: Precision = ...) -> T: ...
@overload
def inv(a: Sequence[T], *, precision: Precision = ...) -> list[T]: ...
@public(INV)
def inv(a: Any, *, precision: Precision = "full") -> Any:
    """The inverses of square matrices. One that is singular or not finite gives NaN throughout."""
    return call(INV, (a,), (precision,))[0]


@overload
def inv_ex(a: T, *, precision: Precision = ...) -> InvExResult[T]: ...
@overload
def inv_ex(a: Sequence[T], *, precision: Precision = ...) -> list[InvExResult[T]]: ...
@public(INV_EX)
def inv_ex(a: Any, *, precision: Precision = "full") -> Any:
    """`inv`, with the `info` of `solve_ex`."""
    return as_result(InvExResult, call(INV_EX, (a,), (precision,)))
