"""Defines `torch.ops.jaxlinalg`: each operator's real, fake, autograd and vmap kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from jaxlinalg import _derivatives, _spectral
from jaxlinalg._description import Operation, Options
from jaxlinalg._operations import OPERATIONS
from jaxlinalg._torch_autograd import Kernel, below_autograd, is_differentiated, record
from jaxlinalg._torch_eager import check, run
from jaxlinalg._torch_namespace import NAMESPACE

Implementation = Callable[[Sequence[Tensor], Options], Sequence[Tensor]]

_library = torch.library.Library("jaxlinalg", "FRAGMENT")


def call_operator(name: str, operands: Sequence[Tensor], options: Options) -> Sequence[Tensor]:
    results: Sequence[Tensor] = getattr(torch.ops.jaxlinalg, name).default(*operands, *options)
    return results


def _define(
    name: str,
    operands: Sequence[str],
    options: Sequence[str],
    *,
    real: Implementation,
    fake: Implementation,
    autograd: Implementation,
) -> None:
    count = len(operands)

    def flat(kernel: Implementation) -> Callable[..., list[Tensor]]:
        return lambda *arguments: list(kernel(arguments[:count], arguments[count:]))

    def batch(info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[Any, list[int]]:
        """The mapped axis becomes one more leading dimension of the same call."""
        moved = [
            x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in zip(arguments[:count], axes[:count], strict=True)
        ]
        results = call_operator(name, moved, arguments[count:])
        return results, [0] * len(results)

    parameters = ", ".join([*(f"Tensor {operand}" for operand in operands), *options])
    _library.define(f"{name}({parameters}) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, flat(real), "CompositeExplicitAutograd")
    _library.impl(name, flat(autograd), "Autograd")
    torch.library.register_fake(f"jaxlinalg::{name}", flat(fake), lib=_library)
    torch.library.register_vmap(f"jaxlinalg::{name}", batch, lib=_library)


def _allocate(operation: Operation, operands: Sequence[Tensor], options: Options) -> list[Tensor]:
    signature = check(operation, operands, options)
    return [
        operands[0].new_empty(signature.batch + shape, dtype=getattr(torch, dtype))
        for shape, dtype in signature.results
    ]


def run_recorded(
    kernel_of: Callable[[Operation, Options], Kernel],
    operation: Operation,
    operands: Sequence[Tensor],
    options: Options,
) -> Sequence[Tensor]:
    """Run the operation's kernel, and record its derivative."""
    kept = slice(None)
    if fuller := _derivatives.fuller_call(operation, options):
        operation, options, kept = fuller
    rule, kernel = _derivatives.rule(operation), kernel_of(operation, options)
    return record(rule, operation.named(options), kernel, operands)[kept]


def _redispatch(operation: Operation, options: Options) -> Kernel:
    return below_autograd(functools.partial(call_operator, operation.name, options=options))


def _differentiate(
    operation: Operation, operands: Sequence[Tensor], options: Options
) -> Sequence[Tensor]:
    if is_differentiated(operands):
        return run_recorded(_redispatch, operation, operands, options)
    return _redispatch(operation, options)(operands)


def _assemble(operands: Sequence[Tensor], options: Options) -> list[Tensor]:
    _, v, _, values, _ = operands
    return [_spectral.assemble(NAMESPACE.matmul, v, values).contiguous()]


def _differentiate_assembly(operands: Sequence[Tensor], options: Options) -> Sequence[Tensor]:
    kernel = functools.partial(call_operator, "assemble", options=options)
    return record(_spectral.RULE, {}, below_autograd(kernel), operands)


for _operation in OPERATIONS.values():
    _define(
        _operation.name,
        [operand.name for operand in _operation.operands],
        [f"{option.type.__name__} {option.name}" for option in _operation.options],
        real=functools.partial(run, _operation),
        fake=functools.partial(_allocate, _operation),
        autograd=functools.partial(_differentiate, _operation),
    )

_define(
    "assemble",
    ["a", "v", "w", "values", "slopes"],
    [],
    real=_assemble,
    fake=lambda operands, _: [operands[1].new_empty(operands[1].shape)],
    autograd=_differentiate_assembly,
)
