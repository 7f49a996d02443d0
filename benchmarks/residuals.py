"""Backward errors of factorizations: one figure per matrix, in units of the dtype's eps.

Residuals carry about 20 more bits than double precision, so the measure adds no error of its own.
A result with the wrong structure (a NaN, a dirty triangle, unsorted eigenvalues) scores infinity.
"""

# NumPy's annotations give Any for most arithmetic.
# mypy: no-warn-return-any

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.linalg  # type: ignore[import-untyped]
from numpy.typing import NDArray

Array = NDArray[Any]


def bound(rows: int, cols: int) -> float:
    """The error that precision="full" promises not to pass."""
    return 10 + 3 * math.sqrt(max(rows, cols))


def adjoint(x: Array) -> Array:
    return x.conj().swapaxes(-1, -2)


def _double(x: Array) -> Array:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def power_of_two(size: Array) -> Array:
    """A divisor that brings `size` into [1, 2) without rounding anything."""
    return np.ldexp(1.0, np.frexp(size)[1] - 1)


def product_minus(x: Array, y: Array, target: Array | float) -> Array:
    """x @ y - target, for entries of order one.

    The leading 20 bits of the factors multiply and sum without rounding, so what does get rounded
    is a millionth of the product. Unlike long doubles, this runs at the speed of BLAS.
    """
    x_head, y_head = (_double(np.round(z * 2**20)) / 2**20 for z in (x, y))
    tail = x_head @ _double(y - y_head) + _double(x - x_head) @ _double(y)
    return (x_head @ y_head - target) + tail


class Norm(NamedTuple):
    """How residuals are measured, and how much a loss of orthogonality counts beside them."""

    order: Literal["fro", 1] = "fro"
    orthogonality_weight: float = 1

    def relative(self, residual: Array, reference: Array) -> Array:
        size = np.linalg.matrix_norm(residual, ord=self.order)
        return np.where(size == 0, 0, size / np.linalg.matrix_norm(reference, ord=self.order))

    def orthogonality(self, q: Array) -> Array:
        identity = np.eye(q.shape[-1])
        loss = self.relative(product_minus(adjoint(q), q, identity), identity)
        return self.orthogonality_weight * loss


_FROBENIUS = Norm()

# precision="fast" promises 1-norms of at most these multiples of min(rows, cols) eps.
_FAST_RESIDUAL = 20
_FAST_EIGEN_RESIDUAL = 200
_FAST_ORTHOGONALITY = 100
FAST_CEILING = 1e-2  # for the relative Frobenius error, at any size


def _cholesky(norm: Norm, a: Array, factor: Array) -> Array:
    pivots = factor.diagonal(0, -2, -1)
    sound = ~np.triu(factor, 1).any((-2, -1)) & ((pivots.real > 0) & (pivots.imag == 0)).all(-1)
    scale = power_of_two(np.sqrt(a.diagonal(0, -2, -1).real))[:, :, None]
    a, factor = a / scale / adjoint(scale), factor / scale
    root = np.sqrt(a.diagonal(0, -2, -1).real)[:, :, None]
    weight = root * adjoint(root)
    error = norm.relative(product_minus(factor, adjoint(factor), a) / weight, a / weight)
    return np.where(sound, error, np.inf)


def _qr(norm: Norm, a: Array, q: Array, r: Array) -> Array:
    sound = ~np.tril(r, -1).any((-2, -1)) & ~r.diagonal(0, -2, -1).imag.any(-1)
    scale = power_of_two(np.abs(a).max(-2, keepdims=True))
    a, r = a / scale, r / scale
    lengths = np.linalg.norm(a, axis=-2, keepdims=True)
    weight = np.where(lengths > 0, lengths, 1)
    error = norm.relative(product_minus(q, r, a) / weight, a / weight)
    return np.where(sound, np.maximum(error, norm.orthogonality(q)), np.inf)


def reflect(h: Array, tau: Array) -> Array:
    """The Q that LAPACK's compact form stands for, in a wider dtype than it came in."""
    wider = np.float64 if np.finfo(h.dtype).bits == 32 else np.longdouble
    batch, rows, cols = h.shape
    q = np.tile(np.eye(rows, min(rows, cols), dtype=np.result_type(h, wider)), (batch, 1, 1))
    for j in reversed(range(tau.shape[-1])):
        v = h[:, j:, j, None].astype(q.dtype)
        v[:, 0] = 1
        q[:, j:, j:] -= (tau[:, j, None, None] * v) * (adjoint(v) @ q[:, j:, j:])
    return q


def _eigen_residual(a: Array, values: Array, vectors: Array) -> Array:
    """A V - V diag(w), as one product so that neither term is rounded."""
    diagonal = values[:, None, :] * np.eye(a.shape[-1])
    return product_minus(np.concat([a, vectors], -1), np.concat([vectors, -diagonal], -2), 0)


def _normalised(a: Array, values: Array) -> tuple[Array, Array]:
    scale = power_of_two(np.abs(a).max((-2, -1)))
    return a / scale[:, None, None], values / scale[:, None]


def _ascending(values: Array) -> Array:
    return np.all(values[:, 1:] >= values[:, :-1], axis=-1)


def _eigh(norm: Norm, a: Array, values: Array, vectors: Array) -> Array:
    a, values = _normalised(a, values)
    error = np.maximum(
        norm.relative(_eigen_residual(a, values, vectors), a), norm.orthogonality(vectors)
    )
    return np.where(_ascending(values), error, np.inf)


def _eigvalsh(norm: Norm, a: Array, values: Array) -> Array:
    """By Hoffman and Wielandt, the distance to the true spectrum is the least backward error."""
    a, values = _normalised(a, values)
    rough, vectors = np.linalg.eigh(a)
    rayleigh_step = (vectors.conj() * _eigen_residual(a, rough, vectors)).sum(-2).real
    distance = values - np.sort(rough + rayleigh_step)
    return np.where(_ascending(values), norm.relative(distance[:, None], a), np.inf)


_MEASURES: dict[str, Callable[..., Array]] = {
    "cholesky": _cholesky,
    "qr": _qr,
    "eigh": _eigh,
    "eigvalsh": _eigvalsh,
}

# SciPy works in the input's precision; NumPy would widen float32 and flatter LAPACK.
_LAPACK: dict[str, Callable[[Array], Sequence[Array]]] = {
    "cholesky": lambda a: [scipy.linalg.cholesky(a, lower=True)],
    "qr": lambda a: scipy.linalg.qr(a, mode="economic"),
    "geqrf": lambda a: scipy.linalg.qr(a, mode="raw")[0],
    "eigh": lambda a: scipy.linalg.eigh(a, driver="evd"),
    "eigvalsh": lambda a: [scipy.linalg.eigvalsh(a, driver="evd")],
}


def errors(op: str, a: Array, outputs: Sequence[Array], norm: Norm = _FROBENIUS) -> Array:
    """The larger of the backward error and the loss of orthogonality, for each matrix of `a`.

    `a` is (batch, rows, cols), with both triangles filled. A Cholesky factor is the lower one.
    """
    with np.errstate(all="ignore"):
        if op == "geqrf":
            h, tau = outputs
            r = _double(np.triu(h[:, : tau.shape[-1]]))
            error = _qr(norm, _double(a), reflect(h, tau), r)
        else:
            error = _MEASURES[op](norm, _double(a), *map(_double, outputs))
        return np.where(np.isnan(error), np.inf, error / float(np.finfo(a.dtype).eps))


def allowances(op: str, a: Array, measured: Array) -> Array:
    """The error promised for each matrix: the bound, or thrice LAPACK's where that is beyond it.

    LAPACK is run only on the matrices whose `measured` error passes the bound.
    """
    limit = bound(*a.shape[-2:])
    allowed = np.full(len(a), limit)
    for index in np.flatnonzero(np.isfinite(measured) & (measured > limit)):
        (lapack,) = errors(op, a[index, None], [x[None] for x in _LAPACK[op](a[index])])
        if limit < lapack < np.inf:
            allowed[index] = 3 * lapack
    return allowed


def fast_gate(op: str, shape: Sequence[int]) -> tuple[Norm, float]:
    """The norm in which precision="fast" makes its promise, and the error promised, in eps."""
    factor = _FAST_EIGEN_RESIDUAL if op in ("eigh", "eigvalsh") else _FAST_RESIDUAL
    return Norm(1, factor / _FAST_ORTHOGONALITY), factor * min(shape)


def fast_allowances(op: str, a: Array, outputs: Sequence[Array], measured: Array) -> Array:
    """As `allowances`, for precision="fast": the ceiling, where the 1-norms are small enough."""
    allowed, limits = allowances(op, a, measured), np.finfo(a.dtype)
    if limits.bits == 64 or (measured <= allowed).all():
        return allowed
    norm, gate = fast_gate(op, a.shape[-2:])
    return np.where(errors(op, a, outputs, norm) <= gate, FAST_CEILING / limits.eps, allowed)
