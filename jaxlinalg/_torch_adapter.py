"""PyTorch tensors: straight to the kernel if nothing observes the call, else as an operator."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from jaxlinalg._description import Operation, Options
from jaxlinalg._operations import OPERATIONS
from jaxlinalg._torch_eager import check, convert, run

_PLAIN_TYPES = (Tensor, Parameter)

_library = torch.library.Library("jaxlinalg", "FRAGMENT")


def call(operation: Operation, operands: Sequence[Tensor], options: Options) -> Sequence[Tensor]:
    if is_dynamo_compiling():
        return _call_operator(operation, *_arguments(operation, operands, options))
    observed = (
        _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or _is_tracing()
    )
    for x in operands:
        if type(x) not in _PLAIN_TYPES or (x.requires_grad and is_grad_enabled()):
            observed = True
    if not observed:
        return run(operation, operands, options)
    arguments = _arguments(operation, operands, options)
    if _is_tracing():
        return _call_operator(operation, *arguments)
    return _Differentiated.apply(operation, *arguments)  # type: ignore[no-any-return, no-untyped-call]


def _arguments(operation: Operation, operands: Sequence[Tensor], options: Options) -> list[Any]:
    """The operands and then the options, checked, in the types that the operator takes."""
    signature = check(operation, operands, options)
    plain = [o.type(value) for o, value in zip(operation.options, options, strict=True)]
    return convert(operands, signature) + plain


def _call_operator(operation: Operation, *arguments: Any) -> Sequence[Tensor]:
    return tuple(getattr(torch.ops.jaxlinalg, operation.name)(*arguments))


class _Differentiated(torch.autograd.Function):
    """The operator as autograd and `torch.func` see it.

    `torch.library.register_autograd` will not do: under it, `torch.func.jvp` gives zeros.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(operation: Operation, *arguments: Any) -> Sequence[Tensor]:
        return _call_operator(operation, *arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.operation = inputs[0]

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        raise ctx.operation.not_differentiable()

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Any:
        raise ctx.operation.not_differentiable()


def _allocate(operation: Operation, operands: Sequence[Tensor], options: Options) -> list[Tensor]:
    signature = check(operation, operands, options)
    return [
        operands[0].new_empty(signature.batch + shape, dtype=getattr(torch, dtype))
        for shape, dtype in signature.results
    ]


def _refuse_derivatives(
    operation: Operation, operands: Sequence[Tensor], options: Options
) -> list[Tensor]:
    """A traced graph holds the bare operator, whose derivative would otherwise count as zero."""
    for x in operands:
        if (x.requires_grad and is_grad_enabled()) or forward_ad.unpack_dual(x).tangent is not None:
            raise operation.not_differentiable()
    with torch._C._AutoDispatchBelowAutograd():
        return list(_call_operator(operation, *operands, *options))


def _batch(
    operation: Operation, info: Any, axes: Sequence[int | None], *arguments: Any
) -> tuple[list[Tensor], list[int]]:
    """The mapped axis becomes one more leading dimension of the same call."""
    count = len(operation.operands)
    moved = [
        x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
        for x, axis in zip(arguments[:count], axes[:count], strict=True)
    ]
    results = _call_operator(operation, *moved, *arguments[count:])
    return list(results), [0] * len(results)


def _define_operator(operation: Operation) -> None:
    def on_flat_arguments(rule: Any) -> Any:
        count = len(operation.operands)
        return lambda *arguments: rule(operation, arguments[:count], arguments[count:])

    parameters = [f"Tensor {operand.name}" for operand in operation.operands]
    parameters += [f"{option.type.__name__} {option.name}" for option in operation.options]
    _library.define(f"{operation.name}({', '.join(parameters)}) -> Tensor[]")
    _library.impl(operation.name, on_flat_arguments(run), "CompositeExplicitAutograd")
    _library.impl(operation.name, on_flat_arguments(_refuse_derivatives), "Autograd")
    name = f"jaxlinalg::{operation.name}"
    torch.library.register_fake(name, on_flat_arguments(_allocate), lib=_library)
    torch.library.register_vmap(name, functools.partial(_batch, operation), lib=_library)


for _operation in OPERATIONS.values():
    _define_operator(_operation)
