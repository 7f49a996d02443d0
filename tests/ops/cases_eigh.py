"""The Hermitian eigenproblem, with and without its vectors."""

import functools

import numpy as np
import scipy.linalg
import torch

from benchmarks.families import HERMITIAN
from benchmarks.residuals import double, power_of_two, product_minus
from tests.support.case import Benchmark, Form
from tests.support.large import multiprocessors


def _residual(a, values, vectors):
    """A V - V diag(w), as one product so that neither term is rounded."""
    diagonal = values[:, None, :] * np.eye(a.shape[-1])
    return product_minus(np.concat([a, vectors], -1), np.concat([vectors, -diagonal], -2), 0)


def _normalised(a, values):
    a, values = double(a), double(values)
    scale = power_of_two(np.abs(a).max((-2, -1)))
    return a / scale[:, None, None], values / scale[:, None]


def _ascending(values):
    return np.all(values[:, 1:] >= values[:, :-1], axis=-1)


class _Hermitian(Form):
    square = hermitian = in_lanes = True
    draws = HERMITIAN
    largest = (16384, 16384)
    fast_gate = 200
    reads = Form.triangle

    def launches(self, dtype, device):
        yield self, 32 * multiprocessors(device) + 1, (9, 9), "many"
        for n in (17, 33) if dtype == "float32" else ():
            yield self, multiprocessors(device) + 1, (n, n), "many"


class Eigh(_Hermitian):
    op = "eigh"
    has_info = True
    scratch = (4, 388)

    def results(self, shape, dtype):
        return [*EIGVALSH.results(shape, dtype), (shape, dtype), ((), "int32")]

    def lapack(self, a):
        return scipy.linalg.eigh(a, driver="evd")

    def residual(self, norm, a, values, vectors):
        (a, values), vectors = _normalised(a, values), double(vectors)
        error = norm.relative(_residual(a, values, vectors), a)
        return np.where(_ascending(values), np.maximum(error, norm.orthogonality(vectors)), np.inf)


class Eigvalsh(_Hermitian):
    op = "eigvalsh"

    def results(self, shape, dtype):
        return [(shape[:1], np.finfo(dtype).dtype.name)]

    def lapack(self, a):
        return [scipy.linalg.eigvalsh(a, driver="evd")]

    def residual(self, norm, a, values):
        """By Hoffman and Wielandt, the distance to the spectrum is the least backward error."""
        a, values = _normalised(a, values)
        rough, vectors = np.linalg.eigh(a)
        rayleigh_step = (vectors.conj() * _residual(a, rough, vectors)).sum(-2).real
        distance = values - np.sort(rough + rayleigh_step)
        return np.where(_ascending(values), norm.relative(distance[:, None], a), np.inf)

    def launches(self, dtype, device):
        yield from super().launches(dtype, device)
        size = np.dtype(dtype).itemsize
        n = {4: 390, 8: 280, 16: 200}[size]
        yield self, 2, (n, n), "reduction on a grid"
        if dtype == "float32":
            yield self, multiprocessors(device), (n, n), "cyclic reduction"
            yield self.fast, multiprocessors(device) // 2, (641, 641), "float16 image"
            n = 550
        yield self, multiprocessors(device) // 2, (n, n), "reduction in a cluster"
        yield self, 5, ({4: 1700, 8: 1200, 16: 800}[size],) * 2, "reduction in memory"


class _TimedHermitian(Benchmark):
    def operands(self, noise, rows, cols):
        a = noise(rows)
        return (((a + a.mH) / 2).contiguous(),)

    def jax_peer(self, jax):
        """Like the others, it reads one triangle."""
        return functools.partial(super().jax_peer(jax), symmetrize_input=False)


class TimedEigh(_TimedHermitian):
    cupy_up_to = 32

    def multiply_adds(self, rows, cols):
        """Only the reduction and the back-transformation."""
        return 5 * rows**3 / 3

    def residual(self, measures, a, w, v):
        error = measures.size(measures.product_minus(a, v, v * w[:, None])) / measures.size(a)
        return measures.with_orthogonality(error, v).where((w.diff() >= 0).all(-1), np.inf)

    def changes(self, noise, a, w, v):
        skew = noise(*v.shape).triu(1)
        skew, dw = skew - skew.mT, noise(*w.shape)
        inner = skew * (w[:, None, :] - w[:, :, None]) + dw.diag_embed()
        return v @ inner @ v.mH, [dw, v @ skew]


class TimedEigvalsh(_TimedHermitian):
    def multiply_adds(self, rows, cols):
        return 2 * rows**3 / 3

    def residual(self, measures, a, w):
        rough, v = torch.linalg.eigh(a)
        rayleigh_step = (v.conj() * measures.product_minus(a, v, v * rough[:, None])).sum(-2).real
        return measures.size((w - rough - rayleigh_step)[:, None]) / measures.size(a)

    def changes(self, noise, a, w):
        return a @ a, [w**2]


POSITION = 3
FORMS = [
    EIGH := Eigh("eigh"),
    Eigh("eigh_upper", {"UPLO": "U"}),
    EIGVALSH := Eigvalsh("eigvalsh"),
    Eigvalsh("eigvalsh_upper", {"UPLO": "U"}),
]
BENCHMARKS = [TimedEigh(EIGH), TimedEigvalsh(EIGVALSH)]
