"""PyTorch tensors: straight to the kernel if nothing observes the call, else as an operator."""

from collections.abc import Sequence

from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from jaxlinalg._description import Operation, Options
from jaxlinalg._torch_distributed import call_on_shards
from jaxlinalg._torch_eager import check, convert, run
from jaxlinalg._torch_operators import call_operator

PLAIN_TYPES = (Tensor, Parameter)


def call(operation: Operation, operands: Sequence[Tensor], options: Options) -> Sequence[Tensor]:
    if is_observed(operands):
        signature = check(operation, operands, options)
        plain = tuple(o.type(value) for o, value in zip(operation.options, options, strict=True))
        return call_on_shards(
            lambda local: call_operator(operation.name, local, plain),
            convert(operands, signature),
            len(signature.batch),
        )
    return run(operation, operands, options)


def is_observed(operands: Sequence[Tensor]) -> bool:
    """Whether autograd, a transform, a tracer or a tensor subclass has to see the call."""
    if (
        is_dynamo_compiling()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or _is_tracing()
    ):
        return True
    for x in operands:  # A generator would cost more than the tests.
        if type(x) not in PLAIN_TYPES or (x.requires_grad and is_grad_enabled()):
            return True
    return False
