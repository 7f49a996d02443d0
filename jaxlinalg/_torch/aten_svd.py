"""PyTorch's operators for the SVD and least squares, with the originals' results and strides."""

import math

import torch
from torch import Tensor

from jaxlinalg._core import serving
from jaxlinalg._core.broadcast import Call as Run
from jaxlinalg._core.description import with_flags
from jaxlinalg._core.namespace import Named
from jaxlinalg._core.serving import Declined, State
from jaxlinalg._ops.qr import GEQRF, ORMQR
from jaxlinalg._ops.svd import SVD, SVDVALS
from jaxlinalg._ops.triangular import TRSM
from jaxlinalg._torch.aten_lu import is_vector
from jaxlinalg._torch.layout import reinterpreted
from jaxlinalg._torch.translation import (
    Operator,
    Tensors,
    common_batch,
    is_column_major,
    require_matrices,
    require_numbers,
    require_success,
)

_SVD = with_flags(SVD, "column_major", "row_major_vh")
# Least squares takes three kernels and some copies, which cost a CPU about 0.15 ms in all.
LEAST_CPU_BATCH = 64
MOST_BATCHED_SIDE = 32  # of cuSOLVER's gesvdjBatched


def has_row_major_vh(a: Tensor) -> bool:
    """cuSOLVER gives a column-major V, and LAPACK a column-major Vᴴ."""
    return a.is_cuda


def _svd(
    run: Run,
    a: Tensor,
    full_matrices: bool = False,
    compute_uv: bool = True,
    *,
    driver: str | None = None,
) -> Tensors:
    if driver is not None:
        raise Declined("a driver was asked for")
    if not compute_uv:
        (s,) = run(SVDVALS, (a.mT if is_column_major(a) else a,), (State.precision,))
        return a.new_empty(0), s, a.new_empty(0)
    require_matrices(a)
    by_rows = has_row_major_vh(a)
    u, s, vh = run(_SVD, (a,), (full_matrices, State.precision, True, by_rows))
    u, transposed = reinterpreted((u, vh), a.ndim)
    return u, s, vh if by_rows else transposed


def driver_of(a: Tensor, driver: str | None) -> str:
    return driver or ("gels" if a.is_cuda else "gelsy")


def squared_norms(x: Tensor) -> Tensor:
    """Of the columns."""
    return (x.real.square() + x.imag.square() if x.is_complex() else x.square()).sum(-2)


def _lstsq(
    run: Run, a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> Tensors:
    """LAPACK's xGELS, which takes the rank to be full. The other drivers are only the CPU's."""
    if driver_of(a, driver) != "gels":
        raise Declined("its driver is not gels")
    require_matrices(a)
    vector = b.ndim > 0 and is_vector(a, b)
    b = b.unsqueeze(-1) if vector else b
    if b.ndim != a.ndim or b.shape[-2] != a.shape[-2]:
        raise Declined("needs as many dimensions, and rows, in both operands")
    batch, (rows, cols), precision = common_batch(a, b), a.shape[-2:], State.precision
    if a.is_cpu and math.prod(batch) < LEAST_CPU_BATCH:
        raise Declined(serving.SLOWER)
    a, b = a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)

    # The original's solution is the top of a column-major matrix that has room for `b` too.
    x = b.new_empty(*batch, b.shape[-1], max(rows, cols)).mT[..., :cols, :]
    residuals = x.real.new_empty(0)
    h, tau = run(GEQRF, (a if rows >= cols else a.mH,), (precision,))
    r, solving = h[..., : min(rows, cols), :], (True, rows < cols, True, precision, False, True)
    if rows >= cols:
        (c,) = run(ORMQR, (h, tau, b), (True, True, precision))
        x.copy_(run(TRSM, (r, c[..., :cols, :]), solving)[0])
        residuals = squared_norms(c[..., cols:, :]) if rows > cols else residuals
    else:
        y = torch.nn.functional.pad(run(TRSM, (r, b), solving)[0], (0, 0, 0, cols - rows))
        x.copy_(run(ORMQR, (h, tau, y), (True, False, precision))[0])
    x = x[..., 0] if vector else x
    return x, residuals, x.new_empty(0, dtype=torch.int64), residuals.new_empty(0)


def _check_svd(results: Tensors, a: Tensor, options: Named) -> Tensors:
    """On a GPU, the original reports no failure of the small matrices that it takes as a batch."""
    if not (a.is_cuda and max(a.shape[-2:]) <= MOST_BATCHED_SIDE):
        require_numbers(results[1])
    return results


def _check_lstsq(results: Tensors, a: Tensor, options: Named) -> Tensors:
    require_success(~results[0].isfinite())
    return results


OPERATORS = (
    Operator("_linalg_svd", _svd, "U", ("U", "S", "Vh"), check=_check_svd),
    Operator(
        "linalg_lstsq",
        _lstsq,
        outs=("solution", "residuals", "rank", "singular_values"),
        check=_check_lstsq,
    ),
)
