"""Runs a kernel on plain PyTorch tensors, through DLPack. Every microsecond here counts."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True, slots=True)
class Prepared:
    """What is left to do for a call whose shapes, dtypes, device and options were seen before."""

    gpu: int | None
    allocators: list[Callable[[], Tensor]]
    start: Callable[[list[Tensor]], None]
    results: slice  # of the arrays given to `start`
    updated: dict[int, int]  # as Operation.updated. These results have no allocator.
    sizes: list[int]  # of the operands, in bytes


_MAX_PREPARED = 4096
_prepared: dict[tuple[Any, ...], Prepared] = {}
backends.cache_clearers.append(_prepared.clear)


def run(operation: Operation, operands: Sequence[Tensor], options: Options) -> list[Tensor]:
    key: tuple[Any, ...] = (operation, options)
    try:
        for x in operands:
            key += (x.shape, x.dtype, x.device, x.layout)
    except RuntimeError:
        check(operation, operands, options)  # Explains a nested tensor, which has no shape.
        raise
    prepared = _prepared.get(key)
    if prepared is None:
        signature = check(operation, operands, options)
        device = operands[0].device
        if formula.serves(operation, signature, device.type):
            return evaluate(operation, signature, operands, options)
        if signature.is_empty or device.type == "meta":
            return formula.empty_results(NAMESPACE, operation, signature, operands)
        if [dtype_name(x.dtype) for x in operands] != [item.dtype for item in signature.operands]:
            return run(operation, convert(operands, signature), options)
        if len(_prepared) >= _MAX_PREPARED:
            _prepared.clear()
        prepared = _prepared[key] = prepare(operation, signature, device)

    if prepared.gpu is not None and prepared.gpu != current_gpu():
        with torch.cuda.device(prepared.gpu):
            return run(operation, operands, options)
    arrays = []
    for x in operands:
        # DLPack has no place for the conjugate and negative bits, and drops them silently.
        if x.is_conj() or x.is_neg() or not x.is_contiguous():
            x = x.contiguous().resolve_conj().resolve_neg()
        arrays.append(x)
    for allocate in prepared.allocators:
        arrays.append(allocate())
    if prepared.updated:
        return _update(operation, prepared, operands, arrays)
    prepared.start(arrays)
    return arrays[prepared.results]


def _update(
    operation: Operation, prepared: Prepared, operands: Sequence[Tensor], arrays: list[Tensor]
) -> list[Tensor]:
    if not _are_plainly_apart(prepared, operands, arrays):
        check_operands(operation, operands)
    first, written = prepared.results.start, []
    for result, operand in prepared.updated.items():
        arrays.insert(first + result, arrays[operand])
    prepared.start(arrays)
    for result, operand in prepared.updated.items():
        original = operands[operand]
        if arrays[operand] is original:
            written.append(original)
        else:
            arrays[first + result] = original.copy_(arrays[operand])
    increment_versions(written)  # Autograd may have saved them.
    return arrays[prepared.results]


def _are_plainly_apart(
    prepared: Prepared, operands: Sequence[Tensor], compact: Sequence[Tensor]
) -> bool:
    """The usual case of `check_operands`, in far less time: compact caches, and others' bounds."""
    bounds, written = [], prepared.updated.values()
    for i, x in enumerate(operands):
        start = x.data_ptr()
        if x is compact[i]:
            bounds.append((start, start + prepared.sizes[i]))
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


def prepare(operation: Operation, signature: Signature, device: torch.device) -> Prepared:
    gpu = device.index if device.type == "cuda" else None
    with nullcontext() if gpu is None else torch.cuda.device(gpu):  # The route depends on the card.
        launch = backends.plan(operation, signature, device.type)
    backend = backends.load(device.type)
    start = functools.partial(launch.run_exchanged, Tensor.__dlpack_c_exchange_api__)
    if hasattr(backend, "set_thread_limit"):
        start = functools.partial(_start_within_thread_count, backend.set_thread_limit, start)
    updated, outputs = operation.updated, backends.outputs(signature, launch)
    allocators = [
        allocator_of(array, device) for i, array in enumerate(outputs) if i not in updated
    ]
    first = len(signature.operands)
    sizes = [
        math.prod(signature.batch[:rank] + shape) * getattr(torch, dtype).itemsize
        for (shape, dtype), rank in zip(signature.operands, signature.batch_ranks, strict=True)
    ]
    results = slice(first, first + len(signature.results))
    return Prepared(gpu, allocators, start, results, updated, sizes)


def allocator_of(array: Spec, device: torch.device) -> Callable[[], Tensor]:
    """Allocates `array` while `device` is the current one.

    The exchange API can allocate too, but PyTorch takes such a tensor for foreign memory:
    `record_stream` ignores it, and it cannot be resized.
    """
    shape, dtype = array.shape, getattr(torch, array.dtype)
    return functools.partial(allocator(device.type), shape, compact_strides(shape), dtype)


def _start_within_thread_count(
    set_limit: Callable[[int], None], start: Callable[[list[Tensor]], None], arrays: list[Tensor]
) -> None:
    set_limit(torch.get_num_threads())
    try:
        start(arrays)
    finally:
        set_limit(0)
