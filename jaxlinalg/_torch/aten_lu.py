"""PyTorch's operators for general systems, with the originals' arguments, results and strides."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from jaxlinalg._core import broadcast
from jaxlinalg._core.broadcast import Call as Run
from jaxlinalg._core.description import Operation
from jaxlinalg._core.namespace import Named
from jaxlinalg._core.serving import Declined
from jaxlinalg._ops import lu_layouts as kernels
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
    unpatched,
)

_SOLVE, _DET, _SLOGDET = "_linalg_solve_ex", "_linalg_det", "_linalg_slogdet"


@functools.cache
def factors_transpose(name: str) -> bool:
    """Whether the original gives the factors of Aᵀ for a real, contiguous A.

    Its derivative then counts on them. PyTorch's releases differ in this, so it is asked. One
    function makes that choice for the CPU and for CUDA.
    """
    a = torch.tensor([[2.0, 1], [0, 2]], dtype=torch.float32, device="cpu")
    results = unpatched(getattr(torch.ops.aten, name).default, *[a] * (2 if name == _SOLVE else 1))
    factor = results[2 if name == _SLOGDET else 1]
    return bool(factor[0, 1] == 0)


def _factored(name: str, a: Tensor) -> tuple[Tensor, bool]:
    """The matrix that the original would factor, and whether that is the transpose."""
    require_matrices(a)
    transposed = a.is_contiguous() and not a.is_complex() and factors_transpose(name)
    return (a.mT if transposed else a), transposed


def _stored(x: Tensor) -> tuple[Tensor, bool]:
    """What a kernel can read with no copy, and whether that is the transpose."""
    return (x.mT, True) if is_column_major(x) else (x, False)


def _require_pivoting(pivot: bool) -> None:
    if not pivot:
        raise Declined("pivot=False was asked for")


def lu_factor(run: Run, a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Tensors:
    _require_pivoting(pivot)
    a, transposed = _stored(a)
    factor, pivots, info = run(kernels.LU_FACTOR, (a,), (transposed, True, True))
    return factor.mT, pivots, info


def _lu(run: Run, a: Tensor, *, pivot: bool = True) -> Tensors:
    _require_pivoting(pivot)
    a, transposed = _stored(a)
    factor, pivots, _ = run(kernels.LU_FACTOR, (a,), (transposed, False, True))
    unpacked: Tensors = torch.lu_unpack(factor, pivots)
    return unpacked


def _broadcast(solve: Callable[..., Tensor], matrices: Tensors, b: Tensor) -> Tensor:
    """`solve(*matrices, b)`, called once, with the vectors that share a matrix side by side."""
    a = matrices[0]
    if a.shape[:-2] != b.shape[:-2]:
        b = b.expand(*common_batch(a, b), -1, -1)
    if a.shape[:-2] == b.shape[:-2]:
        return solve(*matrices, b)
    if b.numel() == 0:
        raise Declined("empty")
    operands = [*(x[(None,) * (b.ndim - a.ndim)] for x in matrices), b]
    like, options = kernels.LU_SOLVE, (False,) * 4  # These tell only that the vectors are columns.
    (x,) = broadcast.folded(
        NAMESPACE, lambda _, joined, __: [solve(*joined)], like, operands, options
    )
    return to_columns(x)


def lu_solve(
    run: Run, factor: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensors:
    require_matrices(factor, b)
    if pivots.shape != factor.shape[:-1]:
        raise Declined("needs a pivot for every row")
    if not left:
        return [lu_solve(run, factor, pivots, b.mH, adjoint=not adjoint)[0].mH]

    def solve(factor: Tensor, pivots: Tensor, b: Tensor) -> Tensor:
        b, transposed = _stored(b)
        options = (adjoint, transposed, True, True)
        x: Tensor = run(kernels.LU_SOLVE, (factor.mT, pivots, b), options)[0]
        return x.mT

    return [_broadcast(solve, (factor, pivots), b)]


def solve_from_left(run: Run, a: Tensor, b: Tensor, kernel: Operation) -> Tensors:
    """The solution, and the kernel's other results, which have the batch of `a` alone."""
    require_matrices(a, b)
    others: list[Tensor] = []

    def solve(m: Tensor, b: Tensor) -> Tensor:
        (m, transposed_a), (b, transposed_b) = _stored(m), _stored(b)
        x, *rest = run(kernel, (m, b), (transposed_b, transposed_a, True, True))
        rank = m.ndim - 2
        others.extend(y.view(a.shape[:-2] + y.shape[rank:]) for y in rest)
        solution: Tensor = x.mT
        return solution

    return _broadcast(solve, (a,), b), *others


def is_vector(a: Tensor, b: Tensor) -> bool:
    """PyTorch's rule for when `b` holds vectors, and not matrices."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def _solve(
    run: Run, a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False
) -> Tensors:
    (m, transposed), vector = _factored(_SOLVE, a), is_vector(a, b)
    if vector and not left:
        raise Declined("needs matrices")
    b = b.unsqueeze(-1) if vector and b.ndim else b
    if left and not transposed:
        x, info, factor, pivots = solve_from_left(run, a, b, kernels.SOLVE_AND_FACTORS)
        factor = factor.mT
    else:
        factor, pivots, info = lu_factor(run, m)
        (x,) = lu_solve(run, factor, pivots, b, left=left, adjoint=transposed)
    if vector:  # The original lays out a batch of them as if that were a column-major matrix.
        x = to_columns(x.squeeze(-1)) if x.ndim > 2 else x.squeeze(-1)
    return x, factor, pivots, info


def inv(run: Run, a: Tensor, *, check_errors: bool = False) -> Tensors:
    """The original is a solve, whose `info` is that of the matrix that it factors."""
    m, transposed = _factored(_SOLVE, a)
    m, stored_transposed = _stored(m)
    x, info = run(kernels.INV, (m,), (stored_transposed, not transposed, True))
    return x.mT, info


def _determinant(name: str, kernel: Operation, run: Run, a: Tensor) -> Tensors:
    m, transposed = _stored(_factored(name, a)[0])
    *values, factor, pivots = run(kernel, (m,), (transposed, True, True))
    return *values, factor.mT, pivots


def _check_pivots(results: Tensors, a: Tensor, options: Named) -> Tensors:
    """On a CPU, the original raises for a pivot that names no row."""
    if results[0].is_cpu:
        require_success(results[0][..., 0, 0].isnan())
    return results


OPERATORS = (
    Operator(_SOLVE, _solve, "result", ("result", "LU", "pivots", "info"), check=check_info),
    Operator("linalg_inv_ex", inv, "inverse", ("inverse", "info"), check=check_info),
    Operator(
        _DET,
        functools.partial(_determinant, _DET, kernels.DET_AND_FACTORS),
        "result",
        ("result", "LU", "pivots"),
    ),
    Operator(
        _SLOGDET,
        functools.partial(_determinant, _SLOGDET, kernels.SLOGDET_AND_FACTORS),
        "sign",
        ("sign", "logabsdet", "LU", "pivots"),
    ),
    Operator("linalg_lu_factor_ex", lu_factor, outs=("LU", "pivots", "info"), check=check_info),
    Operator("linalg_lu", _lu, outs=("P", "L", "U")),
    Operator("linalg_lu_solve", lu_solve, check=_check_pivots),
)
