"""The factorizations' derivatives, for every framework.

`da` is a tangent of A, and `ga` a cotangent, paired with it by Re tr(gAᴴ dA). Φ is
`half_triangle`, which splits a Hermitian matrix into X + Xᴴ with X triangular.
"""

from jaxlinalg import _operations as operations
from jaxlinalg._description import Operation, Options
from jaxlinalg._namespace import Array, Arrays, Named, Namespace, Rule, adjoint


def _leading(x: Array, count: int, axis: int) -> Array:
    """At most `count` rows (-2) or columns (-1). PyTorch cannot vectorize a slice of everything."""
    if count >= x.shape[axis]:
        return x
    return x[..., :count, :] if axis == -2 else x[..., :count]


def _pad(ns: Namespace, x: Array, like: Array, axis: int) -> Array:
    """`x`, followed by zeros along `axis`, -2 or -1, up to the shape of `like`."""
    rest = like[..., x.shape[-2] :, :] if axis == -2 else like[..., x.shape[-1] :]
    return ns.concatenate([x, ns.xp.zeros_like(rest)], axis) if rest.shape[axis] else x


# Cholesky. A = L Lᴴ gives L⁻¹ dA L⁻ᴴ = L⁻¹ dL + (L⁻¹ dL)ᴴ, so dL = L Φ(L⁻¹ dA L⁻ᴴ).


def _cholesky_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (factor,), (da,) = saved, tangents
    if options["upper"]:
        return [adjoint(*_cholesky_jvp(ns, [adjoint(factor)], [adjoint(da)], {"upper": False}))]
    inner = ns.solve_triangular(factor, da, upper=False)
    inner = ns.solve_triangular(factor, inner, upper=False, adjoint=True, left=False)
    return [ns.xp.tril(ns.matmul(factor, ns.half_triangle(inner, upper=False)))]


def _cholesky_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (factor,), g = saved, cotangents[0]
    if options["upper"]:
        return [adjoint(*_cholesky_vjp(ns, [adjoint(factor)], [adjoint(g)], {"upper": False}))]
    inner = ns.half_triangle(ns.matmul(adjoint(factor), g), upper=False)
    inner = ns.solve_triangular(factor, inner, upper=False, adjoint=True)
    return [ns.solve_triangular(factor, inner, upper=False, left=False)]


# eigh. With E = Vᴴ dA V, dw is E's diagonal and (Vᴴ dV)ᵢⱼ = Eᵢⱼ / (wⱼ − wᵢ).


def _over_gaps(ns: Namespace, x: Array, w: Array) -> Array:
    """xᵢⱼ / (wⱼ − wᵢ), or zero where the two are equal. A reciprocal could overflow."""
    gaps = w[..., None, :] - w[..., :, None]
    equal = gaps == 0
    return ns.xp.where(equal, 0, x / ns.xp.where(equal, 1, gaps))


def _eigh_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (w, v), (da,) = saved, tangents
    moved = ns.matmul(da, v)
    # Not read off E, so that the eigenvalues alone cost one product.
    dw = (v.conj() * moved).real.sum(-2)
    return [dw, ns.matmul(v, _over_gaps(ns, ns.matmul(adjoint(v), moved), w))]


def _eigh_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (w, v), (gw, gv) = saved, cotangents[:2]
    left = None if gw is None else v * gw[..., None, :]
    if gv is not None:
        turned = ns.matmul(v, _over_gaps(ns, ns.matmul(adjoint(v), gv), w))
        left = turned if left is None else left + turned
    return [ns.matmul(left, adjoint(v))]


# QR. Let A₁ and R₁ be the first k = min(m, n) columns, Y = dA₁ R₁⁻¹ and C = Qᴴ Y. Then C is the sum
# of Qᴴ dQ, which is skew, and T = dR₁ R₁⁻¹, which is triangular with a real diagonal. So
# T = Φ(C + Cᴴ), dQ = Y − Q T and dR₁ = T R₁. The other columns of a wide A have R₂ = Qᴴ A₂.


def _reduced_qr_jvp(ns: Namespace, q: Array, r: Array, da: Array) -> tuple[Array, Array]:
    k, cols = r.shape[-2:]
    y = ns.solve_triangular(r[..., :k], _leading(da, k, axis=-1), upper=True, left=False)
    c = ns.matmul(adjoint(q), y)
    t = ns.half_triangle(c + adjoint(c), upper=True)
    dr = ns.xp.triu(ns.matmul(t, r[..., :k]))
    if cols > k:
        rest = ns.matmul(adjoint(q), da[..., k:]) - ns.matmul(c - t, r[..., k:])
        dr = ns.concatenate([dr, rest], -1)
    return y - ns.matmul(q, t), dr


def _reduced_qr_vjp(ns: Namespace, q: Array, r: Array, gq: Array, gr: Array) -> Array:
    k, cols = r.shape[-2:]
    gt = 0 if gr is None else ns.matmul(gr, adjoint(r))
    if gq is not None:
        gt = gt - ns.matmul(adjoint(q), gq)
    half = ns.half_triangle(gt, upper=True)
    gc = half + adjoint(half)
    has_rest = cols > k and gr is not None
    if has_rest:
        gc = gc - ns.matmul(gr[..., k:], adjoint(r[..., k:]))
    gy = ns.matmul(q, gc) if gq is None else gq + ns.matmul(q, gc)
    ga = ns.solve_triangular(_leading(r, k, axis=-1), gy, upper=True, adjoint=True, left=False)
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
    n = r.shape[-1]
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
    x = ns.solve_triangular(m, tau[..., None] * top, upper=True)
    return y, m, x, top - ns.matmul(s, x)


def _product_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (h, tau), (dh, dtau) = saved, tangents
    y, m, x, b = _compact_form(ns, h, tau)
    if dh is None:
        return [-ns.matmul(y, ns.solve_triangular(m, dtau[..., None] * b, upper=True))]
    dy = ns.xp.tril(_leading(dh, tau.shape[-1], axis=-1), -1)
    overlap = ns.matmul(adjoint(y), dy)
    ds = ns.xp.triu(overlap + adjoint(overlap), 1)
    change = tau[..., None] * (adjoint(_leading(dy, h.shape[-1], axis=-2)) - ns.matmul(ds, x))
    if dtau is not None:
        change = change + dtau[..., None] * b
    return [-ns.matmul(dy, x) - ns.matmul(y, ns.solve_triangular(m, change, upper=True))]


def _product_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (h, tau), (gq,) = saved, cotangents
    y, m, x, b = _compact_form(ns, h, tau)
    change = -ns.solve_triangular(m, ns.matmul(adjoint(y), gq), upper=True, adjoint=True)
    gb = tau[..., None].conj() * change
    gs = -ns.xp.triu(ns.matmul(gb, adjoint(x)), 1)
    gy = _pad(ns, adjoint(gb), y, axis=-2) - ns.matmul(gq, adjoint(x))
    gy = gy + ns.matmul(y, gs + adjoint(gs))
    return [_pad(ns, ns.xp.tril(gy, -1), h, axis=-1), (change * b.conj()).sum(-1)]


# Solves. M X = B gives M dX = dB − dM X, and so gB = M⁻ᴴ gX and gM = −gB Xᴴ. For X M = B the
# products turn round. M is a triangle, its adjoint, or L Lᴴ.


def _triangle(ns: Namespace, a: Array, options: Named) -> Array:
    return (ns.xp.triu if options["upper"] else ns.xp.tril)(a)


def _less(x: Array, y: Array) -> Array:
    return -y if x is None else x - y


def _triangular_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (a, x), (da, db) = saved, tangents
    if da is not None:
        dm = _triangle(ns, da, options)
        dm = adjoint(dm) if options["adjoint"] else dm
        db = _less(db, ns.matmul(dm, x) if options["left"] else ns.matmul(x, dm))
    return [ns.solve_triangular(a, db, **options)]


def _triangular_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (a, x), (gx,) = saved, cotangents
    gb = ns.solve_triangular(a, gx, **{**options, "adjoint": not options["adjoint"]})
    gm = -(ns.matmul(gb, adjoint(x)) if options["left"] else ns.matmul(adjoint(x), gb))
    return [_triangle(ns, adjoint(gm) if options["adjoint"] else gm, options), gb]


def _as_lower(ns: Namespace, factor: Array, options: Named) -> Array:
    return ns.xp.tril(adjoint(factor) if options["upper"] else factor)


def _cho_solve_jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (factor, x), (change, db) = saved, tangents
    if change is not None:
        lower, dl = _as_lower(ns, factor, options), _as_lower(ns, change, options)
        dm_x = ns.matmul(dl, ns.matmul(adjoint(lower), x))
        db = _less(db, dm_x + ns.matmul(lower, ns.matmul(adjoint(dl), x)))
    return [ns.cho_solve(factor, db, **options)]


def _cho_solve_vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (factor, x), (gx,) = saved, cotangents
    gb, lower = ns.cho_solve(factor, gx, **options), _as_lower(ns, factor, options)
    gl = ns.matmul(gb, ns.matmul(adjoint(x), lower)) + ns.matmul(x, ns.matmul(adjoint(gb), lower))
    return [_triangle(ns, -(adjoint(gl) if options["upper"] else gl), options), gb]


def _matrix_and_solution(operands: Arrays, results: Arrays) -> Arrays:
    return operands[0], results[0]


CHOLESKY_RULE = Rule(_cholesky_jvp, _cholesky_vjp, lambda _, results: results[:1], hermitian=True)
_EIGH = Rule(_eigh_jvp, _eigh_vjp, lambda _, results: results[:2], hermitian=True)

_RULES = {
    operations.CHOLESKY: CHOLESKY_RULE,
    operations.CHOLESKY_EX: CHOLESKY_RULE,
    operations.EIGH: _EIGH,
    operations.EIGH_EX: _EIGH,
    operations.MATRIX_FUNCTION: _EIGH,
    operations.QR: Rule(_qr_jvp, _qr_vjp, lambda _, results: results),
    operations.HOUSEHOLDER_PRODUCT: Rule(_product_jvp, _product_vjp, lambda operands, _: operands),
    operations.SOLVE_TRIANGULAR: Rule(_triangular_jvp, _triangular_vjp, _matrix_and_solution),
    operations.CHO_SOLVE: Rule(_cho_solve_jvp, _cho_solve_vjp, _matrix_and_solution),
    operations.SYMMETRIZING[operations.CHOLESKY]: CHOLESKY_RULE,
    operations.SYMMETRIZING[operations.EIGH]: _EIGH,
}


def rule(operation: Operation) -> Rule:
    """The rule of `operation`, or one that raises when it is used."""
    if operation in _RULES:
        return _RULES[operation]

    def refuse(*_: object) -> Arrays:
        raise NotImplementedError(
            f"{operation} has no derivative rule, so it cannot be differentiated. To treat its "
            "input as a constant, use jax.lax.stop_gradient or Tensor.detach."
        )

    return Rule(refuse, refuse, lambda *_: ())


def fuller_call(operation: Operation, options: Options) -> tuple[Operation, Options, slice] | None:
    """For a call that leaves out a factor which its derivative needs: the call to differentiate in
    its place, and the part of that call's results to keep."""
    if operation is operations.EIGVALSH:
        return operations.EIGH, options, slice(0, 1)
    if operation is operations.SYMMETRIZING[operations.EIGVALSH]:
        return operations.SYMMETRIZING[operations.EIGH], options, slice(0, 1)
    if operation is operations.QR and options[0] == "r":
        return operation, ("reduced", *options[1:]), slice(1, 2)
    return None
