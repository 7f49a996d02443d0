"""The SVD, and the polar factors, pseudoinverses and least-squares solutions that it gives."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import torch

from benchmarks.families import RECTANGULAR
from benchmarks.residuals import adjoint, double, power_of_two, product_minus
from tests.ops.cases_lu import Solve
from tests.ops.cases_triangular import gaussian_entries
from tests.support.case import Benchmark, Form

_CHECKED_EXTRA_VECTORS = 128  # at each end of a full matrix's


def _with_values(values):
    """The family with random vectors, and these singular values for the shorter side."""

    def draw(d):
        k = min(d.rows, d.cols)
        u, v = (np.linalg.qr(d.noise(side, k)).Q for side in (d.rows, d.cols))
        return (u * values(d, k)) @ adjoint(v)

    return draw


def _scaled(power):
    return lambda d: _with_values(lambda d, k: np.linspace(2, 1, k))(d) * _largest(d) ** power


def _largest(d):
    return float(np.finfo(d.dtype).max)


SPECTRAL = RECTANGULAR | {
    "clustered": _with_values(lambda d, k: 1 + 4 * d.eps * d.rng.standard_normal(k)),
    "multiple": _with_values(lambda d, k: (2.0 - np.arange(k)) % 3),
    "decaying": _with_values(lambda d, k: np.geomspace(1, d.eps, k)),
    "bidiagonal": lambda d: np.triu(np.tril(d.noise(), 1)),
}
# Their pseudoinverses are in range too.
INVERTED = SPECTRAL | {"near_overflow": _scaled(0.9), "near_underflow": _scaled(-0.8)}


def _scale(a):
    return power_of_two(abs(double(a)).max((1, 2), keepdims=True))


def _ordered(s):
    return (s[:, 1:] <= s[:, :-1]).all(1) & (s >= 0).all(1)


class _Singular(Form):
    draws = SPECTRAL
    small_card_sides = (32,)
    scratch = (6, 388)


class Svd(_Singular):
    op = "svd"
    has_info = True

    @property
    def full(self):
        return self.options.get("full_matrices", True)

    @property
    def emulated_dtype(self):
        return "complex128" if self.full else "float32"

    @property
    def scratch(self):
        return None if self.full else (6, 388)

    def results(self, shape, dtype):
        left, right = shape if self.full else [min(shape)] * 2
        u, vh = ((shape[0], left), dtype), ((right, shape[1]), dtype)
        return [u, *SVDVALS.results(shape, dtype), vh, ((), "int32")]

    def empty_results(self, shape, dtype):
        u, s, vh, info = super().empty_results(shape, dtype)
        return [np.eye(*u.shape, dtype=dtype), s, np.eye(*vh.shape, dtype=dtype), info]

    def lapack(self, a):
        return scipy.linalg.svd(a, full_matrices=self.full)

    def residual(self, norm, a, u, s, vh):
        k, scale, bases = s.shape[1], _scale(a), (double(u), adjoint(double(vh)))
        a, (u, v) = double(a) / scale, (x[..., :k] for x in bases)
        a, u, v = (a, u, v) if a.shape[1] >= a.shape[2] else (adjoint(a), v, u)
        errors = [norm.relative(_misfit(a, u, s / scale[:, 0], v), a)]
        for x in bases:
            place = np.arange(x.shape[2])
            checked = np.minimum(place - k, place[::-1]) < _CHECKED_EXTRA_VECTORS
            errors.append(norm.orthogonality(x[..., checked]))
        return np.where(_ordered(s), np.max(errors, 0), np.inf)


def _misfit(a, u, s, v):
    """A V - U S, as one product so that neither term is rounded."""
    diagonal = s[:, None] * np.eye(s.shape[1])
    return product_minus(np.concat([a, u], -1), np.concat([v, -diagonal], -2), 0)


def _refined(a, driver="gesdd"):
    """The reduced SVD of matrices of order one, with a Rayleigh step on its values."""
    each = (scipy.linalg.svd(x, full_matrices=False, lapack_driver=driver) for x in a)
    u, s, vh = map(np.stack, zip(*each, strict=True))
    return u, abs(s + (u.conj() * _misfit(a, u, s, adjoint(vh))).sum(1).real), vh


class Svdvals(_Singular):
    op = "svdvals"
    emulated_dtype = "complex64"
    small_card_sides = (32, 64)

    def results(self, shape, dtype):
        return [((min(shape),), np.finfo(dtype).dtype.name)]

    def lapack(self, a):
        return [scipy.linalg.svdvals(a)]

    def launches(self, dtype, device):
        yield self, 2, (390, 390), "reduction on a grid"

    def residual(self, norm, a, s):
        """By Mirsky, the distance to the singular values is the least backward error."""
        scale = _scale(a)
        a = double(a) / scale
        distance = s / scale[:, 0] + np.sort(-_refined(a)[1])
        return np.where(_ordered(s), norm.relative(distance[:, None], a), np.inf)


class Polar(_Singular):
    op = "polar"
    emulated_dtype = "complex128"

    def results(self, shape, dtype):
        return [(shape, dtype), ((shape[1], shape[1]), dtype)]

    def lapack(self, a):
        u, s, vh = scipy.linalg.svd(a, full_matrices=False)
        if self.options.get("proper") and np.linalg.det(double(u @ vh)) < 0:
            u[:, -1], s[-1] = -u[:, -1], -s[-1]
        half = (adjoint(vh) * (s / 2)) @ vh
        return u @ vh, half + adjoint(half)

    def residual(self, norm, a, u, p):
        scale = _scale(a)
        sound = (p == adjoint(p)).all((1, 2)) & np.isfinite(u).all((1, 2))
        a, u, p = double(a) / scale, double(u), np.where(sound[:, None, None], double(p) / scale, 0)
        if a.shape[1] >= a.shape[2]:
            missed, basis = product_minus(u, p, a), u
            w = np.linalg.eigvalsh(p)
        else:  # P = Uᴴ A also holds P to U's rows. It has the eigenvalues of U P Uᴴ, and zeros.
            missed, basis = product_minus(adjoint(u), a, p), adjoint(u)
            w = np.linalg.eigvalsh(np.nan_to_num(u @ p @ basis))
        if self.options.get("proper"):  # Only the eigenvalue of least size may be negative.
            sound &= np.linalg.det(np.nan_to_num(u)) > 0
            w = (w[:, :1] + w[:, 1:]) / 2
        errors = [norm.relative(x, a) for x in (missed, w.clip(max=0)[:, None])]
        return np.where(sound, np.max([*errors, norm.orthogonality(basis)], 0), np.inf)


def full_rank_bound(shape):
    """In eps of the largest singular value."""
    return (abs(shape[0] - shape[1]) + 1) * max(*shape, 256) ** 0.5


def _possible_ranks(s, shape, dtype, as_pinv):
    """For one matrix. Rounding may carry a singular value across a cutoff."""
    unit = np.finfo(dtype).eps * s[0]
    cutoff, slack = max(shape) * unit, 4 * unit
    full = cutoff if as_pinv else min(cutoff, full_rank_bound(shape) * unit)
    if s[-1] > full + slack:
        return [len(s)]
    least, most = max((s > cutoff + slack).sum(), s[0] > 0), (s > max(cutoff - slack, 0)).sum()
    ranks = list(range(least, most + 1))
    if s[-1] > max(full - slack, 0):
        ranks.append(len(s))
    return ranks


def _least_squares_error(a, b, x, factors, rank):
    """For one matrix of order one: how far X is from solving the problem truncated to `rank`.

    The residual's part in the range, and X's outside the row space, are each measured beside what a
    relative change of A can make them.
    """
    (u, s, vh), size = factors, np.linalg.norm
    if rank == 0:
        return np.inf if x.any() else 0
    unit = power_of_two(max(abs(x).max(), abs(b).max()))
    x, b, u, vh = x / unit, b / unit, u[:, :rank], vh[:rank]
    typical = size(a) / np.sqrt(len(s))
    gaps = s[:rank] - (s[rank] if rank < len(s) else 0)
    residual = product_minus(a, x, b)
    inside = adjoint(u) @ residual
    turned = typical * size(1 / gaps) / np.sqrt(len(a))  # how far that change turns the range
    terms = typical * size(x) + size(b) + turned * size(residual - u @ inside)
    outside = size(x - adjoint(vh) @ (vh @ x)) if rank < len(x) else 0
    return np.maximum(size(inside) / terms, outside * gaps[-1] / (size(a) * size(x)))


def least_squares_errors(a, b, x, ranks=None):
    """For a batch. With no `ranks`, each matrix may have taken any that is possible for `pinv`."""
    dtype, scale, errors = a.dtype, _scale(a), []
    a, b, x = double(a) / scale, double(b), double(x) * scale
    # xGESDD deflates at some 60 eps of the largest value, which blurs those near the cutoff.
    for i, factors in enumerate(zip(*_refined(a, "gesvd"), strict=True)):
        possible = _possible_ranks(factors[1], a.shape[1:], dtype, as_pinv=ranks is None)
        taken = [r for r in possible if ranks is None or r == ranks[i]]
        found = [_least_squares_error(a[i], b[i], x[i], factors, r) for r in taken]
        errors.append(np.nanmin([*found, np.inf]))
    return np.array(errors)


def _truncated(a):
    """V S⁻¹ and Uᴴ, for the singular values above the default cutoff."""
    u, s, vh = scipy.linalg.svd(a, full_matrices=False)
    kept = s > max(a.shape) * np.finfo(a.dtype).eps * s[0]
    return adjoint(vh[kept]) / s[kept], adjoint(u[:, kept])


class Pinv(_Singular):
    op = "pinv"
    emulated_dtype = "complex128"
    draws = INVERTED
    scalable = ("singular", "clustered")

    def results(self, shape, dtype):
        return [(shape[::-1], dtype)]

    def lapack(self, a):
        return [np.matmul(*_truncated(a))]

    def residual(self, norm, a, x):
        a, x = (a, x) if a.shape[1] <= a.shape[2] else (a.mT, x.mT)  # for the smaller identity
        identity = np.eye(a.shape[1])
        return least_squares_errors(a, np.broadcast_to(identity, (len(a), *identity.shape)), x)


@dataclass(frozen=True)
class Lstsq(Pinv):
    vectors: int = 2  # How many right-hand sides the generic tests give it.

    op = "lstsq"
    emulated_dtype = "float64"
    route = Solve.route

    def operands(self, a):
        b = gaussian_entries(np.random.default_rng(a.shape), (*a.shape[:2], self.vectors), a.dtype)
        return a, (b * np.sqrt(_scale(a))).astype(a.dtype)

    def arguments(self, shape, dtype):
        return [(shape, dtype), ((shape[0], self.vectors), dtype)]

    def results(self, shape, dtype):
        return [((shape[1], self.vectors), dtype), ((), "int32")]

    def lapack(self, a, b):
        right, left = _truncated(a)
        return right @ (left @ b), np.int32(len(left))

    def residual(self, norm, a, b, x, rank):
        return least_squares_errors(a, b, x, rank)

    def launches(self, dtype, device):
        yield self, 3, (50, 13), "small triangles"


def _taller(x):
    return x if x.shape[-2] >= x.shape[-1] else x.mH


def _multiply_adds(rows, cols, vectors):
    """Only the reduction to a bidiagonal, and the back-transformation of any vectors."""
    long, k = max(rows, cols), min(rows, cols)
    return 2 * long * k**2 - 2 * k**3 / 3 + vectors * 2 * long * k**2


class _TimedSingular(Benchmark):
    also_reported = "4096x64x16 64x2048x64"

    def multiply_adds(self, rows, cols):
        return _multiply_adds(rows, cols, vectors=True)


class TimedSvd(_TimedSingular):
    def residual(self, measures, a, u, s, vh):
        error = measures.size(measures.product_minus(u * s[:, None], vh, a)) / measures.size(a)
        error = measures.with_orthogonality(measures.with_orthogonality(error, u), vh.mH)
        return error.where((s.diff() <= 0).all(-1), np.inf)

    def changes(self, noise, a, u, s, vh):
        left, right = (noise(len(a), *[s.shape[-1]] * 2).triu(1) for _ in range(2))
        du, ds, dvh = u @ (left - left.mT), noise(*s.shape), (right - right.mT) @ vh
        return (du * s[:, None] + u * ds[:, None]) @ vh + (u * s[:, None]) @ dvh, [du, ds, dvh]

    def torch_peer(self):
        return functools.partial(torch.linalg.svd, full_matrices=False)

    def jax_peer(self, jax):
        return functools.partial(jax.numpy.linalg.svd, full_matrices=False)


class TimedSvdvals(_TimedSingular):
    def multiply_adds(self, rows, cols):
        return _multiply_adds(rows, cols, vectors=False)

    def residual(self, measures, a, s):
        u, rough, vh = torch.linalg.svd(a, full_matrices=False)
        step = (u.conj() * measures.product_minus(a, vh.mH, u * rough[:, None])).sum(-2).real
        return measures.size((s - rough - step)[:, None]) / measures.size(a)

    def changes(self, noise, a, s):
        return a @ a.mH @ a, [s**3]


class TimedPolar(_TimedSingular):
    def residual(self, measures, a, u, p):
        missed = torch.maximum(*map(measures.size, (measures.product_minus(u, p, a), p - p.mH)))
        least = torch.linalg.eigvalsh(p.nan_to_num())[:, 0]
        error = missed.maximum(-least) / measures.size(a)
        return measures.with_orthogonality(error, _taller(u))

    def changes(self, noise, a, u, p):
        """A turn from the left moves only U."""
        skew = noise(len(a), *[a.shape[-2]] * 2).triu(1)
        skew = skew - skew.mT
        return skew @ a + a, [skew @ u, p]

    def torch_peer(self):
        """PyTorch has none."""

        def polar(a):
            u, s, vh = torch.linalg.svd(a, full_matrices=False)
            return u @ vh, (vh.mH * s[..., None, :]) @ vh

        return polar

    def jax_peer(self, jax):
        return jax.vmap(functools.partial(jax.scipy.linalg.polar, method="svd"))


class TimedLstsq(Benchmark):
    """A case's sides are the matrix's, and there is one right-hand side."""

    small_suite = "65536x16x3 4096x64x8 1024x128x32"
    also_reported = "64x2048x64 16x1024x512"

    def operands(self, noise, rows, cols):
        return noise(cols), noise(1)

    def multiply_adds(self, rows, cols):
        """Those of QR, which is enough at full rank."""
        k = min(rows, cols)
        return max(rows, cols) * k**2 - k**3 / 3

    def residual(self, measures, a, b, x, *rank):
        """The residual's part in the range of A, which the normal equations leave large."""
        inside = torch.linalg.qr(a).Q.mH @ measures.product_minus(a, x, b)
        terms = measures.size(a) * measures.size(x) / a.shape[-1] ** 0.5 + measures.size(b)
        return measures.size(inside) / terms

    def torch_peer(self):
        return lambda a, b: torch.linalg.lstsq(a, b, driver="gels").solution

    def jax_peer(self, jax):
        return jax.vmap(lambda a, b: jax.numpy.linalg.lstsq(a, b)[0])


POSITION = 7
FORMS = [
    REDUCED := Svd("svd_reduced", {"full_matrices": False}),
    SVD := Svd("svd"),
    SVDVALS := Svdvals("svdvals"),
    POLAR := Polar("polar"),
    PINV := Pinv("pinv"),
    LSTSQ := Lstsq("lstsq"),
]
PROPER = Polar("polar_proper", {"proper": True})  # It takes only real squares.
BENCHMARKS = [
    TimedSvd(REDUCED),
    TimedSvdvals(SVDVALS),
    TimedPolar(POLAR),
    TimedLstsq(Lstsq("lstsq", vectors=1)),
]
