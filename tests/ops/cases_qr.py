"""QR in each mode, LAPACK's compact form of it, and the Q of that."""

import functools

import numpy as np
import scipy.linalg
import torch

from benchmarks.residuals import adjoint, double, power_of_two, product_minus
from tests.support.case import Benchmark, Form
from tests.support.large import multiprocessors, panel_regimes


def reflect(h, tau):
    """The Q that LAPACK's compact form stands for, in a wider dtype than it came in."""
    wider = np.float64 if np.finfo(h.dtype).bits == 32 else np.longdouble
    batch, rows, cols = h.shape
    q = np.tile(np.eye(rows, min(rows, cols), dtype=np.result_type(h, wider)), (batch, 1, 1))
    for j in reversed(range(tau.shape[-1])):
        v = h[:, j:, j, None].astype(q.dtype)
        v[:, 0] = 1
        q[:, j:, j:] -= (tau[:, j, None, None] * v) * (adjoint(v) @ q[:, j:, j:])
    return q


def well_conditioned(shape, dtype):
    """Orthogonal columns or rows, which leave the sign of each pivot to chance, and some noise."""
    side = max(shape)
    square, noise = QR.matrices(["random"] * 2, (side, side), dtype)
    return (np.linalg.qr(square).Q + noise / (8 * side**0.5))[None, : shape[0], : shape[1]]


def _residual(norm, a, q, r):
    sound = ~np.tril(r, -1).any((-2, -1)) & ~r.diagonal(0, -2, -1).imag.any(-1)
    scale = power_of_two(np.abs(a).max(-2, keepdims=True))
    a, r = a / scale, r / scale
    lengths = np.linalg.norm(a, axis=-2, keepdims=True)
    weight = np.where(lengths > 0, lengths, 1)
    error = norm.relative(product_minus(q, r, a) / weight, a / weight)
    return np.where(sound, np.maximum(error, norm.orthogonality(q)), np.inf)


class _Householder(Form):
    in_lanes = True
    fast_gate = 20
    scratch = (2, 134)


class Geqrf(_Householder):
    op = "geqrf"

    def results(self, shape, dtype):
        return [(shape, dtype), ((min(shape),), dtype)]

    def lapack(self, a):
        return scipy.linalg.qr(a, mode="raw")[0]

    def residual(self, norm, a, h, tau):
        return _residual(norm, double(a), reflect(h, tau), double(np.triu(h[:, : tau.shape[-1]])))

    def launches(self, dtype, device):
        if dtype == "float32":
            yield self, 16 * multiprocessors(device) + 1, (19, 19), "many"
        for regime, (rows, batch) in panel_regimes(dtype, device).items():
            yield self, batch, (rows, 3 if regime == "streaming" else 35), f"panels, {regime}"


class Qr(_Householder):
    op = "qr"

    def results(self, shape, dtype):
        return [((shape[0], min(shape)), dtype), ((min(shape), shape[1]), dtype)]

    def lapack(self, a):
        return scipy.linalg.qr(a, mode="economic")

    def residual(self, norm, a, q, r):
        return _residual(norm, double(a), double(q), double(r))

    def launches(self, dtype, device):
        yield from Geqrf.launches(self, dtype, device)
        yield self, 2, (131, 2600), "looking ahead"
        yield self, 2, (4200, 131), "tall wide panels"
        yield self, multiprocessors(device) // 2, (230, 198), "wide strips"
        yield self, multiprocessors(device) // 4 + 1, (195, 195), "products in large tiles"
        if dtype == "float32":
            yield self, multiprocessors(device) // 2, (450, 450), "fused blocks"


class CompleteQr(Qr):
    def results(self, shape, dtype):
        return [((shape[0], shape[0]), dtype), (shape, dtype)]

    def empty_results(self, shape, dtype):
        return [np.eye(shape[0], dtype=dtype), np.zeros(shape, dtype)]

    def lapack(self, a):
        return scipy.linalg.qr(a)

    def lapack_errors(self, operands):
        return QR.lapack_errors(operands)


class OnlyR(Qr):
    strict = True

    def results(self, shape, dtype):
        return super().results(shape, dtype)[1:]

    def lapack(self, a):
        return super().lapack(a)[1:]

    def residual(self, norm, a, r):
        """There is only RᴴR = AᴴA, which a backward error moves by at most twice itself."""
        sound = ~np.tril(r, -1).any((1, 2))
        scale = power_of_two(np.abs(a).max(1, keepdims=True).astype(float))
        a, r = double(a) / scale, double(r) / scale
        left, right = adjoint(np.concat([r, a], 1)), np.concat([r, -a], 1)
        difference = np.linalg.norm(product_minus(left, right, 0), axis=(1, 2))
        size = np.maximum(np.linalg.norm(a, axis=(1, 2)), 1)
        return np.where(sound, difference / (2 * size**2), np.inf)


class HouseholderProduct(_Householder):
    op = "householder_product"
    strict = True

    def operands(self, a):
        return GEQRF.reference(a)

    def arguments(self, shape, dtype):
        return GEQRF.results(shape, dtype)

    def results(self, shape, dtype):
        return QR.results(shape, dtype)[:1]

    def reads(self, shape):
        return np.tri(*shape, -1, dtype=bool)

    def lapack(self, h, tau):
        return scipy.linalg.get_lapack_funcs("orgqr", [h])(h[:, : len(tau)], tau)[:1]

    def residual(self, norm, h, tau, q):
        return np.linalg.norm(q - reflect(h, tau), axis=(1, 2)) / np.sqrt(q.shape[-1])

    def other_faults(self, shape):
        return [(1, 0, np.nan, 1), (1, min(shape) - 1, np.inf, 1)]


def _timed_residual(measures, a, q, r):
    lengths = a.norm(dim=-2, keepdim=True)
    error = measures.size(measures.product_minus(q, r, a) / lengths) / measures.size(a / lengths)
    return measures.with_orthogonality(error, q).where(measures.is_zero(r.tril(-1)), np.inf)


class TimedGeqrf(Benchmark):
    also_reported = "64x2048x64 1x100000x64"

    def multiply_adds(self, rows, cols):
        k = min(rows, cols)
        return max(rows, cols) * k**2 - k**3 / 3

    def residual(self, measures, a, h, tau):
        """For double-precision results, this includes the error of forming Q."""
        k = tau.shape[-1]
        q = torch.linalg.householder_product(h[..., :k], tau)
        return _timed_residual(measures, a, q, h[:, :k].triu())

    def torch_peer(self):
        return torch.geqrf

    def jax_peer(self, jax):
        return functools.partial(jax.numpy.linalg.qr, mode="raw")

    def from_jax(self, h, tau):
        """JAX's raw QR holds the reflectors in rows."""
        return h.mT, tau


class TimedQr(Benchmark):
    also_reported = TimedGeqrf.also_reported
    residual = staticmethod(_timed_residual)

    def multiply_adds(self, rows, cols):
        k = min(rows, cols)
        return (max(rows, cols) + rows) * k**2 - 2 * k**3 / 3

    def changes(self, noise, a, q, r):
        skew = noise(len(a), *[q.shape[-1]] * 2).triu(1)
        skew, dr = skew - skew.mT, noise(*r.shape).triu()
        return q @ (skew @ r + dr), [q @ skew, dr]


POSITION = 2
FORMS = [
    QR := Qr("qr"),
    CompleteQr("qr_complete", {"mode": "complete"}),
    OnlyR("qr_r", {"mode": "r"}),
    GEQRF := Geqrf("geqrf"),
    HouseholderProduct("householder_product"),
]
BENCHMARKS = [TimedQr(QR), TimedGeqrf(GEQRF)]
