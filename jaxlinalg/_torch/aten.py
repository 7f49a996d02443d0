"""PyTorch's operators for Cholesky, QR and eigh, with the originals' results and strides."""

from torch import Tensor

from jaxlinalg._core import broadcast
from jaxlinalg._core.broadcast import Call as Run
from jaxlinalg._core.description import Operation, Options, with_flags
from jaxlinalg._core.namespace import Named
from jaxlinalg._core.serving import Declined, State
from jaxlinalg._ops.cholesky import CHOLESKY_EX
from jaxlinalg._ops.eigh import EIGH_EX, EIGVALSH
from jaxlinalg._ops.inverse import CHO_INVERSE
from jaxlinalg._ops.qr import GEQRF, HOUSEHOLDER_PRODUCT, ORMQR, QR
from jaxlinalg._ops.triangular import CHO_SOLVE, TRSM, TRSM_OF_TRANSPOSED
from jaxlinalg._torch.layout import reinterpreted
from jaxlinalg._torch.namespace import NAMESPACE
from jaxlinalg._torch.translation import (
    Operator,
    Tensors,
    check_info,
    common_batch,
    is_column_major,
    require_matrices,
    require_success,
    to_columns,
)

_CHOLESKY = with_flags(CHOLESKY_EX, "partial", "column_major")
_EIGH, _QR, _GEQRF, _PRODUCT = (
    with_flags(operation, "column_major") for operation in (EIGH_EX, QR, GEQRF, HOUSEHOLDER_PRODUCT)
)
_CHO_SOLVE = with_flags(CHO_SOLVE, "ieee")

# Up to this many entries, to repeat a shared matrix takes less time than to fold its batch.
_REPEATED_ENTRIES = 2**22


def _cholesky(run: Run, a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Tensors:
    if is_column_major(a):
        transposed, info = run(_CHOLESKY, (a.mT,), (not upper, State.precision, True, False))
        return transposed.mT, info
    return reinterpreted(run(_CHOLESKY, (a,), (upper, State.precision, True, True)), a.ndim)


def _eigh(run: Run, a: Tensor, UPLO: str = "L", compute_v: bool = True) -> Tensors:
    if compute_v:
        return reinterpreted(run(_EIGH, (a,), (UPLO.upper(), State.precision, True)), a.ndim)
    return *run(EIGVALSH, (a,), (UPLO.upper(), State.precision)), a.new_empty(0)


def _qr(run: Run, a: Tensor, mode: str = "reduced") -> Tensors:
    results = reinterpreted(run(_QR, (a,), (mode, State.precision, True)), a.ndim)
    return (a.new_empty(0), *results) if mode == "r" else results


def _geqrf(run: Run, a: Tensor) -> Tensors:
    return reinterpreted(run(_GEQRF, (a,), (State.precision, True)), a.ndim)


def _householder_product(run: Run, h: Tensor, tau: Tensor) -> Tensors:
    if h.ndim >= 2 and h.shape[-2] < h.shape[-1]:
        raise Declined("needs no more columns than rows")
    return reinterpreted(run(_PRODUCT, (h, tau), (State.precision, True)), h.ndim)


def _ormqr(
    run: Run, h: Tensor, tau: Tensor, c: Tensor, left: bool = True, transpose: bool = False
) -> Tensors:
    if h.ndim >= 2 and tau.shape[-1:] != (min(h.shape[-2:]),):
        raise Declined("needs a tau for every reflector")
    return [to_columns(run(ORMQR, (h, tau, c), (left, transpose, State.precision))[0])]


def _solve(run: Run, operation: Operation, a: Tensor, b: Tensor, options: Options) -> Tensor:
    """The row-major solution."""
    if a.shape[:-2] != b.shape[:-2]:
        batch = common_batch(a, b)
        repeated, b = a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)
        if repeated.numel() > _REPEATED_ENTRIES:
            operands = a[(None,) * (b.ndim - a.ndim)], b
            folded: Tensor = broadcast.folded(NAMESPACE, run, operation, operands, options)[0]
            return folded.contiguous()
        a = repeated
    x: Tensor = run(operation, (a, b), options)[0]
    return x


def _substitute(run: Run, a: Tensor, b: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    """Neither a matrix that is stored as its adjoint is copied, nor a column-major `b`."""
    adjoint = is_column_major(a) and (a.is_conj() or not a.is_complex())
    options = (upper != adjoint, adjoint, left, State.precision, unit, True)
    a = a.mH if adjoint else a
    if a.shape[:-2] == b.shape[:-2] and not b.is_contiguous() and is_column_major(b):
        x: Tensor = run(TRSM_OF_TRANSPOSED, (a, b.mT), (*options, True))[0]
        return x
    return _solve(run, TRSM, a, b, options)


def _solve_triangular(
    run: Run, a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensors:
    require_matrices(a, b)
    if a.is_conj() and a.expand(*common_batch(a, b), -1, -1).mT.is_contiguous():
        return [_substitute(run, a, b, upper, left, unitriangular)]  # as the original: row-major
    return [_substitute(run, a.mT, b.mT, not upper, not left, unitriangular).mT]


def _triangular_solve(
    run: Run, b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unit: bool = False
) -> Tensors:
    require_matrices(a, b)
    x = _substitute(run, a if transpose else a.mT, b.mT, upper == transpose, False, unit).mT
    return x, a.new_empty(*x.shape[:-2], *a.shape[-2:]).mT.copy_(a)


def _cholesky_solve(run: Run, b: Tensor, factor: Tensor, upper: bool = False) -> Tensors:
    require_matrices(factor, b)
    if is_column_major(factor) and not factor.is_complex():  # It is the other factor, row-major.
        factor, upper = factor.mT, not upper
    return [to_columns(_solve(run, _CHO_SOLVE, factor, b, (upper, State.precision, True)))]


def _cholesky_inverse(run: Run, factor: Tensor, upper: bool = False) -> Tensors:
    if is_column_major(factor):  # The factor's transpose gives the inverse's.
        return [run(CHO_INVERSE, (factor.mT,), (not upper, State.precision))[0].mT]
    return [run(CHO_INVERSE, (factor,), (upper, State.precision))[0].conj_physical().mT]


def _check_eigh(results: Tensors, a: Tensor, options: Named) -> Tensors:
    require_success(results[2] if len(results) == 3 else results[0].isnan())
    return results[:2]


def _check_inverse(results: Tensors, a: Tensor, options: Named) -> Tensors:
    require_success(results[0][..., 0, 0].isnan())
    return results


OPERATORS = (
    Operator("linalg_cholesky_ex", _cholesky, "L", ("L", "info"), check=check_info),
    Operator(
        "_linalg_eigh", _eigh, "eigenvalues", ("eigenvalues", "eigenvectors"), check=_check_eigh
    ),
    Operator("linalg_qr", _qr, outs=("Q", "R")),
    Operator("geqrf", _geqrf, "a", ("a", "tau")),
    Operator("linalg_householder_product", _householder_product),
    Operator("ormqr", _ormqr),
    Operator("linalg_solve_triangular", _solve_triangular),
    Operator("triangular_solve", _triangular_solve, "X", ("X", "M"), matrix=1),
    Operator("cholesky_solve", _cholesky_solve, "", matrix=1),
    Operator("cholesky_inverse", _cholesky_inverse, check=_check_inverse),
)
