"""Assembles V f(w) Vᴴ from an eigendecomposition, with a derivative that holds at equal w.

The assembly's operands are (A, V, w, f(w), f′(w)). In the basis V, its change has the change of
f(w) on the diagonal, which the framework finds, and so includes whatever f closes over. Off the
diagonal it is Vᴴ dA V times the divided differences of f (the Daleckii–Krein formula). That part
stands in for the change of V, which is unbounded where eigenvalues meet.
"""

import operator
from collections.abc import Callable
from typing import Any

from jaxlinalg._namespace import Array, Arrays, Named, Namespace, Rule, adjoint

# How many units in the last place an evaluation of f is taken to be off by.
_ROUNDING = 4


def evaluate(f: Callable[[Array], Array], w: Array, kind: type) -> Array:
    """f(w), checked to be an array of the type `kind` and of w's shape."""
    values: Any = f(w)
    if not isinstance(values, kind):
        raise TypeError(
            "jaxlinalg.matrix_function: needs an f that returns an array of the framework of a; "
            f"got {type(values).__name__}"
        )
    shape = values.shape  # type: ignore[attr-defined]
    if shape != w.shape:
        raise ValueError(
            f"jaxlinalg.matrix_function: needs an elementwise f, which keeps the eigenvalues' "
            f"shape {tuple(w.shape)}; got the shape {tuple(shape)}"
        )
    return values


def assemble(matmul: Callable[[Array, Array], Array], v: Array, values: Array) -> Array:
    return matmul(v * values[..., None, :], adjoint(v))


def apply(f: Callable[[Array], Array], a: Array, w: Array, v: Array) -> Array:
    """`matrix_function` for a framework that has no derivatives."""
    return assemble(operator.matmul, v, evaluate(f, w, type(w)))


def _pairs(x: Array) -> tuple[Array, Array]:
    return x[..., :, None], x[..., None, :]


def _divided_differences(ns: Namespace, w: Array, values: Array, slopes: Array) -> Array:
    """(f(wᵢ) − f(wⱼ)) / (wᵢ − wⱼ) off the diagonal, and zero on it.

    The quotient cancels as eigenvalues meet, which is just where the mean of the two slopes becomes
    exact. No scale of f is known, so the mean is taken wherever it explains the rise of f to within
    the rounding of f's values.
    """
    xp, n = ns.xp, w.shape[-1]
    if n == 0:
        return values[..., None][..., :0]
    eps = float(xp.finfo(w.dtype).eps)
    (wi, wj), (fi, fj), (si, sj) = _pairs(w), _pairs(values), _pairs(slopes)
    gap, rise, mean = wi - wj, fi - fj, 0.5 * si + 0.5 * sj
    rounding = _ROUNDING * eps * (abs(values) + abs(w * slopes))
    # A small value may be what is left of large ones, as in log(1 + w). So where f is straight
    # enough for the mean to be safe, allow the rounding of the largest value.
    straight = abs(si - sj) <= eps ** (1 / 3) * abs(mean)
    ri, rj = _pairs(rounding)
    noise = xp.where(straight, 2 * xp.amax(rounding, -1)[..., None, None], ri + rj)
    close = (gap == 0) | (abs(rise - mean * gap) <= noise)
    differences = xp.where(close, mean, rise / xp.where(close, 1, gap))

    # A second derivative differentiates V, and so would be silently wrong where eigenvalues are
    # equal to rounding. There, this term is zero but has the derivative NaN.
    diagonal = ns.eye(n, n, w) == 1
    tied = (abs(gap) <= _ROUNDING * eps * xp.maximum(abs(wi), abs(wj))) & ~diagonal
    marker = 0 * xp.sqrt(xp.where(tied, 0 * gap, 1))
    return xp.where(diagonal, 0, differences + marker)


def _jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (v, w, values, slopes), (da, _, _, dvalues, _) = saved, tangents
    left = ns.xp.zeros_like(v) if dvalues is None else v * dvalues[..., None, :]
    if da is not None:
        inner = ns.matmul(adjoint(v), ns.matmul(da, v))
        left = left + ns.matmul(v, _divided_differences(ns, w, values, slopes) * inner)
    return [ns.matmul(left, adjoint(v))]


def _vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (v, w, values, slopes), (g,) = saved, cotangents
    inner = ns.matmul(adjoint(v), ns.matmul(g, v))
    left = ns.matmul(v, _divided_differences(ns, w, values, slopes).conj() * inner)
    return [ns.matmul(left, adjoint(v)), None, None, inner.diagonal(0, -2, -1), None]


RULE = Rule(_jvp, _vjp, lambda operands, _: operands[1:], hermitian=True)
