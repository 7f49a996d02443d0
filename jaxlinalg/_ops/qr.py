"""The QR factorization, and its compact form of Householder reflectors."""

import math
from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple, overload

from jaxlinalg._core.description import Choice, Operand, Operation, Options, Signature, Spec
from jaxlinalg._core.dispatch import call
from jaxlinalg._core.lists import as_result
from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, adjoint
from jaxlinalg._core.registry import public
from jaxlinalg._core.rule import Rule
from jaxlinalg._ops.common import (
    PRECISION,
    A,
    Items,
    Precision,
    T,
    alone_beyond,
    first_entry,
    leading,
)
from jaxlinalg._ops.mirror import MIRROR
from jaxlinalg._ops.triangular import solve_triangular

MAX_SHORT_SIDE = 16384
MAX_LONG_SIDE = 2**31 - 1


class QRResult(NamedTuple, Generic[T]):
    Q: T
    R: T


class GeqrfResult(NamedTuple, Generic[T]):
    h: T
    tau: T


def sides(a: Spec) -> tuple[int, int, int]:
    rows, cols = a.shape
    if min(rows, cols) > MAX_SHORT_SIDE or max(rows, cols) > MAX_LONG_SIDE:
        raise ValueError(
            f"needs a shorter side of at most {MAX_SHORT_SIDE} "
            f"and a longer side of at most {MAX_LONG_SIDE}"
        )
    return rows, cols, min(rows, cols)


def _qr(items: Items, options: Named) -> tuple[Spec, ...]:
    (a,) = items
    rows, cols, k = sides(a)
    inner = rows if options["mode"] == "complete" else k
    q, r = Spec((rows, inner), a.dtype), Spec((inner, cols), a.dtype)
    return (r,) if options["mode"] == "r" else (q, r)


def _geqrf(items: Items, options: Named) -> tuple[Spec, ...]:
    (a,) = items
    _, _, k = sides(a)
    return a, Spec((k,), a.dtype)


def _householder_product(items: Items, options: Named) -> tuple[Spec, ...]:
    h, tau = items
    rows, _, k = sides(h)
    if tau.dtype != h.dtype:
        raise TypeError("needs the same dtype in h and tau")
    if tau.shape[0] > k:
        raise ValueError(f"needs at most min(rows, cols) = {k} reflectors in tau")
    return (Spec((rows, k), h.dtype),)


def _ormqr(items: Items, options: Named) -> tuple[Spec, ...]:
    h, tau, c = items
    rows = _householder_product((h, tau), options)[0].shape[0]
    if c.dtype != h.dtype:
        raise TypeError("needs the same dtype in h and c")
    if c.shape[0 if options["left"] else 1] != rows:
        raise ValueError(f"needs {rows} {'rows' if options['left'] else 'columns'} in c")
    return (c,)


def _identity_first(ns: Namespace, operands: Arrays, zeros: list[Array]) -> list[Array]:
    """A product of no reflectors is the identity."""
    q, *others = zeros
    return [q if 0 in q.shape else q + ns.eye(q.shape[-2], q.shape[-1], q), *others]


def _pad(ns: Namespace, x: Array, like: Array, axis: int) -> Array:
    """`x`, followed by zeros along `axis`, -2 or -1, up to the shape of `like`."""
    if x.shape[axis] == like.shape[axis]:
        return x
    rest = like[..., x.shape[-2] :, :] if axis == -2 else like[..., x.shape[-1] :]
    return ns.concatenate([x, ns.xp.zeros_like(rest)], axis)


# QR. Let A₁ and R₁ be the first k = min(m, n) columns, Y = dA₁ R₁⁻¹ and C = Qᴴ Y. Then C is the sum
# of Qᴴ dQ, which is skew, and T = dR₁ R₁⁻¹, which is triangular with a real diagonal. So
# T = Φ(C + Cᴴ), dQ = Y − Q T and dR₁ = T R₁. The other columns of a wide A have R₂ = Qᴴ A₂.


def _reduced_qr_jvp(ns: Namespace, q: Array, r: Array, da: Array) -> tuple[Array, Array]:
    k, cols = r.shape[-2:]
    y = solve_triangular(r[..., :k], leading(da, k, axis=-1), upper=True, left=False)
    c = ns.matmul(adjoint(q), y)
    t = ns.half_triangle(c + adjoint(c), upper=True)
    dr = ns.xp.triu(ns.matmul(t, r[..., :k]))
    if cols > k:
        rest = ns.matmul(adjoint(q), da[..., k:]) - ns.matmul(c - t, r[..., k:])
        dr = ns.concatenate([dr, rest], -1)
    return y - ns.matmul(q, t), dr


def _reduced_qr_vjp(ns: Namespace, q: Array, r: Array, gq: Array, gr: Array) -> Array:
    k, cols = r.shape[-2:]
    gt = -ns.matmul(adjoint(q), gq) if gr is None else ns.matmul(gr, adjoint(r))
    if gq is not None and gr is not None:
        gt = ns.subtract_product(gt, adjoint(q), gq)
    if ns.has_pullbacks:  # one launch in place of three
        (gc,) = call(MIRROR, (gt,), ("U",))
    else:
        half = ns.half_triangle(gt, upper=True)
        gc = half + adjoint(half)
    has_rest = cols > k and gr is not None
    if has_rest:
        gc = ns.subtract_product(gc, gr[..., k:], adjoint(r[..., k:]))
    gy = ns.matmul(q, gc) if gq is None else gq + ns.matmul(q, gc)
    ga = solve_triangular(leading(r, k, axis=-1), gy, upper=True, adjoint=True, left=False)
    if has_rest:
        return ns.concatenate([ga, ns.matmul(q, gr[..., k:])], -1)
    return _pad(ns, ga, r, axis=-1)


# A complete Q = [Q₁ Q₂] of a tall A is a product of n reflectors, so Q − I has rank n, and its last
# columns are D W, where D is its first n. Split D into a square top and a bottom: Q₁ᴴ Q₂ = 0 gives
# D_topᴴ W = D_bottomᴴ. That makes Q₂ a function of Q₁.


def _complement(ns: Namespace, q: Array, n: int) -> tuple[Array, Array]:
    d = q[..., :n] - ns.eye(q.shape[-2], n, q)
    return d, ns.solve(adjoint(d[..., :n, :]), adjoint(d[..., n:, :]))


def _qr_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (q, r), (da,) = saved, tangents
    n = r.shape[-1]
    if q.shape[-1] <= n:
        return _reduced_qr_jvp(ns, q, r, da)
    dq, dr = _reduced_qr_jvp(ns, q[..., :n], r[..., :n, :], da)
    d, w = _complement(ns, q, n)
    residual = adjoint(dq[..., n:, :]) - ns.matmul(adjoint(dq[..., :n, :]), w)
    rest = ns.matmul(dq, w) + ns.matmul(d, ns.solve(adjoint(d[..., :n, :]), residual))
    return [ns.concatenate([dq, rest], -1), _pad(ns, dr, r, axis=-2)]


def _qr_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (q, r), (gq, gr) = saved, cotangents
    n, gr = r.shape[-1], None if gr is None else ns.xp.triu(gr)
    if q.shape[-1] <= n:
        return [_reduced_qr_vjp(ns, q, r, gq, gr)]
    if gq is not None:
        d, w = _complement(ns, q, n)
        s = adjoint(ns.solve(d[..., :n, :], ns.matmul(adjoint(d), gq[..., n:])))
        through_w = ns.concatenate([-ns.matmul(w, s), s], -2)
        gq = gq[..., :n] + ns.matmul(gq[..., n:], adjoint(w)) + through_w
    gr = None if gr is None else gr[..., :n, :]
    return [_reduced_qr_vjp(ns, q[..., :n], r[..., :n, :], gq, gr)]


# householder_product. With the reflectors in the columns of Y, the first k rows of Y called Y₁,
# D = diag(τ) and S the strict upper triangle of Yᴴ Y, the product is Q = I − Y X, where X = D B
# and B = Y₁ᴴ − S X. So M X = D Y₁ᴴ for the unit triangular M = I + D S, which holds at τ = 0 too.


def _compact_form(ns: Namespace, h: Array, tau: Array) -> tuple[Array, Array, Array, Array]:
    """Y, M, X and B."""
    rows, cols = h.shape[-2:]
    count = tau.shape[-1]
    y = ns.xp.tril(h[..., :count], -1) + ns.eye(rows, count, h)
    s = ns.xp.triu(ns.matmul(adjoint(y), y), 1)
    m = ns.eye(count, count, h) + tau[..., None] * s
    top = adjoint(y[..., :cols, :])
    x = solve_triangular(m, tau[..., None] * top, upper=True)
    return y, m, x, top - ns.matmul(s, x)


def _product_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (h, tau), (dh, dtau) = saved, tangents
    y, m, x, b = _compact_form(ns, h, tau)
    if dh is None:
        return [-ns.matmul(y, solve_triangular(m, dtau[..., None] * b, upper=True))]
    dy = ns.xp.tril(leading(dh, tau.shape[-1], axis=-1), -1)
    overlap = ns.matmul(adjoint(y), dy)
    ds = ns.xp.triu(overlap + adjoint(overlap), 1)
    change = tau[..., None] * (adjoint(leading(dy, h.shape[-1], axis=-2)) - ns.matmul(ds, x))
    if dtau is not None:
        change = change + dtau[..., None] * b
    return [-ns.matmul(dy, x) - ns.matmul(y, solve_triangular(m, change, upper=True))]


def _product_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (h, tau), (gq,) = saved, cotangents
    y, m, x, b = _compact_form(ns, h, tau)
    change = -solve_triangular(m, ns.matmul(adjoint(y), gq), upper=True, adjoint=True)
    gb = tau[..., None].conj() * change
    gs = -ns.xp.triu(ns.matmul(gb, adjoint(x)), 1)
    gy = _pad(ns, adjoint(gb), y, axis=-2) - ns.matmul(gq, adjoint(x))
    gy = gy + ns.matmul(y, gs + adjoint(gs))
    return [_pad(ns, ns.xp.tril(gy, -1), h, axis=-1), (change * b.conj()).sum(-1)]


def _reflectors_read(ns: Namespace, saved: Arrays) -> Array:
    h, tau = saved
    return ns.xp.tril(leading(h, tau.shape[-1], axis=-1), -1).sum((-2, -1)) + tau.sum(-1)


def _ormqr_loses(call: Signature) -> bool:
    """For one tiny matrix by the host's time, and for one large one by the products' rate."""
    if math.prod(call.batch) == 1 and call.operands[0].shape[0] <= 16:
        return True
    many = min(call.results[0].shape) >= 512
    return many and alone_beyond(float64=2048, complex64=1024, complex128=1024)(call)


def _with_q(options: Options) -> tuple[Operation, Options, slice] | None:
    return (QR, ("reduced", *options[1:]), slice(1, 2)) if options[0] == "r" else None


QR = Operation(
    "qr",
    "qr",
    (A,),
    (Choice("mode", ("reduced", "complete", "r")), PRECISION),
    _qr,
    rule=Rule(_qr_jvp, _qr_vjp, lambda _, results: results, first_entry),
    padding="zeros",
    fuller=_with_q,
    empty=_identity_first,
)
GEQRF = Operation("geqrf", "geqrf", (A,), (PRECISION,), _geqrf)
HOUSEHOLDER_PRODUCT = Operation(
    "householder_product",
    "householder_product",
    (
        Operand("h", rank=2),
        Operand("tau", rank=1, typical=lambda h: (*h[:-2], min(h[-2:], default=0))),
    ),
    (PRECISION,),
    _householder_product,
    rule=Rule(_product_jvp, _product_vjp, lambda operands, _: operands, _reflectors_read),
    empty=_identity_first,
    loses=alone_beyond(complex128=2048),
)
# op(Q) C, or C op(Q), for the square Q of a compact form, as LAPACK's ormqr. Only `patch` calls it.
ORMQR = Operation(
    "ormqr",
    "ormqr",
    (*HOUSEHOLDER_PRODUCT.operands, Operand("c", rank=2)),
    (Choice("left", (False, True)), Choice("adjoint", (False, True)), PRECISION),
    _ormqr,
    empty=lambda _, operands, zeros: [zeros[0] + operands[2]],
    loses=_ormqr_loses,
)


@overload
def qr(
    a: T, *, mode: Literal["reduced", "complete"] = ..., precision: Precision = ...
) -> QRResult[T]: ...
@overload
def qr(a: T, *, mode: Literal["r"], precision: Precision = ...) -> T: ...
@overload
def qr(
    a: Sequence[T], *, mode: Literal["reduced", "complete"] = ..., precision: Precision = ...
) -> list[QRResult[T]]: ...
@overload
def qr(a: Sequence[T], *, mode: Literal["r"], precision: Precision = ...) -> list[T]: ...
@public(QR)
def qr(a: Any, *, mode: str = "reduced", precision: Precision = "full") -> Any:
    """Factor `m` × `n` matrices as `Q R`, with LAPACK's signs.

    With `k = min(m, n)`, `"reduced"` gives Q of `m` × `k` and R of `k` × `n`, `"complete"` gives
    Q of `m` × `m` and R of `m` × `n`, and `"r"` gives the reduced R alone. A matrix that is not
    finite gives NaN throughout.
    """
    results = call(QR, (a,), (mode, precision))
    return results[0] if mode == "r" else as_result(QRResult, results)


@overload
def geqrf(a: T, *, precision: Precision = ...) -> GeqrfResult[T]: ...
@overload
def geqrf(a: Sequence[T], *, precision: Precision = ...) -> list[GeqrfResult[T]]: ...
@public(GEQRF)
def geqrf(a: Any, *, precision: Precision = "full") -> Any:
    """QR in LAPACK's compact form.

    `h` holds R on and above its diagonal and the Householder vectors below it. `tau` holds their
    `min(m, n)` coefficients.
    """
    return as_result(GeqrfResult, call(GEQRF, (a,), (precision,)))


@public(HOUSEHOLDER_PRODUCT)
def householder_product(h: T, tau: T, *, precision: Precision = "full") -> T:
    """Form Q, of `m` × `min(m, n)`, from the results of `geqrf`.

    A shorter `tau` gives the product of only the first reflectors.
    """
    return call(HOUSEHOLDER_PRODUCT, (h, tau), (precision,))[0]
