"""A list of plain matrices on a GPU, in one native call. Every microsecond for an item counts."""

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from jaxlinalg._core import backends, lists
from jaxlinalg._core.description import Operation, Options, Spec
from jaxlinalg._torch import internals
from jaxlinalg._torch.eager import allocator_of, check, compact, convert
from jaxlinalg._torch.namespace import NAMESPACE
from jaxlinalg._torch.observer import PLAIN_TYPES, observer


def call_at_once(
    operation: Operation, items: Sequence[Tensor], options: Options
) -> list[list[Tensor]] | None:
    """As `call_by_groups`, or None for a list that only that can serve or explain."""
    if observer(items[:1]) is not None or not _are_plain(items):
        return None
    device = items[0].device
    if not backends.runs_gpu_kernels(device.type):
        return None
    if device.type == "cuda" and device.index != internals.current_gpu():
        with torch.cuda.device(device):
            return call_at_once(operation, items, options)
    try:
        launch = _borrow(backends.load(device.type, operation), list(items))
        allocators = [_allocators(operation, options, kind, device) for kind in launch.kinds()]
    except (RuntimeError, BufferError, TypeError, ValueError):
        return _call_promoted(operation, items, options)
    joined = [[allocate() for allocate in own] for own in allocators]
    named = f"jaxlinalg::{operation.symbol}"
    with internals.profiled(named, []) if internals.is_profiling() else nullcontext():
        size = launch.plan(*_description(operation, options), joined)
        launch.run(internals.allocator(device.type)((max(size, 1),), (1,), torch.uint8))
    # In half the time of `unbind`. The parts do not overlap, so autograd need not tie them.
    results: list[list[Tensor]] = launch.split(joined, torch.unsafe_split_with_sizes, torch.unbind)
    return results


def _call_promoted(
    operation: Operation, items: Sequence[Tensor], options: Options
) -> list[list[Tensor]] | None:
    """Tries again if an item has a dtype that no kernel takes."""
    groups = lists.checked_groups(NAMESPACE, operation, items, options)
    promoted = list(items)
    for indices in groups:
        signature = check(operation, [items[indices[0]]], options)
        for i in indices:
            (promoted[i],) = convert([items[i]], signature)
    if all(map(operator.is_, promoted, items)):
        return None
    return call_at_once(operation, promoted, options)


def _are_plain(items: Sequence[Tensor]) -> bool:
    """What `observer` asks of each, at a quarter of the cost."""
    if not set(map(type, items)).issubset(PLAIN_TYPES):
        return False
    return not (torch.is_grad_enabled() and internals.any_requires_grad(list(items)))


def _borrow(backend: ModuleType, items: list[Tensor]) -> Any:
    try:
        launch = backend.ListLaunch(Tensor.__dlpack_c_exchange_api__, items)
        # DLPack has no place for the conjugate and negative bits, and drops them silently.
        if not any(map(Tensor.is_neg, items)) and not (
            launch.has_complex() and any(map(Tensor.is_conj, items))
        ):
            return launch
    except ValueError:  # Perhaps only a stride is amiss.
        if all(map(Tensor.is_contiguous, items)):
            raise
    return _borrow(backend, list(map(compact, items)))


@functools.lru_cache(maxsize=256)
def _description(operation: Operation, options: Options) -> tuple[Any, ...]:
    """What `ListLaunch.plan` takes before the results."""
    ranks = [len(item.shape) for item in lists.result_items(operation, options)]
    return operation.kernel, operation.encode(options), lists.padding_code(operation), ranks


@functools.lru_cache(maxsize=4096)
def _allocators(
    operation: Operation, options: Options, kind: tuple[int, int, str, int], device: torch.device
) -> list[Callable[[], Tensor]]:
    """Of a kind's joined results. Raises ValueError unless a kernel takes its items as they are."""
    rows, cols, dtype, count = kind
    given = Spec((rows, cols), dtype)
    signature = operation.check([given], options)
    if signature.is_empty or signature.operands != (given,):
        raise ValueError(given)

    def joined(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (count * shape[0], *shape[1:]) if shape else (count,) if count > 1 else ()

    return [allocator_of(Spec(joined(x.shape), x.dtype), device) for x in signature.results]
