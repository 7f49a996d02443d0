"""The kernels' matrix product, on PyTorch tensors. For its own tests and benchmark."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from jaxlinalg._core import backends
from jaxlinalg._core.description import Choice, Spec, dtype_name

_NAME = "product"
_TRIANGLES = ("full", "lower", "upper", "unit_lower")  # in the order of core/problem.h


@dataclass(frozen=True)
class Factor:
    """Matrices that are `triangle` in their first `triangle_cols` columns, before any adjoint."""

    matrices: Tensor
    adjoint: bool = False
    triangle: str = "full"
    triangle_cols: int = 2**53
    bound: int | None = None  # No entry exceeds two to this power.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.matrices.mT if self.adjoint else self.matrices).shape)

    def encode(self, side: str) -> dict[str, float]:
        return {
            f"{side}_adjoint": self.adjoint,
            f"{side}_triangle": Choice("triangle", _TRIANGLES).encode(self.triangle),
            f"{side}_triangle_cols": self.triangle_cols,
            f"{side}_bounded": self.bound is not None,
            f"{side}_bound": self.bound or 0,
        }


def is_built(device: str) -> bool:
    """Only a development build has the kernel, and only for the GPU and the emulator."""
    one = torch.ones(1, 1, 1, device=device)
    try:
        prepare(Factor(one), Factor(one), one)
    except NotImplementedError:
        return False
    return True


def prepare(
    left: Factor,
    right: Factor,
    result: Tensor,
    *,
    alpha: float = 1.0,
    accumulate: bool = False,
    written: str = "full",
    scratch: Tensor | None = None,
) -> Callable[[], None]:
    """A function that does `result = [result +] alpha left right` in the triangle `written`.

    Tensors are compact, and have one batch dimension. With `scratch`, a multiple of 16 bytes for
    each matrix, a deep sum may be split.
    """
    batch, rows, cols = result.shape
    depth = left.shape[-1]
    if (left.shape, right.shape) != ((batch, rows, depth), (batch, depth, cols)):
        raise ValueError(f"{_NAME}: {left.shape} by {right.shape} is not {(batch, rows, cols)}")
    if 0 in (batch, rows, cols, depth):
        raise ValueError(f"{_NAME}: needs positive sizes; got {left.shape} by {right.shape}")

    options = left.encode("left") | right.encode("right")
    options |= {
        "alpha": alpha,
        "accumulate": accumulate,
        "written": Choice("written", _TRIANGLES[:3]).encode(written),
        "scratch": 0 if scratch is None else scratch.nbytes // (batch * result.itemsize),
    }
    arrays = [left.matrices, right.matrices, result]
    items = [Spec(tuple(x.shape[1:]), dtype_name(result.dtype)) for x in arrays]
    launch: backends.Launch = backends.load(result.device.type, _NAME).Launch(
        _NAME, "product", batch, items[:2], items[2:], options
    )
    if scratch is not None:
        arrays.append(scratch.view(torch.uint8))

    def run() -> None:
        stream = torch.cuda.current_stream(result.device).cuda_stream if result.is_cuda else 0
        launch.run([torch.to_dlpack(x) for x in arrays], stream)

    return run
