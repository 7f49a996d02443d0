"""Judge a timed call's results where they lie, so that a check costs about as much as the call.

The measures are those of `residuals`, less the care that it takes over badly scaled matrices.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from benchmarks import gradients, residuals
from benchmarks.cases import Case

_CHECKED_MATRICES = 128
_CHECKED_ENTRIES = 2**17


class _Measures:
    """Relative errors, one for each matrix, from operands and results in double precision."""

    def __init__(self, norm: residuals.Norm, split: bool) -> None:
        self._norm, self._split = norm, split

    def _product_minus(self, x: Tensor, y: Tensor, target: Tensor | float) -> Tensor:
        if not self._split:
            return x @ y - target
        # Adding this and taking it away leaves 20 bits, whose products do not round.
        shift = 1.5 * 2**32 * (1 + 1j if x.is_complex() else 1)
        x_head, y_head = x + shift - shift, y + shift - shift
        return x_head @ y_head - target + (x_head @ (y - y_head) + (x - x_head) @ y)

    def _size(self, x: Tensor) -> Tensor:
        size: Tensor = torch.linalg.matrix_norm(x, self._norm.order)
        return size

    def _with_orthogonality(self, error: Tensor, q: Tensor) -> Tensor:
        identity = torch.eye(q.shape[-1], dtype=q.dtype, device=q.device)
        loss = self._size(self._product_minus(q.mH, q, identity)) / self._size(identity)
        return error.maximum(self._norm.orthogonality_weight * loss)

    def _eigen_residual(self, a: Tensor, w: Tensor, v: Tensor) -> Tensor:
        return self._product_minus(a, v, v * w[:, None])

    def cholesky(self, a: Tensor, factor: Tensor) -> Tensor:
        root = a.diagonal(0, -2, -1).real.sqrt()[:, None]
        residual = self._product_minus(factor, factor.mH, a)
        error = self._size(residual / root / root.mT) / self._size(a / root / root.mT)
        positive = (factor.diagonal(0, -2, -1).real > 0).all(-1)
        return error.where(positive & _is_zero(factor.triu(1)), math.inf)

    def cho_solve(self, factor: Tensor, b: Tensor, x: Tensor) -> Tensor:
        a = self._product_minus(factor, factor.mH, 0)
        return self._size(self._product_minus(a, x, b)) / (self._size(a) * self._size(x))

    def qr(self, a: Tensor, q: Tensor, r: Tensor) -> Tensor:
        lengths = a.norm(dim=-2, keepdim=True)
        error = self._size(self._product_minus(q, r, a) / lengths) / self._size(a / lengths)
        return self._with_orthogonality(error, q).where(_is_zero(r.tril(-1)), math.inf)

    def geqrf(self, a: Tensor, h: Tensor, tau: Tensor) -> Tensor:
        """For double-precision results, this includes the error of forming Q."""
        k = tau.shape[-1]
        return self.qr(a, torch.linalg.householder_product(h[..., :k], tau), h[:, :k].triu())

    def eigh(self, a: Tensor, w: Tensor, v: Tensor) -> Tensor:
        error = self._size(self._eigen_residual(a, w, v)) / self._size(a)
        return self._with_orthogonality(error, v).where((w.diff() >= 0).all(-1), math.inf)

    def eigvalsh(self, a: Tensor, w: Tensor) -> Tensor:
        rough, v = torch.linalg.eigh(a)
        rayleigh_step = (v.conj() * self._eigen_residual(a, rough, v)).sum(-2).real
        return self._size((w - rough - rayleigh_step)[:, None]) / self._size(a)


def _is_zero(x: Tensor) -> Tensor:
    return (x == 0).flatten(1).all(-1)


def _sample(case: Case, arrays: Sequence[Tensor]) -> list[Tensor]:
    """Matrices from across the batch, both ends included, in double precision."""
    count = min(max(_CHECKED_ENTRIES // arrays[0][0].numel(), 2), _CHECKED_MATRICES)
    chosen = sorted({i * (case.batch - 1) // (count - 1) for i in range(count)})
    return [x[chosen].to(torch.promote_types(x.dtype, torch.float64)) for x in arrays]


def judge(case: Case, operands: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[float, bool]:
    """The worst error in a sample of the batch, in eps, and whether jaxlinalg promises as much."""
    if not all(x.isfinite().all() for x in outputs):
        return math.inf, False
    limits = torch.finfo(operands[0].dtype)
    arrays = _sample(case, [*operands, *outputs])
    gradient = arrays.pop() if case.gradient else None

    def worst(norm: residuals.Norm) -> float:
        measure: Callable[..., Tensor] = getattr(_Measures(norm, limits.bits == 64), case.op)
        errors = measure(*arrays)
        if gradient is not None:
            errors = errors.maximum(gradients.errors(case.op, arrays[0], arrays[1:], gradient))
        return float(errors.nan_to_num(math.inf, math.inf).max()) / limits.eps

    error = worst(residuals.Norm())
    accurate = error <= residuals.bound(*operands[0].shape[1:])
    if not accurate and case.precision == "fast" and limits.bits == 32:
        norm, allowed = residuals.fast_gate(case.op, operands[0].shape[1:])
        accurate = error * limits.eps <= residuals.FAST_CEILING and worst(norm) <= allowed
    return error, accurate
