"""PyTorch tensors: straight to the kernel if nothing observes the call, else as an operator."""

from collections.abc import Sequence

import torch
from torch import Tensor

from jaxlinalg._core import broadcast
from jaxlinalg._core.description import Operation, Options, to_index
from jaxlinalg._torch import internals
from jaxlinalg._torch.autograd import record
from jaxlinalg._torch.distributed import call_on_shards
from jaxlinalg._torch.eager import check, convert, evaluate, run
from jaxlinalg._torch.lists import call_at_once as call_at_once
from jaxlinalg._torch.namespace import NAMESPACE
from jaxlinalg._torch.observer import is_wrapper, lacks_memory, observer
from jaxlinalg._torch.operators import call_described

_COMPUTED_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def call(
    operation: Operation, operands: Sequence[Tensor], options: Options, profiled: bool = False
) -> Sequence[Tensor]:
    seen_by = observer(operands)
    if seen_by != "dispatcher" and internals.is_profiling() and not profiled:
        # Named as the operator is. To call that would time a path that the program does not take.
        with internals.profiled(f"jaxlinalg::{operation.symbol}", [*operands]):
            return call(operation, operands, options, profiled=True)
    if seen_by is None:
        try:
            return run(operation, operands, options)
        except (RuntimeError, ValueError):
            if not any(map(lacks_memory, operands)):
                raise
    if seen_by == "autograd" and operation.formula and not operation.rule:
        return evaluate(operation, check(operation, operands, options), operands, options)
    if seen_by == "autograd" and _are_ready(operation, operands):
        try:
            return record(run, operation, operands, options)
        except (TypeError, ValueError):
            check(operation, operands, options)  # Names the caller's function, not a fuller one.
            raise
    signature = check(operation, operands, options)
    plain = tuple(
        None if value is None else o.type(value)
        for o, value in zip(operation.options, options, strict=True)
    )
    return call_on_shards(
        lambda local: call_described(operation, local, plain),
        convert(operands, signature),
        signature.batch_ranks,
        operation.updated,
    )


def _are_ready(operation: Operation, operands: Sequence[Tensor]) -> bool:
    """Whether none needs a conversion that autograd must see, or the dispatcher to open it."""
    for operand, x in zip(operation.operands, operands, strict=True):
        if is_wrapper(x) or (x.dtype not in _COMPUTED_DTYPES and operand.promote is not to_index):
            return False
    return True


def solve(operation: Operation, operands: Sequence[Tensor], options: Options) -> Sequence[Tensor]:
    return broadcast.solve(NAMESPACE, call, operation, operands, options)
