"""Runs a kernel on plain PyTorch tensors, through DLPack. Every microsecond here counts."""

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from jaxlinalg._core import backends, formula
from jaxlinalg._core.description import (
    Operation,
    Options,
    Signature,
    Spec,
    compact_strides,
    dtype_name,
)
from jaxlinalg._torch.internals import allocator, current_gpu, increment_versions
from jaxlinalg._torch.namespace import NAMESPACE
from jaxlinalg._torch.overlap import check_operands

Perform = Callable[[Sequence[Any]], list[Tensor]]  # from a call's arguments to its results

_MAX_PREPARED = 4096
_prepared: dict[tuple[Any, ...], Perform] = {}
backends.cache_clearers.append(_prepared.clear)


@functools.cache
def layouts(on_gpu: bool) -> Callable[[Sequence[Any]], tuple[Any, ...] | None]:
    """A function that makes a key of arguments, or None if DLPack cannot describe one.

    Of a tensor the key has the shape, strides, dtype and device, the conjugate and negative bits,
    and the current GPU. Either module serves all tensors, but to load the CPU's imports SciPy.
    """
    module = backends.load("cuda" if on_gpu and backends.is_built("cuda") else "cpu")
    return module.Layouts(Tensor, Tensor.is_neg, Tensor.is_conj, current_gpu).of  # type: ignore[no-any-return]


def run(operation: Operation, operands: Sequence[Tensor], options: Options) -> list[Tensor]:
    key = operation, options, layouts(operands[0].is_cuda)(operands)
    perform = _prepared.get(key)
    if perform is None:
        signature = check(operation, operands, options)
        device = operands[0].device
        if formula.serves(operation, signature, device.type):
            return evaluate(operation, signature, operands, options)
        if signature.is_empty or device.type == "meta":
            return formula.empty_results(NAMESPACE, operation, signature, operands)
        if [dtype_name(x.dtype) for x in operands] != [item.dtype for item in signature.operands]:
            return run(operation, convert(operands, signature), options)
        perform = _prepare(operation, signature, operands)
        if len(_prepared) >= _MAX_PREPARED:
            _prepared.clear()
        if key[-1] is not None:
            _prepared[key] = perform
    return perform(operands)


def _prepare(operation: Operation, signature: Signature, operands: Sequence[Tensor]) -> Perform:
    """For all operands that have the layouts of these."""
    device, updated = operands[0].device, operation.updated
    launch = plan(operation, signature, device)
    allocators: list[Callable[[], Tensor]] = []
    places = []
    for i, array in enumerate(backends.outputs(signature, launch)):
        places.append(~updated[i] if i in updated else len(allocators))
        if i not in updated:
            allocators.append(allocator_of(array, device))
    arrays = [~i for i in range(len(operands))] + places
    start = bind(launch, device, allocators, arrays, places[: len(signature.results)])
    copied = [i for i, x in enumerate(operands) if not is_compact(x)]
    if updated:
        sizes = [x.nbytes for x in operands]
        return functools.partial(_update, _InPlace(operation, updated, start, copied, sizes))
    return (lambda operands: start(_with_copies(operands, copied))) if copied else start


def plan(operation: Operation, signature: Signature, device: torch.device) -> backends.Launch:
    """The route depends on the card."""
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        return backends.plan(operation, signature, device.type)


def bind(
    launch: backends.Launch,
    device: torch.device,
    allocators: list[Callable[[], Tensor]],
    arrays: list[int],
    results: list[int],
) -> Perform:
    """For calls with the GPU current that is so now.

    Among the launch's `arrays` and the call's `results`, `~i` stands for argument i, and `i` for
    what allocator i makes.
    """
    start: Perform = launch.bind(Tensor.__dlpack_c_exchange_api__, allocators, arrays, results).call
    backend = backends.load(device.type)
    if hasattr(backend, "set_thread_limit"):
        return functools.partial(_start_within_thread_count, backend.set_thread_limit, start)
    if device.type == "cuda" and device.index != current_gpu():
        return functools.partial(_start_on, device, start)
    return start


def is_compact(x: Tensor) -> bool:
    """DLPack has no place for the conjugate and negative bits, and drops them silently."""
    return x.is_contiguous() and not (x.is_conj() or x.is_neg())


def compact(x: Tensor) -> Tensor:
    return x.contiguous().resolve_conj().resolve_neg()


def _with_copies(operands: Sequence[Tensor], copied: list[int]) -> list[Tensor]:
    arrays = list(operands)
    for i in copied:
        arrays[i] = compact(arrays[i])
    return arrays


class _InPlace(NamedTuple):
    operation: Operation
    updated: dict[int, int]  # as the operation's
    start: Perform
    copied: list[int]  # the operands that are not compact
    sizes: list[int]  # of the operands, in bytes


def _update(call: _InPlace, operands: Sequence[Tensor]) -> list[Tensor]:
    operation, updated, start, copied, sizes = call
    if not _are_plainly_apart(operands, updated.values(), copied, sizes):
        check_operands(operation, operands)
    results, written = start(_with_copies(operands, copied)), []
    for result, operand in updated.items():
        if operand in copied:
            results[result] = operands[operand].copy_(results[result])
        else:
            written.append(operands[operand])
    increment_versions(written)  # Autograd may have saved them.
    return results


def _are_plainly_apart(
    operands: Sequence[Tensor], written: Collection[int], copied: list[int], sizes: list[int]
) -> bool:
    """The usual case of `check_operands`, in far less time: compact caches, and others' bounds."""
    bounds = []
    for i, x in enumerate(operands):
        start = x.data_ptr()
        if i not in copied:
            bounds.append((start, start + sizes[i]))
        elif i in written:
            return False
        else:
            strides = x.stride()
            last = sum(map(operator.mul, x.shape, strides)) - sum(strides)
            bounds.append((start, start + (last + 1) * x.itemsize))
    for i in written:
        own = start, end = bounds[i]
        for other in bounds:
            if other[0] < end and start < other[1] and other is not own:
                return False
    return True


def evaluate(
    operation: Operation, signature: Signature, operands: Sequence[Tensor], options: Options
) -> list[Tensor]:
    """The operation's formula, with results laid out as the kernel's are."""
    check_operands(operation, operands)
    device = operands[0].device.type
    with nullcontext() if device == "meta" else torch.autocast(device, enabled=False):
        results = formula.evaluate(NAMESPACE, operation, signature, operands, options)
    updated = operation.updated
    return [x if i in updated else x.contiguous() for i, x in enumerate(results)]


def check(operation: Operation, operands: Sequence[Tensor], options: Options) -> Signature:
    if not NAMESPACE.are_dense(operands):
        got = " and ".join("nested" if x.is_nested else str(x.layout) for x in operands)
        raise TypeError(f"{operation}: needs dense tensors, of layout torch.strided; got {got}")
    if any(x.device != operands[0].device for x in operands):
        got = " and ".join(str(x.device) for x in operands)
        raise ValueError(f"{operation}: needs its tensors on the same device; got {got}")
    specs = [Spec(tuple(x.shape), dtype_name(x.dtype)) for x in operands]
    return operation.check(specs, options, dtype_name(torch.get_default_dtype()))


def convert(operands: Sequence[Tensor], signature: Signature) -> list[Tensor]:
    return [
        x.to(getattr(torch, item.dtype))
        for x, item in zip(operands, signature.operands, strict=True)
    ]


def allocator_of(array: Spec, device: torch.device) -> Callable[[], Tensor]:
    """Allocates `array` while `device` is the current one.

    The exchange API can allocate too, but PyTorch takes such a tensor for foreign memory:
    `record_stream` ignores it, and it cannot be resized.
    """
    shape, dtype = array.shape, getattr(torch, array.dtype)
    return functools.partial(allocator(device.type), shape, compact_strides(shape), dtype)


def _start_on(device: torch.device, start: Perform, arguments: Sequence[Any]) -> list[Tensor]:
    with torch.cuda.device(device):
        return start(arguments)


def _start_within_thread_count(
    set_limit: Callable[[int], None], start: Perform, arguments: Sequence[Any]
) -> list[Tensor]:
    set_limit(torch.get_num_threads())
    try:
        return start(arguments)
    finally:
        set_limit(0)
