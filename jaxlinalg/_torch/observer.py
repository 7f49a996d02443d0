"""Finds out whether a call on PyTorch tensors may go straight to its kernel."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, is_grad_enabled, strided
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from jaxlinalg._torch.internals import (
    are_function_modes_active,
    are_transforms_active,
    count_dispatch_modes,
    is_functional,
    is_in_dual_level,
    is_traced_above_autograd,
    is_transformed,
    is_zero,
    only_sets_the_device,
)

PLAIN_TYPES = (Tensor, Parameter)


def lacks_memory(x: Tensor) -> bool:
    """Whether it is one of autograd's zero tensors, or a wrapper that only the dispatcher opens."""
    return is_wrapper(x) or is_zero(x)


def is_wrapper(x: Tensor) -> bool:
    """Such as a tensor that has outlived its transform."""
    return is_transformed(x) or is_functional(x)


def observer(operands: Sequence[Tensor]) -> Literal["dispatcher", "autograd"] | None:
    """Who has to see the call. Transforms, tracers, modes and subclasses need the dispatcher."""
    if (
        is_dynamo_compiling()
        or are_transforms_active()
        or is_in_dual_level()
        or count_dispatch_modes()
        or is_traced_above_autograd()
        # The default device is a function mode too, but looks only at constructors.
        or (are_function_modes_active() and not only_sets_the_device())
    ):
        return "dispatcher"
    found: Literal["autograd"] | None = None
    for x in operands:
        if type(x) not in PLAIN_TYPES:
            return "dispatcher"
        if x.requires_grad and is_grad_enabled():
            found = "autograd"
    return found


def are_plain(operands: Sequence[Tensor]) -> bool:
    """Whether a kernel that is no operator may take them."""
    return observer(operands) is None and not any(
        x.layout != strided or lacks_memory(x) for x in operands
    )
