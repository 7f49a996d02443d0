"""Defines `torch.ops.jaxlinalg`: each operator's real, fake, autograd and vmap kernels."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from jaxlinalg._core import registry
from jaxlinalg._core.description import Choice, Operation, Options, without
from jaxlinalg._torch import internals
from jaxlinalg._torch.autograd import Kernel, below_autograd, is_differentiated, record
from jaxlinalg._torch.eager import check, evaluate, run
from jaxlinalg._torch.overlap import check_operands

_library = torch.library.Library("jaxlinalg", "FRAGMENT")


def call_described(
    operation: Operation, operands: Sequence[Tensor], options: Options
) -> Sequence[Tensor]:
    """Call the operation's operator, which returns only the results that are not operands."""
    fresh: Any = _operator(operation)(*operation.spread(operands), *options)
    results = [] if fresh is None else [fresh] if isinstance(fresh, Tensor) else list(fresh)
    for result, operand in operation.updated.items():
        results.insert(result, operands[operand])
    return results


def _operator(operation: Operation) -> Any:
    return getattr(torch.ops.jaxlinalg, operation.symbol).default


def _define(operation: Operation) -> None:
    name, operands, options = operation.symbol, operation.operands, operation.options
    count = len(operands)
    # What saved programs may lack has a default, which the dispatcher leaves out.
    defaults: list[Any] = [None for operand in operands if operand.late]
    defaults += [o.values[0] for o in options if isinstance(o, Choice) and o.late]
    required = count + len(options) - len(defaults)

    def split(given: Sequence[Any]) -> tuple[Sequence[Any], Options]:
        arguments = (*given, *defaults[len(given) - required :])
        return arguments[:count], arguments[count:]

    updated = [operand.alias for operand in operands if operand.in_place]
    # torch.compile lets an operator that mutates return neither a list nor its operands. Results
    # that are operands come last, so this many precede them.
    fresh = updated[0] if updated else None

    def returned(results: Sequence[Any]) -> Any:
        if fresh is None:
            return list(results)
        return None if fresh == 0 else results[0] if fresh == 1 else tuple(results[:fresh])

    def on_present(kernel: Kernel) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            arrays, values = split(arguments)
            absent = tuple(i for i, x in enumerate(arrays) if x is None)
            present = [x for x in arrays if x is not None]
            return returned(kernel(without(operation, absent), present, values))

        return call

    def batch(info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[Any, Any]:
        """The mapped axis becomes one more leading dimension of the same call."""
        (arrays, values), moved = split(arguments), []
        only_b = all(axis is None for axis in axes[: count - 1])
        if only_b and operation.solve and operation.solve.folds_mapped:
            return _fold_mapped(operation, arrays, axes[count - 1], values)
        for operand, x, axis in zip(operands, arrays, (*axes, None), strict=False):
            if axis is not None:
                x = x.movedim(axis, 0)
            elif operand.in_place:
                raise ValueError(f"jaxlinalg: {name} updates {operand.name}, so vmap must map it")
            elif x is not None and not (operand.shared and x.ndim == operand.rank):
                x = x.expand(info.batch_size, *x.shape)
            moved.append(x)
        return _operator(operation)(*moved, *values), None if fresh == 0 else 0

    parameters = [
        f"Tensor{f'(a{i}!)' * operand.in_place}{'?' * operand.optional} {operand.name}"
        for i, operand in enumerate(operands)
    ]
    parameters += [f"{o.type.__name__}{'?' * o.optional} {o.name}" for o in options]
    for i, default in enumerate(defaults, required):
        parameters[i] += f"={default!r}"
    returns = "Tensor[]" if fresh is None else f"({', '.join(['Tensor'] * fresh)})"
    schema = f"{name}({', '.join(parameters)}) -> {returns}"
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, on_present(run), "CompositeExplicitAutograd")
    _library.impl(name, on_present(_differentiate), "Autograd")
    torch.library.register_fake(f"jaxlinalg::{name}", on_present(_allocate), lib=_library)
    torch.library.register_vmap(f"jaxlinalg::{name}", batch, lib=_library)


def _fold_mapped(
    operation: Operation, operands: Sequence[Tensor], axis: Any, options: Options
) -> tuple[list[Tensor], list[int | None]]:
    """A solve in which `vmap` maps only `b`: its columns all go side by side."""
    *matrices, b = operands
    b = b.movedim(axis, -2)
    x, *others = call_described(operation, [*matrices, b.flatten(-2)], options)
    return [x.unflatten(-1, b.shape[-2:]), *others], [x.ndim - 1] + [None] * len(others)


def _allocate(operation: Operation, operands: Sequence[Tensor], options: Options) -> list[Tensor]:
    signature = check(operation, operands, options)
    check_operands(operation, operands)
    return [
        operands[0].new_empty(signature.batch + shape, dtype=getattr(torch, dtype))
        for shape, dtype in signature.results
    ]


def _differentiate(
    operation: Operation, operands: Sequence[Tensor], options: Options
) -> Sequence[Tensor]:
    # Looking for tangents makes views. Inductor fails on them beside an operator that mutates.
    hidden = operation.updated and internals.count_dispatch_modes()
    with internals.hidden_from_make_fx() if hidden else nullcontext():
        differentiated = is_differentiated(operands)
    if not differentiated:
        return below_autograd(call_described)(operation, operands, options)
    if operation.formula and not operation.rule:
        return evaluate(operation, check(operation, operands, options), operands, options)
    with internals.allow_single_level_function():
        return record(below_autograd(call_described), operation, operands, options)


registry.subscribe(_define)
