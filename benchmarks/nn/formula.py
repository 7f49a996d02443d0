"""A case's plain formula in PyTorch, in a form that `torch.compile` takes as one graph."""

from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.nn.case import Case
from jaxlinalg import _dispatch, _formula
from jaxlinalg._description import Operation, Options, Signature
from jaxlinalg._torch_toolkit import _TorchToolkit


class _PlainToolkit(_TorchToolkit):
    """The library's own looks at the TF32 switch, which would break the graph at each product."""

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def bridge_call(case: Case, tensors: dict[str, Any]) -> tuple[Operation, Sequence[Tensor], Options]:
    """What the public function hands to the bridge, which is what the formula takes."""
    with mock.patch.object(_dispatch, "call", wraps=_dispatch.call) as call:
        case.function(**tensors, **case.options)
    return call.call_args.args


def torch_formula(
    operation: Operation, signature: Signature, options: Options
) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    toolkit = _PlainToolkit(torch)
    return lambda operands: _formula.evaluate(toolkit, operation, signature, operands, options)
