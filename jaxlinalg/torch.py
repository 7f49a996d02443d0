"""The signatures, defaults and results of `torch.linalg` and `torch.geqrf`, plus `precision`."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# A saved program needs the operators, those of `nn` too.
from jaxlinalg import nn  # noqa: F401
from jaxlinalg._core import dispatch
from jaxlinalg._core.description import Operation, Spec, dtype_name
from jaxlinalg._ops import determinant, general, lu_layouts
from jaxlinalg._ops import lu as factorization
from jaxlinalg._ops.cholesky import CHOLESKY_EX
from jaxlinalg._ops.common import PRECISION, Precision
from jaxlinalg._ops.eigh import EIGH_EX, EIGVALSH, turns_phase
from jaxlinalg._ops.least_squares import LSTSQ, LSTSQ_AS_PINV, PINV, PINV_ATOL, least_squares
from jaxlinalg._ops.mirror import mirror
from jaxlinalg._ops.qr import GEQRF, HOUSEHOLDER_PRODUCT, QR
from jaxlinalg._ops.svd import SVD_EX, SVDVALS
from jaxlinalg._torch import aten_lu, aten_svd, internals, operators  # noqa: F401
from jaxlinalg._torch.conventions import (
    ArgumentTypeError,
    ArgumentValueError,
    call_column_major,
    deliver,
    deliver_one,
    explained,
    laid_out,
    raise_on_failure,
    require_floating,
)
from jaxlinalg._torch.layout import column_major
from jaxlinalg._torch.namespace import NAMESPACE
from jaxlinalg._torch.observer import observer

__all__ = [
    "cholesky",
    "cholesky_ex",
    "det",
    "eigh",
    "eigvalsh",
    "geqrf",
    "householder_product",
    "inv",
    "inv_ex",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "svd",
    "svdvals",
]

_types: Any = torch.return_types  # Its stubs leave out those of torch.linalg.


def cholesky(
    input: Tensor,
    *,
    upper: bool = False,
    out: Tensor | None = None,
    precision: Precision = "full",
) -> Tensor:
    """As `torch.linalg.cholesky`. It waits for the device, to raise `LinAlgError` on a failure."""
    factor, info = call_column_major(CHOLESKY_EX, (input,), (upper, precision))
    raise_on_failure("linalg.cholesky", info)
    return deliver_one("cholesky", factor, out)


def cholesky_ex(
    input: Tensor,
    *,
    upper: bool = False,
    check_errors: bool = False,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.cholesky_ex`. The factor of a matrix that fails is NaN throughout."""
    results = call_column_major(CHOLESKY_EX, (input,), (upper, precision))
    if check_errors:
        raise_on_failure("linalg.cholesky_ex", results[1])
    return _types.linalg_cholesky_ex(deliver("cholesky_ex", results, out))


def qr(
    A: Tensor,
    mode: str = "reduced",
    *,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.qr`, so `mode="r"` gives an empty Q."""
    results = call_column_major(QR, (A,), (mode, precision))
    if mode == "r":
        results = results[0].new_empty(0), results[0]
    return _types.linalg_qr(deliver("qr", results, out))


def geqrf(
    input: Tensor, *, out: Sequence[Tensor] | None = None, precision: Precision = "full"
) -> Any:
    """As `torch.geqrf`."""
    results = call_column_major(GEQRF, (input,), (precision,))
    return _types.geqrf(deliver("geqrf", results, out))


def householder_product(
    input: Tensor, tau: Tensor, *, out: Tensor | None = None, precision: Precision = "full"
) -> Tensor:
    """As `torch.linalg.householder_product`."""
    (q,) = call_column_major(HOUSEHOLDER_PRODUCT, (input, tau), (precision,))
    return deliver_one("householder_product", q, out)


def eigh(
    input: Tensor,
    UPLO: str = "L",
    *,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.eigh`. It waits for the device, to raise `LinAlgError` on a failure."""
    w, v, info = call_column_major(EIGH_EX, (input,), (_capital(UPLO), precision))
    raise_on_failure("linalg.eigh", info)
    if v.is_complex() and observer([v]) == "autograd" and v.numel():
        v.register_hook(functools.partial(_refuse_phase, v.detach()))
    return _types.linalg_eigh(deliver("eigh", (w, v), out))


def eigvalsh(
    input: Tensor, UPLO: str = "L", *, out: Tensor | None = None, precision: Precision = "full"
) -> Tensor:
    """As `torch.linalg.eigvalsh`. It waits for the device, to raise `LinAlgError` on a failure."""
    (w,) = call_column_major(EIGVALSH, (input,), (_capital(UPLO), precision))
    raise_on_failure("linalg.eigh", w.isnan().any(-1).int())
    return deliver_one("eigvalsh", w, out)


def solve(
    A: Tensor,
    B: Tensor,
    *,
    left: bool = True,
    out: Tensor | None = None,
    precision: Precision = "full",
) -> Tensor:
    """As `torch.linalg.solve`. It waits for the device, to raise `LinAlgError` on a failure."""
    x, info = _solve(A, B, left, precision)
    raise_on_failure("torch.linalg.solve", info)
    return deliver_one("solve", x, out)


def solve_ex(
    A: Tensor,
    B: Tensor,
    *,
    left: bool = True,
    check_errors: bool = False,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.solve_ex`. The solution for a singular matrix is NaN throughout."""
    results = _solve(A, B, left, precision)
    if check_errors:
        raise_on_failure("torch.linalg.solve_ex", results[1])
    return _types.linalg_solve_ex(deliver("solve_ex", results, out))


def inv(A: Tensor, *, out: Tensor | None = None, precision: Precision = "full") -> Tensor:
    """As `torch.linalg.inv`. It waits for the device, to raise `LinAlgError` on a failure."""
    x, info = _inv(A, precision)
    raise_on_failure("linalg.inv", info)
    return deliver_one("inv", x, out)


def inv_ex(
    A: Tensor,
    *,
    check_errors: bool = False,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.inv_ex`. The inverse of a singular matrix is NaN throughout."""
    results = _inv(A, precision)
    if check_errors:
        raise_on_failure("linalg.inv_ex", results[1])
    return _types.linalg_inv_ex(deliver("inv_ex", results, out))


def det(A: Tensor, *, out: Tensor | None = None, precision: Precision = "full") -> Tensor:
    """As `torch.linalg.det`."""
    _check(determinant.DET, (A,), precision)
    return deliver_one("det", explained(determinant.det, A), out)


def slogdet(
    A: Tensor, *, out: Sequence[Tensor] | None = None, precision: Precision = "full"
) -> Any:
    """As `torch.linalg.slogdet`."""
    _check(determinant.SLOGDET, (A,), precision)
    return _types.linalg_slogdet(deliver("slogdet", explained(determinant.slogdet, A), out))


def lu(
    A: Tensor,
    *,
    pivot: bool = True,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.lu`, which takes the calls with `pivot=False`."""
    if not pivot:
        return torch.linalg.lu(A, pivot=False, out=out)
    factor, pivots, _ = _lu_factor(A, precision)
    return _types.linalg_lu(deliver("lu", torch.lu_unpack(factor, pivots), out))


def lu_factor(
    A: Tensor,
    *,
    pivot: bool = True,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.lu_factor`, which takes the calls with `pivot=False`.

    It waits for the device, to raise `RuntimeError` for a singular matrix.
    """
    if not pivot:
        return torch.linalg.lu_factor(A, pivot=False, out=out)
    factor, pivots, info = _lu_factor(A, precision)
    raise_on_failure("torch.linalg.lu_factor", info)
    return _types.linalg_lu_factor(deliver("lu_factor", (factor, pivots), out))


def lu_factor_ex(
    A: Tensor,
    *,
    pivot: bool = True,
    check_errors: bool = False,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.lu_factor_ex`, which takes the calls with `pivot=False`."""
    if not pivot:
        return torch.linalg.lu_factor_ex(A, pivot=False, check_errors=check_errors, out=out)
    results = _lu_factor(A, precision)
    if check_errors:
        raise_on_failure("torch.linalg.lu_factor_ex", results[2])
    return _types.linalg_lu_factor_ex(deliver("lu_factor_ex", results, out))


def lu_solve(
    LU: Tensor,
    pivots: Tensor,
    B: Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
    out: Tensor | None = None,
    precision: Precision = "full",
) -> Tensor:
    """As `torch.linalg.lu_solve`, with pivots from 1. One that names no row gives NaN."""
    operation = factorization.LU_SOLVE
    _check(operation, (LU, B), precision)
    if not isinstance(pivots, Tensor) or pivots.dtype != torch.int32:
        got = getattr(pivots, "dtype", type(pivots).__name__)
        raise ArgumentTypeError(f"{operation}: needs pivots in a tensor of int32; got {got}")
    if pivots.shape != LU.shape[:-1] or B.ndim < 2:
        raise ArgumentValueError(
            f"{operation}: needs a pivot for each row of LU, and matrices in B; got LU of shape "
            f"{tuple(LU.shape)}, pivots of shape {tuple(pivots.shape)}, B of shape {tuple(B.shape)}"
        )
    if not left:
        _require_rows(operation, LU, B)
    b, adjoint = (B, adjoint) if left else (B.mH, not adjoint)
    (x,) = laid_out(aten_lu.lu_solve, LU, pivots, b, adjoint=adjoint) or [
        column_major(explained(factorization.lu_solve, LU, pivots - 1, b, adjoint=adjoint))
    ]
    return deliver_one("lu_solve", x if left else x.mH, out)


def svd(
    A: Tensor,
    full_matrices: bool = True,
    *,
    driver: str | None = None,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.svd`. It waits for the device, to raise `LinAlgError` on a failure."""
    _check_driver(SVD_EX, A, driver, on_cpu=(), on_gpu=("gesvd", "gesvdj", "gesvda"))
    u, s, vh, info = call_column_major(SVD_EX, (A,), (full_matrices, precision))
    raise_on_failure("linalg.svd", -4 * info)  # LAPACK's code for an input that is not finite
    vh = vh.clone(memory_format=torch.contiguous_format) if aten_svd.has_row_major_vh(A) else vh
    return _types.linalg_svd(deliver("svd", (u, s, vh), out))


def svdvals(
    A: Tensor,
    *,
    driver: str | None = None,
    out: Tensor | None = None,
    precision: Precision = "full",
) -> Tensor:
    """As `torch.linalg.svdvals`. It waits for the device, to raise `LinAlgError` on a failure."""
    _check_driver(SVDVALS, A, driver, on_cpu=(), on_gpu=("gesvd", "gesvdj", "gesvda"))
    (s,) = call_column_major(SVDVALS, (A,), (precision,))
    raise_on_failure("linalg.svd", -4 * s.isnan().any(-1).int())
    return deliver_one("svdvals", s, out)


def pinv(
    input: Tensor,
    rcond: float | Tensor | None = None,
    hermitian: bool = False,
    *,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
    out: Tensor | None = None,
    precision: Precision = "full",
) -> Tensor:
    """As `torch.linalg.pinv`, which takes the calls whose tolerances are tensors.

    It waits for the device, to raise `LinAlgError` on a failure.
    """
    _check(PINV, (input,), precision)
    if rcond is not None and (atol is not None or rtol is not None):
        raise ArgumentTypeError("jaxlinalg.torch.pinv: needs rcond, or atol and rtol; got both")
    rtol = rtol if rcond is None else rcond
    if isinstance(atol, Tensor) or isinstance(rtol, Tensor):
        x: Tensor = torch.linalg.pinv(input, atol=atol, rtol=rtol, hermitian=hermitian, out=out)
        return x
    if rtol is None and atol is not None and atol > 0:
        rtol = 0.0
    options = max(atol or 0.0, 0.0), rtol and max(rtol, 0.0), precision
    explained(PINV.check, [Spec(tuple(input.shape), dtype_name(input.dtype))], options[1:])
    a = _from_lower_triangle(input) if hermitian else input
    x, _ = explained(dispatch.call, PINV_ATOL, (a,), options)
    raise_on_failure("linalg.svd", -4 * x[..., :1, :1].isnan().any((-2, -1)).int())
    return deliver_one("pinv", x, out)


def lstsq(
    input: Tensor,
    b: Tensor,
    rcond: float | None = None,
    *,
    driver: str | None = None,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """As `torch.linalg.lstsq`. The solution is right at any rank, unless `driver="gels"` is given.

    The driver says which of the other results are filled.
    """
    A, B = input, b  # The original's keywords are not the names in its documentation.
    _check(LSTSQ, (A, B), precision)
    _check_driver(LSTSQ, A, driver, ("gels", "gelsy", "gelsd", "gelss"), on_gpu=("gels",))
    vector = B.ndim > 0 and aten_lu.is_vector(A, B)
    b = B.unsqueeze(-1) if vector else B
    if b.ndim != A.ndim:
        raise ArgumentValueError(
            f"{LSTSQ}: needs B with as many dimensions as A, or of the shape A.shape[:-1]; "
            f"got {tuple(A.shape)} and {tuple(B.shape)}"
        )
    if driver == "gels":
        rcond = 0.0
    elif rcond is not None and rcond < 0:  # LAPACK's way to ask for its own precision
        rcond = torch.finfo(A.dtype).eps / 2
    x, rank = explained(least_squares, LSTSQ_AS_PINV, A, b, (rcond, precision, True))

    driver, (rows, cols) = aten_svd.driver_of(A, driver), A.shape[-2:]
    rank = rank[tuple(slice(n) for n in A.shape[:-2])].long()
    residuals, values = x.real.new_empty(0), x.real.new_empty(0)
    if driver in ("gelsd", "gelss"):
        (values,) = call_column_major(SVDVALS, (A.detach(),), (precision,))
    if rows > cols and driver != "gelsy" and (driver == "gels" or _has_full_rank(rank, cols)):
        residuals = aten_svd.squared_norms(NAMESPACE.matmul(A.to(x.dtype), x) - b)
    x = x[..., 0] if vector else column_major(x)
    rank = rank.new_empty(0) if driver == "gels" else rank
    return _types.linalg_lstsq(deliver("lstsq", (x, residuals, rank, values), out))


def _from_lower_triangle(a: Tensor) -> Tensor:
    """The Hermitian matrix. As in the original's `pinv`, its derivative is that of all of `a`."""
    if a.shape[-2] != a.shape[-1]:
        raise ArgumentValueError(
            f"{PINV}: needs square matrices if hermitian=True; got {tuple(a.shape)}"
        )
    whole: Tensor = mirror(NAMESPACE, a.detach(), "L")[0]
    return whole + torch.where(a.isfinite(), a - a.detach(), 0)


def _has_full_rank(rank: Tensor, cols: int) -> bool:
    """Also true where a shape may not depend on values, as under `vmap`."""
    try:
        return bool((rank == cols).all())
    except RuntimeError:
        return True


def _check_driver(
    operation: Operation,
    a: Tensor,
    driver: str | None,
    on_cpu: tuple[str, ...],
    on_gpu: tuple[str, ...],
) -> None:
    require_floating(operation, (a,))
    allowed = (None, *(on_gpu if a.is_cuda else on_cpu))
    if driver not in allowed:
        raise ArgumentValueError(
            f"{operation}: on {a.device.type}, driver must be one of {allowed}; got {driver!r}"
        )


def _solve(a: Tensor, b: Tensor, left: bool, precision: Precision) -> Sequence[Tensor]:
    operation = general.SOLVE_EX
    _check(operation, (a, b), precision)
    if b.ndim and aten_lu.is_vector(a, b):
        if not left:
            raise ArgumentValueError(
                f"{operation}: needs matrices in B if left=False; got vectors, as A has the shape "
                f"{tuple(a.shape)} and B {tuple(b.shape)}"
            )
        x, info = _solve_matrices(a, b.unsqueeze(-1))
        return column_major(x[..., 0]) if x.ndim > 2 else x[..., 0], info
    if left or min(a.ndim, b.ndim) < 2:
        return _solve_matrices(a, b)
    _require_rows(operation, a, b)
    x, info = _solve_matrices(a.mT, b.mT)
    return x.mT, info


def _require_rows(operation: Operation, a: Tensor, b: Tensor) -> None:
    """For `left=False`, before an error could name the transposes' shapes."""
    if a.ndim >= 2 and b.shape[-1] != a.shape[-1]:
        raise ArgumentValueError(
            f"{operation}: needs B of shape (..., k, {a.shape[-1]}) if left=False; "
            f"got {tuple(b.shape)}"
        )


def _solve_matrices(a: Tensor, b: Tensor) -> Sequence[Tensor]:
    if results := laid_out(aten_lu.solve_from_left, a, b, kernel=lu_layouts.SOLVE):
        return results
    x, info = explained(general.solve_ex, a, b)
    if x.numel() == 0:
        return column_major(x), _lu_factor(a, "full")[2]
    own = (0,) * (x.ndim - a.ndim) + tuple(slice(n) for n in a.shape[:-2])  # of the whole batch
    return column_major(x), _where_finite(a, info[own])


def _inv(a: Tensor, precision: Precision) -> Sequence[Tensor]:
    _check(general.INV_EX, (a,), precision)
    if results := laid_out(aten_lu.inv, a):
        return results
    x, info = explained(general.inv_ex, a)
    return column_major(x), _where_finite(a, info)


def _where_finite(a: Tensor, info: Tensor) -> Tensor:
    """PyTorch reports a singular matrix, but passes NaN on in silence."""
    return info * a.detach().isfinite().all((-2, -1))


def _lu_factor(a: Tensor, precision: Precision) -> Sequence[Tensor]:
    _check(factorization.LU_FACTOR, (a,), precision)
    if results := laid_out(aten_lu.lu_factor, a):
        return results
    factor, pivots, info = explained(dispatch.call, factorization.LU_FACTOR_EX, (a,), (precision,))
    return column_major(factor), pivots + 1, _where_finite(factor, info)


def _refuse_phase(v: Tensor, cotangent: Tensor | None) -> None:
    """Under a transform, which cannot raise, the gradient is NaN instead."""
    if cotangent is None or internals.is_vectorized(cotangent) or observer([cotangent.detach()]):
        return
    if turns_phase(torch, NAMESPACE.matmul(v.mH, cotangent.detach())).any():
        raise RuntimeError(
            "jaxlinalg.torch.eigh: the loss depends on the phase of a complex eigenvector. That is "
            "only fixed up to multiplication by e^{i phi}, so the gradient is ill-defined."
        )


def _capital(UPLO: str) -> str:
    return UPLO.upper() if UPLO in ("l", "u") else UPLO


def _check(operation: Operation, operands: Sequence[Tensor], precision: Precision) -> None:
    require_floating(operation, operands)
    if operands[0].dtype != operands[-1].dtype:
        got = " and ".join(str(x.dtype) for x in operands)
        raise ArgumentTypeError(f"{operation}: needs the same dtype in both operands; got {got}")
    if precision not in PRECISION.values:
        raise ArgumentValueError(
            f"{operation}: precision must be 'full' or 'fast'; got {precision!r}"
        )
