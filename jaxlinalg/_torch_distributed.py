"""DTensors: each rank works on its own part of the batch, and on whole matrices."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from jaxlinalg._torch_eager import compact_strides


def call_on_shards(
    function: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    operands: Sequence[Any],
    batch_rank: int,
) -> Sequence[Tensor]:
    """`function(operands)`, for a function that treats the items of a batch one by one.

    It gets plain tensors, so its derivative needs no sharding rules either.
    """
    distributed = sys.modules.get("torch.distributed.tensor")
    if not distributed or not any(isinstance(x, distributed.DTensor) for x in operands):
        return function(operands)
    first = operands[0]
    if not all(
        isinstance(x, distributed.DTensor) and x.device_mesh == first.device_mesh for x in operands
    ):
        raise TypeError("jaxlinalg: needs every operand to be a DTensor on one mesh, if any is one")
    mesh, batch = first.device_mesh, tuple(first.shape[:batch_rank])
    placements = tuple(
        p if p.is_shard() and p.dim < batch_rank else distributed.Replicate()
        for p in first.placements
    )
    # The backward pass of `redistribute` fails on an operand that gets no gradient.
    moved = [
        x if x.placements == placements else x.redistribute(mesh, placements) for x in operands
    ]
    results = []
    for local in function([x.to_local() for x in moved]):
        shape = batch + tuple(local.shape[batch_rank:])  # The shards may be uneven.
        results.append(
            distributed.DTensor.from_local(
                local, mesh, placements, shape=shape, stride=compact_strides(shape)
            )
        )
    return results
