"""Device time of short calls: several run in one CUDA graph or XLA executable, to hide the launch.

They take turns on copies of the operands, so that large ones come from memory and not the cache.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

import jaxlinalg
from benchmarks.libraries import Call
from benchmarks.timing import time_steadily

_MOST_COPIES = 16
_BYTES_IN_TURN = 2**28  # several times any card's last cache


def copies_of(operands: Any) -> list[Any]:
    size = sum(x.nbytes for x in tree_leaves(operands))
    count = min(_MOST_COPIES, math.ceil(_BYTES_IN_TURN / size))
    return [operands, *(tree_map(torch.clone, operands) for _ in range(count - 1))]


def time_torch(function: Callable[[Any], Any], operands: Any) -> float:
    copies = copies_of(operands)
    for _ in range(2):
        function(operands)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [function(x) for x in copies]
    seconds, _ = time_steadily(Call(graph.replay, lambda _: torch.cuda.synchronize(), list))
    return seconds / len(results)


def time_jax(
    function: Callable[..., Sequence[Any]],
    operands: Sequence[torch.Tensor],
    updated: dict[int, int],
) -> float:
    """`updated` is as in `Operation`. Those operands are donated, and passed from call to call."""
    import jax

    def step(caches: list[dict[int, Any]], copies: list[dict[int, Any]]) -> Any:
        merged = [cache | others for cache, others in zip(caches, copies, strict=True)]
        results = [function(*(given[i] for i in sorted(given))) for given in merged]
        return (
            [{operand: found[i] for i, operand in updated.items()} for found in results],
            [[x for i, x in enumerate(found) if i not in updated] for found in results],
        )

    copies = [dict(enumerate(map(jaxlinalg.to_jax, x))) for x in copies_of(list(operands))]
    caches = [{i: copy.pop(i).copy() for i in updated.values()} for copy in copies]
    jitted = jax.jit(step, donate_argnums=0)

    def launch() -> Any:
        caches[:], results = jitted(caches, copies)
        return caches, results

    seconds, _ = time_steadily(Call(launch, jax.block_until_ready, list))
    return seconds / len(copies)
