"""`patch()` for PyTorch: kernels for its own operators, below autograd and every transform."""

import collections
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from jaxlinalg._core import backends
from jaxlinalg._core.description import Operation, Options, Spec, dtype_name
from jaxlinalg._core.serving import Call, Declined, State, refusal
from jaxlinalg._torch import aten, aten_lu, aten_svd, eager, internals, shortcut
from jaxlinalg._torch.layout import resize_like
from jaxlinalg._torch.translation import THREAD, Operator, Tensors, unpatched


class _Known(NamedTuple):
    """What becomes of a call whose operator, options and layouts were seen before."""

    call: Call
    perform: Callable[[Sequence[Any]], Tensors]


_MAX_KNOWN = 4096
_known: dict[tuple[Any, ...], _Known] = {}
backends.cache_clearers.append(_known.clear)

# A thread that has been dispatched to a kernel may still be waiting for the GIL when that kernel is
# removed. These keep the latest ones alive.
_removed: collections.deque[Any] = collections.deque(maxlen=4096)


def forget() -> None:
    """Nothing to do: compiled programs reach the kernels through the dispatcher."""


def _learn(
    operator: Operator, arguments: Sequence[Any], options: dict[str, Any]
) -> tuple[_Known, Tensors]:
    """Make the call, unless it is declined."""
    a, calls = arguments[operator.matrix], []

    def run(operation: Operation, operands: Tensors, values: Options) -> Tensors:
        if any(x.device != a.device for x in operands):
            raise Declined("its tensors are on several devices")
        arrays = [Spec(tuple(x.shape), dtype_name(x.dtype)) for x in operands]
        if reason := refusal(operation, arrays, values, a.device.type, a.get_device()):
            raise Declined(reason)
        results = eager.run(operation, operands, values)
        calls.append(shortcut.KernelCall(operation, operands, values, results))
        return results

    translate = functools.partial(operator.translate, **options)
    name, sides = operator.name.lstrip("_"), tuple(a.shape[-2:])
    call = Call("torch", name, a.device.type, dtype_name(a.dtype), sides, "")
    known = _Known(call, lambda arguments: translate(eager.run, *arguments))
    try:
        results = translate(run, *arguments)
    except Declined as declined:
        return known._replace(call=call._replace(refusal=declined.args[0])), ()
    found = shortcut.find(arguments, calls[0], results) if len(calls) == 1 else None
    return _Known(call, found or known.perform), results


def _deliver(results: Tensors, outs: Tensors) -> Tensors:
    pairs = list(zip(results, outs, strict=True))
    for result, out in pairs:
        fits = out.shape == result.shape or out.numel() == 0
        if not fits or (out.dtype, out.device) != (result.dtype, result.device):
            raise Declined("out= needs to be cast or resized")
    for result, out in pairs:
        resize_like(out, result)
        out.copy_(result)
    return outs


def _kernel(
    operator: Operator, outs: tuple[str, ...], on_gpu: bool, original: Any
) -> Callable[..., Any]:
    name, check = operator.name, operator.check

    def kernel(keys: Any, *arguments: Any, **given: Any) -> Any:
        if THREAD.is_unpatched:
            return original.call_boxed(keys, *arguments, **given)
        options = {k: x for k, x in given.items() if k not in outs} if outs else given
        described = eager.layouts(on_gpu)(arguments)
        key = name, State.precision, described, *options.items()
        known = _known.get(key)
        if known is None:
            if len(_known) >= _MAX_KNOWN:
                _known.clear()
            known, results = _learn(operator, arguments, options)
            if described is not None:
                _known[key] = known
        elif not known.call.refusal:
            results = known.perform(arguments)
        call = known.call
        if not call.refusal:
            try:
                if check:
                    results = check(results, arguments[operator.matrix], options)
                if outs:
                    results = _deliver(results, [given[out] for out in outs])
            except Declined as declined:
                call = call._replace(refusal=declined.args[0])
        State.counts[call] += 1
        if call.refusal:
            return unpatched(original.call_boxed, keys, *arguments, **given)
        return results[0] if len(results) == 1 else tuple(results)

    internals.hide_from_compiler(kernel)
    return kernel


@contextmanager
def installed() -> Iterator[None]:
    devices = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)
    with internals.scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for operator in aten.OPERATORS + aten_lu.OPERATORS + aten_svd.OPERATORS:
                for overload, outs in operator.overloads():
                    for device in devices:
                        name = f"aten::{overload}"
                        original = torch.library.get_kernel(name, device)
                        kernel = _kernel(operator, outs, device == "CUDA", original)
                        library.impl(overload, kernel, device, with_keyset=True)
                        _removed.append(torch.library.get_kernel(name, device))
        yield
