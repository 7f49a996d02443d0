"""Keeps zero cotangents zero by one native call, in place of five operators and three passes."""

import functools

from jaxlinalg._core.description import Operand, Operation
from jaxlinalg._core.namespace import Array, Arrays
from jaxlinalg._torch.eager import run
from jaxlinalg._torch.namespace import DirectNamespace, TorchNamespace


@functools.cache
def _zeroing(*ranks: int) -> Operation:
    """Of what a rule has found, and of its cotangents."""
    operands = tuple(Operand("x", rank) for rank in ranks)
    return Operation("zero_idle", "zero_idle", operands, (), lambda items, _: (items[0],))


class KernelNamespace(TorchNamespace):
    """For plain tensors on a device that runs the GPU's kernels."""

    def zero_idle(self, x: Array, changes: Arrays, batch_rank: int) -> Array:
        arrays, batch = (x, *changes), x.shape[:batch_rank]
        if any(0 in a.shape or a.shape[:batch_rank] != batch for a in arrays):
            return super().zero_idle(x, changes, batch_rank)
        return run(_zeroing(*[a.ndim - batch_rank for a in arrays]), arrays, ())[0]


class DirectKernelNamespace(KernelNamespace, DirectNamespace):
    """The same while products are not rounded."""
