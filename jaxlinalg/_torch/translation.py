"""How one of PyTorch's operators is put on jaxlinalg's kernels, and what the translations share.

A translation takes `run`, which calls a kernel, and the operator's arguments. It looks at their
layouts but not at their values, and writes to nothing. It raises `Declined` for a call that the
original is to take.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from jaxlinalg._core import broadcast
from jaxlinalg._core.namespace import Named
from jaxlinalg._core.serving import Declined
from jaxlinalg._torch.layout import column_major, reinterpreted

Tensors = Sequence[Tensor]


class Operator(NamedTuple):
    name: str
    translate: Callable[..., Tensors]
    # The overload that takes `out=`, and its names for those. Empty if that calls the plain one.
    out: str = "out"
    outs: tuple[str, ...] = ("out",)
    matrix: int = 0  # the argument that a report describes
    # Looks at the values of the translation's results for that argument, and gives the operator's.
    check: Callable[[Tensors, Tensor, Named], Tensors] | None = None

    def overloads(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield self.name, ()
        if self.out:
            yield f"{self.name}.{self.out}", self.outs


class _Thread(threading.local):
    is_unpatched = False


THREAD = _Thread()


def unpatched(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call it with every operator going to its original. One original may call several others."""
    before, THREAD.is_unpatched = THREAD.is_unpatched, True
    try:
        return function(*arguments, **options)
    finally:
        THREAD.is_unpatched = before


def is_column_major(x: Tensor) -> bool:
    return x.ndim >= 2 and x.stride(-1) != 1 and x.stride(-2) == 1


def to_columns(x: Tensor) -> Tensor:
    """With the original's strides along an axis of one entry too."""
    return reinterpreted([column_major(x)], x.ndim)[0]


def require_matrices(*operands: Tensor) -> None:
    if any(x.ndim < 2 for x in operands):
        raise Declined("needs matrices")


def common_batch(a: Tensor, b: Tensor) -> tuple[int, ...]:
    rank = max(a.ndim, b.ndim)
    batch = broadcast.broadcast_shapes([(1,) * (rank - x.ndim) + x.shape[:-2] for x in (a, b)])
    if batch is None:
        raise Declined("needs batch dimensions that broadcast")
    return batch


def _is_captured(x: Tensor) -> bool:
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def require_success(failures: Tensor) -> None:
    """For an operator that waits for the device, to raise. The original knows whether it would."""
    if _is_captured(failures):
        return
    # To fetch a few is quicker than to reduce them.
    if any(failures.flatten().tolist()) if failures.numel() <= 256 else failures.any():
        raise Declined("a matrix failed")


def require_numbers(sizes: Tensor) -> None:
    """The same in one kernel, where a failure shows as NaN among values that are not negative."""
    if not _is_captured(sizes) and math.isnan(sizes.sum().item()):
        raise Declined("a matrix failed")


def check_info(results: Tensors, a: Tensor, options: Named) -> Tensors:
    """The `check` of an operator whose last result is `info`."""
    if options.get("check_errors"):
        require_success(results[-1])
    return results
