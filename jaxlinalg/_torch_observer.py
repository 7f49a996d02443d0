"""Finds out whether a call on PyTorch tensors may go straight to its kernel."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

PLAIN_TYPES = (Tensor, Parameter)


def lacks_memory(x: Tensor) -> bool:
    """Whether it is one of autograd's zero tensors, or a wrapper left by a torch.func transform."""
    return is_functorch_wrapped_tensor(x) or x._is_zerotensor()


def observer(operands: Sequence[Tensor]) -> Literal["dispatcher", "autograd"] | None:
    """Who has to see the call. Transforms, tracers and tensor subclasses need the dispatcher."""
    if (
        is_dynamo_compiling()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or _is_tracing()
    ):
        return "dispatcher"
    found: Literal["autograd"] | None = None
    for x in operands:
        if type(x) not in PLAIN_TYPES:
            return "dispatcher"
        if x.requires_grad and is_grad_enabled():
            found = "autograd"
    return found
