"""PyTorch's functions, as rules and formulas take them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from jaxlinalg._core.description import dtype_name
from jaxlinalg._core.namespace import Arrays, Namespace
from jaxlinalg._torch.distributed import call_on_shards
from jaxlinalg._torch.observer import observer
from jaxlinalg._torch.slopes import Function, slopes

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}


def products_are_rounded(device: str) -> bool:
    """Whether the caller has let float32 products run in TF32 or in half precision."""
    if device not in ("cpu", "cuda"):
        return False
    library: Any = torch.backends.cuda if device == "cuda" else torch.backends.mkldnn
    exact = library.matmul.fp32_precision in ("none", "ieee")
    return not exact or torch.is_autocast_enabled(device)


def _at_full_precision(function: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    """The TF32 switch is the whole process's, so it cannot be turned off for one call. Double
    precision escapes it and autocast alike, in higher derivatives and in traced graphs too."""
    if a.dtype in _WIDER and products_are_rounded(a.device.type):
        wide = _WIDER[a.dtype]
        return function(a.to(wide), b.to(wide)).to(a.dtype)
    return function(a, b)


class TorchNamespace(Namespace):
    def common_dtype(self, arrays: Arrays) -> str:
        dtype = arrays[0].dtype
        for x in arrays[1:]:
            dtype = torch.promote_types(dtype, x.dtype)
        return dtype_name(dtype)

    def on_shards(
        self, function: Callable[[Arrays], Arrays], arrays: Arrays, batch_ranks: Sequence[int]
    ) -> Arrays:
        return call_on_shards(function, arrays, batch_ranks)

    def are_dense(self, arrays: Arrays) -> bool:
        return all(x.layout == torch.strided and not x.is_nested for x in arrays)

    def astype(self, x: Tensor, dtype: str) -> Tensor:
        return x.to(getattr(torch, dtype))

    def round_to_bfloat16(self, x: Tensor) -> Tensor:
        return x.bfloat16().float()

    def to_bytes(self, x: Tensor) -> Tensor:
        return x.contiguous().view(torch.uint8)

    def arange(self, count: int, like: Tensor) -> Tensor:
        return torch.arange(count, dtype=torch.int32, device=like.device)

    def zeros(self, shape: Sequence[int], dtype: str, like: Tensor) -> Tensor:
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=like.device)

    def eye(self, rows: int, cols: int, like: Tensor) -> Tensor:
        return torch.eye(rows, cols, dtype=like.dtype, device=like.device)

    def concatenate(self, arrays: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(arrays), axis)

    def stack(self, arrays: Arrays) -> Tensor:
        return torch.stack(list(arrays))

    def likeness(self, x: Tensor) -> Hashable:
        # A result of an item that needs no gradient must not come to need one.
        return tuple(x.shape), x.dtype, str(x.device), x.requires_grad

    def unstack(self, x: Tensor) -> Arrays:
        return x.unbind()

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def any_nonzero(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.any(axes)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return _at_full_precision(torch.matmul, a, b)

    def solve(self, a: Tensor, b: Tensor) -> Tensor:
        # Unlike torch.linalg.solve, this does not wait for the device to look for failures.
        return _at_full_precision(lambda a, b: torch.linalg.solve_ex(a, b).result, a, b)

    def half_triangle(self, x: Tensor, *, upper: bool) -> Tensor:
        triangle = x.triu() if upper else x.tril()
        triangle.diagonal(0, -2, -1).mul_(0.5)
        return triangle

    def take_along_axis(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        # Not `take_along_dim`, which would fix a compiled program's dynamic sizes.
        sides = list(x.shape)
        sides[axis] = indices.shape[axis]
        return x.gather(axis, indices.long().expand(sides))

    def may_be_differentiated(self, arrays: Arrays) -> bool:
        return observer(arrays) is not None

    def constant(self, x: Tensor) -> Tensor:
        return x.detach()

    def slopes(self, f: Function, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        return slopes(f, x, weights)


class DirectNamespace(TorchNamespace):
    """For plain tensors that nothing observes or differentiates, while products are not rounded.

    Most of `torch.matmul`'s host time goes into the views that it puts around `bmm`.
    """

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0]:
            return a.bmm(b)
        return a.matmul(b)

    def subtract_product(self, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0]:
            return c.baddbmm_(a, b, alpha=-1)
        return c.sub_(a.matmul(b))


NAMESPACE = TorchNamespace(torch)
