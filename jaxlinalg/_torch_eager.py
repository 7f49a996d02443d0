"""Runs a kernel on plain PyTorch tensors, through DLPack. Every microsecond here counts."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from jaxlinalg import _backends
from jaxlinalg._description import Operation, Options, Signature, Spec

_EXCHANGE_API = getattr(Tensor, "__dlpack_c_exchange_api__", None)


class _Prepared(NamedTuple):
    allocators: list[Callable[[], Tensor]]
    result_count: int
    start: Callable[[list[Tensor]], None]


def check(operation: Operation, operands: Sequence[Tensor], options: Options) -> Signature:
    if any(x.layout != torch.strided or x.is_nested for x in operands):
        got = " and ".join("nested" if x.is_nested else str(x.layout) for x in operands)
        raise TypeError(f"{operation}: needs dense tensors, of layout torch.strided; got {got}")
    if any(x.device != operands[0].device for x in operands):
        got = " and ".join(str(x.device) for x in operands)
        raise ValueError(f"{operation}: needs its tensors on the same device; got {got}")
    specs = [Spec(tuple(x.shape), _name(x.dtype)) for x in operands]
    return operation.check(specs, options, _name(torch.get_default_dtype()))


def convert(operands: Sequence[Tensor], signature: Signature) -> list[Tensor]:
    return [
        x.to(getattr(torch, item.dtype))
        for x, item in zip(operands, signature.operands, strict=True)
    ]


_prepared: dict[tuple[Any, ...], _Prepared] = {}
_MAX_PREPARED = 4096
_backends.cache_clearers.append(_prepared.clear)


def run(operation: Operation, operands: Sequence[Tensor], options: Options) -> list[Tensor]:
    key: tuple[Any, ...] = (operation, options)
    for x in operands:
        key += (x.shape, x.dtype, x.device, x.layout)
    prepared = _prepared.get(key)
    if prepared is None:
        signature = check(operation, operands, options)
        device = operands[0].device
        if signature.is_empty or device.type == "meta":
            return signature.empty_results(torch, device=device)
        if [_name(x.dtype) for x in operands] != [item.dtype for item in signature.operands]:
            return run(operation, convert(operands, signature), options)
        if len(_prepared) >= _MAX_PREPARED:
            _prepared.clear()
        prepared = _prepared[key] = _prepare(operation, signature, device)

    allocators, result_count, start = prepared
    arrays = []
    for x in operands:
        # DLPack has no place for the conjugate and negative bits, and drops them silently.
        if x.is_conj() or x.is_neg() or not x.is_contiguous():
            x = x.contiguous().resolve_conj().resolve_neg()
        arrays.append(x)
    for allocate in allocators:
        arrays.append(allocate())
    start(arrays)
    return arrays[len(operands) : len(operands) + result_count]


def _prepare(operation: Operation, signature: Signature, device: torch.device) -> _Prepared:
    launch = _backends.plan(operation, signature, device.type)
    # The exchange API can allocate too, but PyTorch takes such a tensor for foreign memory:
    # `record_stream` ignores it, and it cannot be resized.
    allocators: list[Callable[[], Tensor]] = [
        functools.partial(torch.empty, *shape or [()], dtype=getattr(torch, dtype), device=device)
        for shape, dtype in _backends.outputs(signature, launch)
    ]
    if _backends.load(device.type).accepts_exchange_api(_EXCHANGE_API):
        start = functools.partial(launch.run_exchanged, _EXCHANGE_API)
    else:
        start = functools.partial(_start_with_capsules, launch, device)
    return _Prepared(allocators, len(signature.results), start)


def _start_with_capsules(
    launch: _backends.Launch, device: torch.device, arrays: list[Tensor]
) -> None:
    """For a PyTorch that has no exchange API, or none of our version."""
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
    launch.run([to_dlpack(x) for x in arrays], stream)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
