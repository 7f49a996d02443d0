"""PyTorch's functions, as the derivative formulas take them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from jaxlinalg._api import cho_solve, solve_triangular
from jaxlinalg._namespace import Namespace

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}


def _products_are_rounded(device: str) -> bool:
    """Whether the caller has let float32 products run in TF32 or in half precision."""
    if device not in ("cpu", "cuda"):
        return False
    library: Any = torch.backends.cuda if device == "cuda" else torch.backends.mkldnn
    exact = library.matmul.fp32_precision in ("none", "ieee")
    return not exact or torch.is_autocast_enabled(device)


def _at_full_precision(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The TF32 switch is the whole process's, so it cannot be turned off for one call. Double
    precision escapes it and autocast alike, in higher derivatives and in traced graphs too."""

    @functools.wraps(function)
    def exact(a: Tensor, b: Tensor, **options: bool) -> Tensor:
        if a.dtype in _WIDER and _products_are_rounded(a.device.type):
            wide = _WIDER[a.dtype]
            return function(a.to(wide), b.to(wide), **options).to(a.dtype)
        return function(a, b, **options)

    return exact


# The vmap behind `is_grads_batched` and vectorized Jacobians knows only PyTorch's own operators.


def _solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, adjoint: bool = False, left: bool = True, **_: str
) -> Tensor:
    if not (is_legacy_batchedtensor(a) or is_legacy_batchedtensor(b)):
        return solve_triangular(a, b, upper=upper, adjoint=adjoint, left=left)
    builtin = _at_full_precision(torch.linalg.solve_triangular)
    return builtin(a.mT.conj() if adjoint else a, b, upper=upper != adjoint, left=left)


def _cho_solve(factor: Tensor, b: Tensor, *, upper: bool, **_: str) -> Tensor:
    if not (is_legacy_batchedtensor(factor) or is_legacy_batchedtensor(b)):
        return cho_solve(factor, b, upper=upper)
    half = _solve_triangular(factor, b, upper=upper, adjoint=upper)
    return _solve_triangular(factor, half, upper=upper, adjoint=not upper)


def _solve(a: Tensor, b: Tensor) -> Tensor:
    # Unlike torch.linalg.solve, this does not wait for the device to look for failures.
    solution: Tensor = torch.linalg.solve_ex(a, b).result
    return solution


def _half_triangle(x: Tensor, *, upper: bool) -> Tensor:
    triangle = x.triu() if upper else x.tril()
    triangle.diagonal(0, -2, -1).mul_(0.5)
    return triangle


NAMESPACE = Namespace(
    xp=torch,
    concatenate=torch.cat,  # Its other names have no rule for a vectorized Jacobian.
    matmul=_at_full_precision(torch.matmul),
    solve_triangular=_solve_triangular,
    cho_solve=_cho_solve,
    solve=_at_full_precision(_solve),
    half_triangle=_half_triangle,
    eye=lambda rows, cols, like: torch.eye(rows, cols, dtype=like.dtype, device=like.device),
)
