"""Spares a translated call the views that it makes, each of which costs a microsecond.

A translation's steps depend only on its arguments' layouts. If it handed one kernel the arguments'
own memory, and returned the kernel's, then later calls with those layouts can go straight there.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from jaxlinalg._core import backends
from jaxlinalg._core.description import Operation, Options
from jaxlinalg._torch import eager
from jaxlinalg._torch.internals import allocator


class KernelCall(NamedTuple):
    operation: Operation
    operands: Sequence[Tensor]
    options: Options
    results: Sequence[Tensor]


def _place(x: Tensor, candidates: Sequence[Any]) -> int | None:
    """The position of the one tensor that has just the memory of `x`, a compact one."""
    places = [
        i
        for i, y in enumerate(candidates)
        if isinstance(y, Tensor) and (y.data_ptr(), y.nbytes) == (x.data_ptr(), x.nbytes)
    ]
    return places[0] if len(places) == 1 else None


def _is_plain(x: Tensor) -> bool:
    return eager.is_compact(x) or (x.ndim >= 2 and eager.is_compact(x.mT))


def find(
    arguments: Sequence[Any], call: KernelCall, results: Sequence[Tensor]
) -> eager.Perform | None:
    """For a translation that made `results` of `arguments` by that one call. None if it copied."""
    sources: list[Any] = [_place(x, arguments) for x in call.operands]
    returned: list[Any] = [_place(x, results) for x in call.results]
    others = [i for i in range(len(results)) if i not in returned]
    if None in sources + returned or any(results[i].numel() for i in others):
        return None
    tensors = [*call.operands, *(arguments[i] for i in sources), *results]
    if not (all(map(_is_plain, tensors)) and all(x.is_contiguous() for x in call.operands)):
        return None

    device = results[0].device
    signature = eager.check(call.operation, call.operands, call.options)
    launch = eager.plan(call.operation, signature, device)
    allocators: list[Callable[[], Tensor]] = [
        functools.partial(allocator(device.type), tuple(x.shape), x.stride(), x.dtype)
        for x in results
    ]
    arrays = [~i for i in sources] + returned
    for workspace in backends.outputs(signature, launch)[len(returned) :]:
        arrays.append(len(allocators))
        allocators.append(eager.allocator_of(workspace, device))
    return eager.bind(launch, device, allocators, arrays, list(range(len(results))))
