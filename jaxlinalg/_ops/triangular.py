"""Solves with a triangular matrix, and with a Cholesky factor."""

import math
from dataclasses import replace

from jaxlinalg._core.description import (
    Choice,
    Operand,
    Operation,
    Signature,
    Solve,
    Spec,
    with_flags,
)
from jaxlinalg._core.dispatch import call
from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, adjoint
from jaxlinalg._core.registry import public
from jaxlinalg._core.rule import Rule
from jaxlinalg._ops.common import PRECISION, UPPER, A, B, Items, Precision, T, alone_beyond, square
from jaxlinalg._ops.failed_vectors import failed_vectors, ignoring, less, zeroing

MAX_SIDE = 32768


def solution(items: Items, options: Named) -> tuple[Spec, ...]:
    a, b = items
    n, left = square(a, MAX_SIDE).shape[0], options.get("left", True)
    if b.dtype != a.dtype:
        raise TypeError("needs the same dtype in both operands")
    if b.shape[0 if left else 1] != n:
        raise ValueError(
            f"needs b of shape (..., {n}, k)" if left else f"needs b of shape (..., k, {n})"
        )
    return (b,)


# M X = B gives M dX = dB − dM X, and so gB = M⁻ᴴ gX and gM = −gB Xᴴ. For X M = B the
# products turn round. M is a triangle, its adjoint, or L Lᴴ.


def _triangle(ns: Namespace, a: Array, options: Named) -> Array:
    """The part of `a` that is read."""
    skipped = int(options.get("unit_diagonal", False))
    return ns.xp.triu(a, skipped) if options["upper"] else ns.xp.tril(a, -skipped)


def _triangular_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (a, x), (da, db) = saved, tangents
    failed = failed_vectors(ns, x, options)
    if da is not None:
        dm, y = _triangle(ns, da, options), zeroing(ns, failed)(x)
        dm = adjoint(dm) if options["adjoint"] else dm
        db = less(db, ns.matmul(dm, y) if options["left"] else ns.matmul(y, dm))
    return [ns.xp.where(failed, x, solve_triangular(a, db, **options))]


def _triangular_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (a, x), (gx,) = saved, cotangents
    kept, gx = ignoring(ns, x, gx, options)
    gb = kept(solve_triangular(a, gx, **{**options, "adjoint": not options["adjoint"]}))
    y, z = (-gb, kept(x)) if options["left"] else (adjoint(kept(x)), -adjoint(gb))
    gm = ns.outer(z, y, a) if options["adjoint"] else ns.outer(y, z, a)
    return [_triangle(ns, gm, options), gb]


def _as_lower(ns: Namespace, factor: Array, options: Named) -> Array:
    return ns.xp.tril(adjoint(factor) if options["upper"] else factor)


def _cho_solve_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (factor, x), (change, db) = saved, tangents
    failed = failed_vectors(ns, x, options)
    if change is not None:
        kept = zeroing(ns, failed)
        lower, dl, y = _as_lower(ns, factor, options), _as_lower(ns, change, options), kept(x)
        dm_x = ns.matmul(dl, kept(ns.matmul(adjoint(lower), y)))
        db = less(db, dm_x + ns.matmul(lower, kept(ns.matmul(adjoint(dl), y))))
    return [ns.xp.where(failed, x, cho_solve(factor, db, **options))]


def _cho_solve_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (factor, x), (gx,) = saved, cotangents
    kept, gx = ignoring(ns, x, gx, options)
    gb, x = kept(cho_solve(factor, gx, **options)), kept(x)
    upper = adjoint(_as_lower(ns, factor, options))
    y = ns.concatenate([-gb, -x], -1)
    z = ns.concatenate([kept(ns.matmul(upper, x)), kept(ns.matmul(upper, gb))], -1)
    g = ns.outer(z, y, factor) if options["upper"] else ns.outer(y, z, factor)
    return [_triangle(ns, g, options), gb]


def _matrix_and_solution(operands: Arrays, results: Arrays) -> Arrays:
    return operands[0], results[0]


def _loses(call: Signature) -> bool:
    """With few vectors, by the chain of diagonal blocks, and with many, by the products' rate."""
    vectors = math.prod(call.results[0].shape) // call.operands[0].shape[0]
    if vectors <= 4:
        return alone_beyond(complex64=2048)(call)
    if vectors <= 8:
        return alone_beyond(complex64=256, complex128=256)(call)
    return vectors >= 2048 and alone_beyond(float64=8192, complex128=4096)(call)


SOLVE_TRIANGULAR = Operation(
    "solve_triangular",
    "solve_triangular",
    (A, B),
    (
        UPPER,
        Choice("adjoint", (False, True)),
        Choice("left", (False, True)),
        PRECISION,
        Choice("unit_diagonal", (False, True), late=True),
    ),
    solution,
    rule=Rule(_triangular_jvp, _triangular_vjp, _matrix_and_solution, witness=None),
    solve=Solve(
        vector_axis=lambda options: -1 if options["left"] else -2,
        adjoint=lambda options: {**options, "adjoint": not options["adjoint"]},
    ),
    loses=_loses,
)
# For `patch()`: as BLAS fails, and from `b` or from its transpose.
TRSM = with_flags(SOLVE_TRIANGULAR, "ieee")
TRSM_OF_TRANSPOSED = replace(
    with_flags(TRSM, "transposed_b"),
    results=lambda items, options: solution(
        (items[0], Spec(items[1].shape[::-1], items[1].dtype)), options
    ),
)
CHO_SOLVE = Operation(
    "cho_solve",
    "cho_solve",
    (Operand("factor", rank=2), B),
    (UPPER, PRECISION),
    solution,
    rule=Rule(_cho_solve_jvp, _cho_solve_vjp, _matrix_and_solution, witness=None),
    solve=Solve(vector_axis=lambda _: -1, adjoint=lambda options: options),
    loses=_loses,
)


@public(SOLVE_TRIANGULAR)
def solve_triangular(
    a: T,
    b: T,
    *,
    upper: bool = False,
    adjoint: bool = False,
    left: bool = True,
    unit_diagonal: bool = False,
    precision: Precision = "full",
) -> T:
    """X with `A X = B`, or `Aᴴ X = B` if `adjoint`, for a triangular A and `b` of `(..., n, k)`.

    Without `left`, it solves `X A = B` for `b` of `(..., k, n)`. Reads only the named triangle,
    and with `unit_diagonal` takes its diagonal as ones, unread.

    Batches broadcast, and a `b` of one dimension is a vector. A solution that is not finite is NaN
    throughout its vector.
    """
    return call(SOLVE_TRIANGULAR, (a, b), (upper, adjoint, left, precision, unit_diagonal))[0]


@public(CHO_SOLVE)
def cho_solve(factor: T, b: T, *, upper: bool = False, precision: Precision = "full") -> T:
    """X with `L Lᴴ X = B`, or `Uᴴ U X = B` if `upper`, from the result of `cholesky`.

    In all else it is like `solve_triangular`.
    """
    return call(CHO_SOLVE, (factor, b), (upper, precision))[0]
