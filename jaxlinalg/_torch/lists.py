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
from jaxlinalg._core.description import Operation, Options, Spec, dtype_name
from jaxlinalg._torch import internals
from jaxlinalg._torch.eager import allocator_of, check, convert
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
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        try:
            launch, kinds = _borrow(backends.load(device.type, operation), list(items))
            allocators = [
                _allocators(operation, options, x.shape, x.dtype, count, device)
                for x, count in kinds
            ]
        except (RuntimeError, BufferError, TypeError, ValueError):
            return _call_promoted(operation, items, options)
        stacks = [[allocate() for allocate in own] for own in allocators]
        named = f"jaxlinalg::{operation.symbol}"
        with internals.profiled(named, []) if internals.is_profiling() else nullcontext():
            padding = lists.padding_code(operation)
            size = launch.plan(operation.kernel, operation.encode(options), padding, stacks)
            launch.run(allocator_of(Spec((max(size, 1),), "uint8"), device)())

    results = []
    for of_kinds in zip(*stacks, strict=True):
        parts: list[Tensor] = []
        for stack, (_, count) in zip(of_kinds, kinds, strict=True):
            parts += _unstack(stack) if count > 1 else (stack,)
        results.append(launch.in_order(parts))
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
    return not (torch.is_grad_enabled() and any(map(operator.attrgetter("requires_grad"), items)))


def _borrow(backend: ModuleType, items: list[Tensor]) -> tuple[Any, list[tuple[Tensor, int]]]:
    """The launch, and for each kind one of its items and their number."""
    try:
        launch = backend.ListLaunch(Tensor.__dlpack_c_exchange_api__, items)
        kinds = [(items[first], count) for first, count in launch.kinds()]
        # DLPack has no place for the conjugate and negative bits, and drops them silently.
        may_be_conjugated = any(x.is_complex() for x, _ in kinds)
        if not any(map(Tensor.is_neg, items)) and not (
            may_be_conjugated and any(map(Tensor.is_conj, items))
        ):
            return launch, kinds
    except ValueError:  # Perhaps only a stride is amiss.
        if all(map(Tensor.is_contiguous, items)):
            raise
    return _borrow(backend, [x.contiguous().resolve_conj().resolve_neg() for x in items])


def _unstack(stack: Tensor) -> Sequence[Tensor]:
    """In half the time of `unbind`. The parts do not overlap, so autograd need not tie them."""
    if stack.ndim == 1:
        return stack.unbind()
    count, rows = stack.shape[:2]
    return torch.unsafe_split_with_sizes(stack.flatten(0, 1), [rows] * count)


@functools.lru_cache(maxsize=4096)
def _allocators(
    operation: Operation,
    options: Options,
    shape: torch.Size,
    dtype: torch.dtype,
    count: int,
    device: torch.device,
) -> list[Callable[[], Tensor]]:
    """Of the results for `count` such items. Raises ValueError unless a kernel takes them as is."""
    given = Spec(tuple(shape), dtype_name(dtype))
    signature = operation.check([given], options)
    if signature.is_empty or signature.operands != (given,):
        raise ValueError(given)
    batch = (count,) if count > 1 else ()
    return [
        allocator_of(Spec(batch + item.shape, item.dtype), device) for item in signature.results
    ]
