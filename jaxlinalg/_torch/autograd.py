"""Records a derivative rule with PyTorch's autograd, in the way that a built-in operator does.

That is from the operator's own Autograd kernel, which every transform reaches once for each level
of differentiation: `torch.func`, `torch.compile`, and graphs that were exported or traced.
The public ways fall short. Under `torch.library.register_autograd`, `torch.func.jvp` gives zeros,
and an `autograd.Function` around the operator is lost in an exported graph.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from jaxlinalg._core.backends import runs_gpu_kernels
from jaxlinalg._core.description import Operation, Options
from jaxlinalg._core.namespace import Arrays
from jaxlinalg._torch import internals
from jaxlinalg._torch.eager import run
from jaxlinalg._torch.idle import DirectKernelNamespace, KernelNamespace
from jaxlinalg._torch.namespace import NAMESPACE, DirectNamespace, products_are_rounded
from jaxlinalg._torch.observer import are_plain
from jaxlinalg._torch.vectorized import on_whole_batch

Kernel = Callable[[Operation, Sequence[Tensor], Options], Sequence[Tensor]]

# The only level that there is. A compiled graph enters it without telling torch.autograd.
_DUAL_LEVEL = 0
# For a backward pass that will not be differentiated: by whether it is direct, and has pullbacks.
_FINAL = {
    (False, False): NAMESPACE.final(),
    (False, True): KernelNamespace(torch).final(has_pullbacks=True),
    (True, False): DirectNamespace(torch).final(),
    (True, True): DirectKernelNamespace(torch).final(has_pullbacks=True),
}


def is_differentiated(operands: Sequence[Tensor]) -> bool:
    return any(
        (x.requires_grad and torch.is_grad_enabled())
        or unpack_dual(x, level=_DUAL_LEVEL).tangent is not None
        for x in operands
    )


def below_autograd(kernel: Kernel) -> Kernel:
    """`kernel`, unseen by this level of autograd. For an operator's Autograd kernel to call.

    A Function turns both modes off, but the outer levels of a nested transform still need them.
    """
    reverse, forward = torch.is_grad_enabled(), internals.is_forward_mode_enabled()

    def lowered(operation: Operation, operands: Sequence[Tensor], options: Options) -> Arrays:
        with (
            torch.set_grad_enabled(reverse),
            internals.set_forward_mode_enabled(forward),
            internals.below_autograd(),
        ):
            return kernel(operation, operands, options)

    return lowered


def record(
    kernel: Kernel, operation: Operation, operands: Sequence[Tensor], options: Options
) -> Sequence[Tensor]:
    """The kernel's results, with the operation's rule as their derivative.

    Under a transform, the caller must `allow_single_level_function`.
    """
    if 0 in [x.numel() for x in operands]:
        # The results are constants. A sum of no terms gives them zero derivatives of every order.
        zero = sum(x[None][:0].exp().real.sum() for x in operands)
        constants = kernel(operation, [x.detach() for x in operands], options)
        return [x if x.dtype == torch.int32 else x + zero for x in constants]
    operation, options, kept = operation.differentiated(options)
    results: Sequence[Tensor] = Jaxlinalg.apply(  # type: ignore[attr-defined]
        _Call(kernel, operation, options), *operands
    )
    return results[kept]


class _Call(NamedTuple):
    kernel: Kernel
    operation: Operation
    options: Options

    def push(self, saved: Arrays, tangents: Arrays) -> Arrays:
        _, operation, options = self
        return operation.required_rule().push(NAMESPACE, saved, tangents, operation.named(options))

    def pull(self, only_last: bool, saved: Arrays, cotangents: Arrays) -> Arrays:
        _, operation, options = self
        given = [x for x in (*saved, *cotangents) if x is not None]
        device, plain = given[0].device.type, are_plain(given)
        has_pullbacks = plain and runs_gpu_kernels(device)
        # One call from Python in place of a dozen, whose host time can exceed the kernels'.
        if has_pullbacks and (fused := operation.pullback):
            return run(fused, given[: len(fused.operands)], options[: len(fused.options)])
        if torch.is_grad_enabled() or (
            not plain and (internals.are_transforms_active() or internals.is_in_dual_level())
        ):
            ns = NAMESPACE
        else:
            ns = _FINAL[plain and not products_are_rounded(device), has_pullbacks]
        rule = operation.required_rule()
        return rule.pull(ns, saved, cotangents, operation.named(options), only_last)


def _padded(changes: Arrays, count: int) -> tuple[Any, ...]:
    return *changes, *[None] * (count - len(changes))


class Jaxlinalg(internals.SingleLevelFunction):
    """Results show this class's name in their `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *operands: Tensor) -> tuple[Tensor, ...]:
        kernel, operation, options = call
        results = tuple(kernel(operation, operands, options))
        saved = operation.rule.saves(operands, results) if operation.rule else ()
        if operation.rule and operation.rule.constants:
            ctx.mark_non_differentiable(*(results[i] for i in operation.rule.constants))
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.set_materialize_grads(False)
        ctx.call, ctx.operand_count, ctx.result_count = call, len(operands), len(results)
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        changes: Arrays = ()
        if [g for g in cotangents if g is not None]:
            pull = functools.partial(ctx.call.pull, not any(ctx.needs_input_grad[1:-1]))
            changes = on_whole_batch(pull, ctx.saved_tensors, cotangents)
        return None, *_padded(changes, ctx.operand_count)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        pairs = zip(ctx.call.operation.operands, tangents, strict=True)
        given = [t if operand.differentiated else None for operand, t in pairs]
        with internals.set_forward_mode_enabled(True):
            saved = [unpack_dual(x, level=_DUAL_LEVEL).primal for x in ctx.saved_tensors]
            return _padded(on_whole_batch(ctx.call.push, saved, given), ctx.result_count)
