"""PyTorch's functions, as the plain formulas take them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from jaxlinalg._formula import Toolkit
from jaxlinalg._torch_namespace import NAMESPACE


class _TorchToolkit(Toolkit):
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

    def concatenate(self, arrays: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(arrays), axis)

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        product: Tensor = NAMESPACE.matmul(a, b)
        return product

    def take_along_axis(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return torch.take_along_dim(x, indices.long(), axis)


TOOLKIT = _TorchToolkit(torch)
