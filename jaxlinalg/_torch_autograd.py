"""Records a derivative rule with PyTorch's autograd, in the way that a built-in operator does.

That is from the operator's own Autograd kernel, which every transform reaches once for each level
of differentiation: `torch.func`, `torch.compile`, and graphs that were exported or traced.
The public ways fall short. Under `torch.library.register_autograd`, `torch.func.jvp` gives zeros,
and an `autograd.Function` around the operator is lost in an exported graph.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled, unpack_dual
from torch.autograd.function import _SingleLevelFunction

from jaxlinalg._backends import runs_gpu_kernels
from jaxlinalg._derivatives import CHOLESKY_RULE
from jaxlinalg._namespace import Named, Rule
from jaxlinalg._operations import CHOLESKY_PULLBACK
from jaxlinalg._torch_eager import run
from jaxlinalg._torch_namespace import NAMESPACE
from jaxlinalg._torch_observer import lacks_memory, observer

Kernel = Callable[[Sequence[Tensor]], Sequence[Tensor]]

# The only level that there is. A compiled graph enters it without telling torch.autograd.
_DUAL_LEVEL = 0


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
    reverse, forward = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def lowered(operands: Sequence[Tensor]) -> Sequence[Tensor]:
        with (
            torch.set_grad_enabled(reverse),
            _set_fwd_grad_enabled(forward),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return kernel(operands)

    return lowered


def record(
    rule: Rule, options: Named, kernel: Kernel, operands: Sequence[Tensor]
) -> Sequence[Tensor]:
    """`kernel(operands)`, with `rule` as its derivative."""
    with enable_single_level_autograd_function():
        results: Sequence[Tensor] = Jaxlinalg.apply(  # type: ignore[attr-defined]
            _Call(rule, options, kernel), *operands
        )
    return results


def _has_fused_pullback(operands: Sequence[Any]) -> bool:
    """One call from Python in place of a dozen, whose host time can exceed the kernels'."""
    factor, cotangent = operands
    return (
        observer(operands) is None
        and runs_gpu_kernels(factor.device.type)
        and cotangent.layout == torch.strided
        and not any(is_legacy_batchedtensor(x) or lacks_memory(x) for x in operands)
    )


class _Call(NamedTuple):
    rule: Rule
    options: Named
    kernel: Kernel


class Jaxlinalg(_SingleLevelFunction):
    """Results show this class's name in their `grad_fn`."""

    # Compiled autograd asks every Function for this.
    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @staticmethod
    def forward(ctx: Any, call: _Call, *operands: Tensor) -> tuple[Tensor, ...]:
        results = tuple(call.kernel(operands))
        saved = call.rule.saves(operands, results)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.set_materialize_grads(False)
        ctx.call, ctx.operand_count, ctx.result_count = call, len(operands), len(results)
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        if all(g is None for g in cotangents):
            return (None,) * (1 + ctx.operand_count)
        rule, options, saved = ctx.call.rule, ctx.call.options, ctx.saved_tensors
        if rule is CHOLESKY_RULE and _has_fused_pullback(operands := (saved[0], cotangents[0])):
            return None, *run(CHOLESKY_PULLBACK, operands, (options["upper"],))
        return None, *rule.pull(NAMESPACE, saved, cotangents, options)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        with _set_fwd_grad_enabled(True):
            saved = [unpack_dual(x, level=_DUAL_LEVEL).primal for x in ctx.saved_tensors]
            changes = ctx.call.rule.push(NAMESPACE, saved, tangents, ctx.call.options)
        return *changes, *[None] * (ctx.result_count - len(changes))
