"""Pseudoinverses, and least-squares solutions of least norm."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, overload

from jaxlinalg._core.description import Number, Operation, Options, Solve, Spec, with_flags
from jaxlinalg._core.dispatch import call
from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, adjoint
from jaxlinalg._core.registry import add, public
from jaxlinalg._core.rule import Rule
from jaxlinalg._ops.common import PRECISION, A, B, Items, Precision, T, first_entry
from jaxlinalg._ops.failed_vectors import failed_vectors, ignoring, zeroing
from jaxlinalg._ops.qr import sides
from jaxlinalg._ops.truncated_inverse import TruncatedInverse

_RTOL = Number("rtol", float, least=0, optional=True)
_ATOL = Number("atol", float, least=0)
_RANK = Spec((), "int32")


class LstsqResult(NamedTuple, Generic[T]):
    solution: T
    rank: T


def _inverse(items: Items, options: Named) -> tuple[Spec, ...]:
    rows, cols, _ = sides(items[0])
    return (Spec((cols, rows), items[0].dtype),)


def _solution(items: Items, options: Named) -> tuple[Spec, ...]:
    (a, b), (rows, cols, _) = items, sides(items[0])
    if b.dtype != a.dtype:
        raise TypeError("needs the same dtype in both operands")
    if b.shape[0] != rows:
        raise ValueError(f"needs b of shape (..., {rows}, k)")
    return Spec((cols, b.shape[1]), a.dtype), _RANK


# The rules keep as many singular values as the kernel did.


def _change(ns: Namespace, saved: Arrays, da: Array) -> Array:
    a, rank, x = saved
    f, nan_if_failed = TruncatedInverse(ns, a, rank), ns.constant(x[..., :1, :1]) * 0
    return f.change(da / f.scale) / f.scale + nan_if_failed


def _pinv_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    return [adjoint(_change(ns, saved, tangents[0]))]


def _pinv_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    return [_change(ns, saved, adjoint(cotangents[0]))]


# X = Fᴴ B gives dX = dFᴴ B + Fᴴ dB, and so gF = B gXᴴ and gB = F gX.


def _over_sharers(reduce: Callable[..., Array], x: Array, a: Array) -> Array:
    """One value for each matrix. JAX leaves a 1 in the batch of a matrix that is shared."""
    shared = tuple(i for i in range(a.ndim - 2) if a.shape[i] != x.shape[i])
    return reduce(x, shared, keepdims=True) if shared else x


def _lstsq_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (a, b, x, rank), (da, db) = saved, tangents
    f = TruncatedInverse(ns, a, _over_sharers(ns.xp.amax, rank, a))
    failed = failed_vectors(ns, x, options)
    dx = 0 if db is None else f.times(db / f.scale, adjoined=True)
    if da is not None:
        dx = dx + f.change_of_solution(da / f.scale, zeroing(ns, failed)(b) / f.scale)
    return [ns.xp.where(failed, x, dx)]


def _lstsq_vjp(
    ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named, *, with_a: bool = True
) -> Arrays:
    (a, b, x, rank), xp = saved, ns.xp
    f = TruncatedInverse(ns, a, _over_sharers(xp.amax, rank, a))
    failed, (kept, gx) = failed_vectors(ns, x, options), ignoring(ns, x, cotangents[0], options)
    lost = kept(xp.where(failed, x[..., :1, :], 0))  # NaN for a failed vector that counts
    gb = f.times(gx) / f.scale + lost
    if not with_a:
        return [None, gb]
    ga = f.change_by_outer(zeroing(ns, failed)(b) / f.scale, gx) / f.scale
    return [ga + _over_sharers(xp.sum, lost.sum(-1)[..., None], a), gb]


PINV: Operation = Operation(
    "pinv",
    "pinv",
    (A,),
    (_RTOL, PRECISION),
    _inverse,
    fuller=lambda options: (PINV_ATOL, (0.0, *options), slice(0, 1)),
)
LSTSQ = Operation(
    "lstsq",
    "lstsq",
    (A, B),
    (_RTOL, PRECISION),
    _solution,
    rule=Rule(
        _lstsq_jvp,
        _lstsq_vjp,
        lambda operands, results: (*operands, *results),
        witness=None,
        last_vjp=functools.partial(_lstsq_vjp, with_a=False),
    ),
    solve=Solve(vector_axis=lambda _: -1, folds_mapped=True, by_transpose=True, scratch=7),
)
# It also drops the singular values at or below `atol`, and gives the rank.
PINV_ATOL: Operation = replace(
    PINV,
    name="pinv_atol",
    variant_of="pinv",
    options=(_ATOL, *PINV.options),
    results=lambda items, options: (*_inverse(items, options), _RANK),
    rule=Rule(
        _pinv_jvp, _pinv_vjp, lambda operands, results: (*operands, *results[::-1]), first_entry
    ),
    fuller=None,
)
# With the flag, the default cutoff is that of `pinv` at any rank, as in both frameworks.
LSTSQ_AS_PINV = replace(with_flags(LSTSQ, "as_pinv"), name="lstsq_as_pinv", variant_of="lstsq")
add(PINV_ATOL)
add(LSTSQ_AS_PINV)


def least_squares(operation: Operation, a: Array, b: Array, options: Options) -> Arrays:
    """The solution and the rank, which a matrix has even if there is nothing to solve for."""
    x, rank = call(operation, (a, b), options)
    if len(b.shape) > 1 and b.shape[-1] == 0:
        _, rank = call(operation, (a, b.sum(-1, dtype=b.dtype)[..., None]), options)
    return x, rank


@overload
def pinv(a: T, *, rtol: float | None = ..., precision: Precision = ...) -> T: ...
@overload
def pinv(a: Sequence[T], *, rtol: float | None = ..., precision: Precision = ...) -> list[T]: ...
@public(PINV)
def pinv(a: Any, *, rtol: float | None = None, precision: Precision = "full") -> Any:
    """The pseudoinverses of `m` × `n` matrices. One that is not finite gives NaN throughout.

    Singular values at or below `rtol · S[0]` count as zero. The default is `max(m, n) · eps`.
    """
    return call(PINV, (a,), (rtol, precision))[0]


@public(LSTSQ)
def lstsq(
    a: T, b: T, *, rtol: float | None = None, precision: Precision = "full"
) -> LstsqResult[T]:
    """The X of least norm that minimises `‖A X − B‖`, at any shape and rank, and that int32 rank.

    `rtol` is as for `pinv`. But a nearly square matrix can fall below that default by chance. So by
    default the rank is also full if every singular value exceeds
    `(|m − n| + 1) · √max(m, n, 256) · eps · S[0]`.

    Batches broadcast, and a `b` of one dimension is a vector. A matrix that is not finite gives NaN
    throughout and rank 0, and a vector that is not gives one of NaN.
    """
    return LstsqResult(*least_squares(LSTSQ, a, b, (rtol, precision)))
