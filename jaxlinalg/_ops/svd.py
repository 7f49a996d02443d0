"""The singular value decomposition."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, overload

from jaxlinalg._core.description import Choice, Operation, Spec, real_dtype
from jaxlinalg._core.dispatch import call
from jaxlinalg._core.lists import as_result
from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, adjoint, hermitian_part
from jaxlinalg._core.registry import public
from jaxlinalg._core.rule import Rule, nondifferentiable
from jaxlinalg._ops.common import (
    PRECISION,
    A,
    Items,
    Precision,
    T,
    first_entry,
    leading,
    with_info,
)
from jaxlinalg._ops.eigh import turns_phase
from jaxlinalg._ops.gaps import (
    diagonal,
    differences,
    divided,
    over_first_entry,
    over_gaps,
    reaches,
    ties,
)
from jaxlinalg._ops.qr import sides
from jaxlinalg._ops.undefined import times_undefined


class SVDResult(NamedTuple, Generic[T]):
    U: T
    S: T
    Vh: T


class SVDExResult(NamedTuple, Generic[T]):
    U: T
    S: T
    Vh: T
    info: T


def _values(items: Items, options: Named) -> tuple[Spec, ...]:
    return (Spec(sides(items[0])[2:], real_dtype(items[0].dtype)),)


def _factors(items: Items, options: Named) -> tuple[Spec, ...]:
    (rows, cols, k), dtype = sides(items[0]), items[0].dtype
    left, right = (rows, cols) if options["full_matrices"] else (k, k)
    return Spec((rows, left), dtype), *_values(items, options), Spec((right, cols), dtype)


def _identities(ns: Namespace, operands: Arrays, zeros: list[Array]) -> list[Array]:
    u, s, vh, *info = zeros
    u, vh = (x + ns.eye(x.shape[-2], x.shape[-1], x) for x in (u, vh))
    return [u, s, vh, *info]


# For a tall or square A, let E = Uᴴ dA V have the Hermitian part H and the skew part K. Then dS is
# H's diagonal, and off the diagonal Uᴴ dU and Vᴴ dV are Hᵢⱼ / (sⱼ − sᵢ) ± Kᵢⱼ / (sᵢ + sⱼ). The
# *rest* of dA V, which is K's diagonal and what lies outside U's span, moves U by itself over S.
# A wide A goes by its adjoint.


def skew_part(x: Array) -> Array:
    return (x - adjoint(x)) * 0.5


def half_sums(s: Array) -> Array:
    """(sᵢ + sⱼ) / 2, which cannot overflow."""
    return s[..., None, :] * 0.5 + s[..., :, None] * 0.5


def noise(ns: Namespace, s: Array, side: int) -> Array:
    """How large rounding may make a singular value that should be zero, as a 1 × 1 matrix."""
    return reaches(ns, s)[1] * (1 + math.sqrt(side) / 6)


def _eps(ns: Namespace, s: Array) -> float:
    return float(ns.xp.finfo(s.dtype).eps)


def _ties(ns: Namespace, s: Array, side: int) -> Array:
    """Those of eigenvalues. Among values that are only noise, equal ones are the rule."""
    null = s[..., None] <= noise(ns, s, side)
    alike = abs(differences(s)) <= _eps(ns, s) ** 0.5 * s[..., None]
    return ties(ns, s) | null & alike & ~diagonal(ns, s)


def _over_sums(ns: Namespace, x: Array, s: Array) -> Array:
    sums = half_sums(s)
    return divided(ns, x * 0.5, sums, diagonal(ns, s) | (sums == 0))


def _has_rest(u: Array, s: Array) -> bool:
    return bool(u.shape[-2] > u.shape[-1] or u.dtype != s.dtype)


def _moved_by_rest(
    ns: Namespace, x: Array, projected: Array, u: Array, s: Array, used: Array | bool
) -> Array:
    """The rest of `x` over S, where `projected` is Uᴴ x. NaN for a zero value that is `used`."""
    rest = x - ns.matmul(u, projected) if u.shape[-2] > u.shape[-1] else 0
    if u.dtype != s.dtype:
        rest = rest + u * (projected.diagonal(0, -2, -1).imag[..., None, :] * 1j)
    s = s[..., None, :]
    quotient = divided(ns, rest, s, s == 0)
    if ns.differentiated:
        quotient = quotient + nondifferentiable(ns, x.real, s == 0)
    return quotient * ns.xp.where((s == 0) & used, math.nan, ns.xp.ones_like(s))


def _smooth_if_distinct(ns: Namespace, u: Array, s: Array, power: int = 1) -> Array:
    """Ones, whose derivative is NaN where a second derivative would lose most of its digits.

    It loses them to the first power of a relative gap for a value, and to the second for a vector.
    """
    close = min(1, 10 / s.shape[-1]) * _eps(ns, s) ** (2 / 3 / power) * s[..., None]
    near = abs(differences(s)) <= ns.xp.maximum(reaches(ns, s)[2], close)
    rough = (near & ~diagonal(ns, s)).any(-1)
    if _has_rest(u, s):
        rough = rough | (s <= reaches(ns, s)[1][..., 0])
    return 1 + nondifferentiable(ns, s, rough)


def _over_gaps(ns: Namespace, x: Array, u: Array, s: Array, tied: Array, undefined: Array) -> Array:
    x = over_gaps(ns, x, s, tied, undefined)
    return x * _smooth_if_distinct(ns, u, s, power=2)[..., None, :] if ns.differentiated else x


def _tall_jvp(ns: Namespace, u: Array, s: Array, v: Array, da: Array) -> Arrays:
    moved = ns.matmul(da, v)
    ds = (u.conj() * moved).real.sum(-2)  # Not read off E, so that S alone costs one product.
    if ns.differentiated:
        ds = ds * _smooth_if_distinct(ns, u, s)
    e, tied = ns.matmul(adjoint(u), moved), _ties(ns, s, u.shape[-2])
    common = _over_gaps(ns, hermitian_part(e), u, s, tied, tied)
    opposed = _over_sums(ns, skew_part(e), s)
    du, dv = ns.matmul(u, common + opposed), ns.matmul(v, common - opposed)
    if _has_rest(u, s):
        du = du + _moved_by_rest(ns, moved, e, u, s, used=True)
    if v.dtype != s.dtype:
        turn = over_first_entry(ns, dv[..., :1, :].imag, v)
        du, dv = du + u * turn, dv + v * turn
    return du, ds, dv


def _tall_vjp(
    ns: Namespace, u: Array, s: Array, v: Array, gu: Array, gs: Array, gv: Array
) -> Array:
    xp, gs = ns.xp, ns.xp.zeros_like(s) if gs is None else gs
    left = u * (gs * _smooth_if_distinct(ns, u, s) if ns.differentiated else gs)[..., None, :]
    if gu is None and gv is None:
        return ns.matmul(left, adjoint(v))

    # As for eigh, a tied value that counts beside any vector is as bad as a tied vector.
    used = gs != 0 if gu is None else (gs != 0) | (gu != 0).any(-2)
    mu, mv = (
        xp.zeros_like(v) if g is None else ns.matmul(adjoint(x), g) for x, g in ((u, gu), (v, gv))
    )
    if gu is not None and _has_rest(u, s):
        left = left + _moved_by_rest(ns, gu, mu, u, s, used[..., None, :])
    tied = _ties(ns, s, u.shape[-2])
    undefined = tied & (used if gv is None else used | (gv != 0).any(-2))[..., None, :]
    if v.dtype != s.dtype:
        # Only the two vectors' common phase is free. gU is there to show the sum's rounding.
        both = mu + mv if gu is None else ns.concatenate([mu + mv, gu], -2)
        undefined = undefined | turns_phase(xp, both)[..., None, None]
        if ns.differentiated:  # This is zero, but its derivative is the JVP's turn.
            turn = both.diagonal(0, -2, -1).imag[..., None, :]
            mv = mv + adjoint(v[..., :1, :]) * over_first_entry(ns, turn - ns.constant(turn), v)
    inner = _over_gaps(ns, skew_part(mu + mv), u, s, tied, undefined)
    inner = inner + _over_sums(ns, skew_part(mu - mv), s)
    return ns.matmul(left + ns.matmul(u, inner), adjoint(v))


def _as_tall(u: Array, s: Array, vh: Array, *, wide: bool) -> Arrays:
    """The factors, or their changes, of whichever of A and Aᴴ is tall."""
    v = None if vh is None else adjoint(vh)
    return (v, s, u) if wide else (u, s, v)


def _jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (da,), k = tangents, saved[1].shape[-1]
    wide = da.shape[-2] < da.shape[-1]
    u, s, v = _as_tall(*saved, wide=wide)
    du, ds, dv = _tall_jvp(ns, leading(u, k, axis=-1), s, v, adjoint(da) if wide else da)
    if u.shape[-1] > k:
        lost = times_undefined(ns, da).sum((-2, -1))[..., None, None]
        du = ns.concatenate([du, lost + ns.xp.zeros_like(u[..., k:])], -1)
    return [dv, ds, adjoint(du)] if wide else [du, ds, adjoint(dv)]


def _vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    k, wide = saved[1].shape[-1], saved[0].shape[-2] < saved[2].shape[-1]
    (u, s, v), (gu, gs, gv) = _as_tall(*saved, wide=wide), _as_tall(*cotangents[:3], wide=wide)
    reduced = None if gu is None else leading(gu, k, axis=-1)
    ga = _tall_vjp(ns, leading(u, k, axis=-1), s, v, reduced, gs, gv)
    if gu is not None and u.shape[-1] > k:
        ga = ga + times_undefined(ns, gu[..., k:]).sum((-2, -1))[..., None, None]
    return [adjoint(ga) if wide else ga]


SVD = Operation(
    "svd",
    "svd",
    (A,),
    (Choice("full_matrices", (False, True)), PRECISION),
    _factors,
    rule=Rule(_jvp, _vjp, lambda _, results: results[:3], first_entry),
    padding="zero singular values",
    empty=_identities,
)
SVD_EX = with_info(SVD)
SVDVALS = replace(
    SVD,
    name="svdvals",
    kernel="svdvals",
    options=(PRECISION,),
    results=_values,
    rule=None,
    fuller=lambda options: (SVD, (False, *options), slice(1, 2)),
    empty=None,
)


@overload
def svd(a: T, *, full_matrices: bool = ..., precision: Precision = ...) -> SVDResult[T]: ...
@overload
def svd(
    a: Sequence[T], *, full_matrices: bool = ..., precision: Precision = ...
) -> list[SVDResult[T]]: ...
@public(SVD)
def svd(a: Any, *, full_matrices: bool = True, precision: Precision = "full") -> Any:
    """Factor `m` × `n` matrices as `U diag(S) Vh`, with `S` never increasing.

    U and Vh are orthonormal at any rank. They are square if `full_matrices`, and otherwise have
    `min(m, n)` columns and rows. A matrix that is not finite gives NaN throughout.
    """
    return as_result(SVDResult, call(SVD, (a,), (full_matrices, precision)))


@overload
def svd_ex(a: T, *, full_matrices: bool = ..., precision: Precision = ...) -> SVDExResult[T]: ...
@overload
def svd_ex(
    a: Sequence[T], *, full_matrices: bool = ..., precision: Precision = ...
) -> list[SVDExResult[T]]: ...
@public(SVD_EX)
def svd_ex(a: Any, *, full_matrices: bool = True, precision: Precision = "full") -> Any:
    """`svd`, with an int32 `info` per matrix: 0, or 1 for a matrix that failed."""
    return as_result(SVDExResult, call(SVD_EX, (a,), (full_matrices, precision)))


@overload
def svdvals(a: T, *, precision: Precision = ...) -> T: ...
@overload
def svdvals(a: Sequence[T], *, precision: Precision = ...) -> list[T]: ...
@public(SVDVALS)
def svdvals(a: Any, *, precision: Precision = "full") -> Any:
    """The singular values of `svd`, without the cost of the vectors."""
    return call(SVDVALS, (a,), (precision,))[0]
