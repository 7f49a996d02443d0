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
_SHORT_SECONDS = 200e-6  # Below this, a launch from the host may show in the time.
_ROUNDS_IN_XLA = 32


def count_copies(function: Callable[[Any], Any], operands: Any) -> int:
    """Enough to leave the cache behind, and to hide a launch behind calls of `function`."""
    size = sum(x.nbytes for x in tree_leaves(operands))
    wanted = max(_BYTES_IN_TURN / size, _SHORT_SECONDS / time_torch(function, operands, 1))
    return min(_MOST_COPIES, math.ceil(wanted))


def _copies(operands: Any, count: int) -> list[Any]:
    return [operands, *(tree_map(torch.clone, operands) for _ in range(count - 1))]


def time_torch(function: Callable[[Any], Any], operands: Any, count: int) -> float:
    copies = _copies(operands, count)
    for _ in range(2):
        function(operands)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # JAX has threads of its own.
        results = [function(x) for x in copies]
    seconds, _ = time_steadily(Call(graph.replay, lambda _: torch.cuda.synchronize(), list))
    return seconds / len(results)


def time_jax(
    function: Callable[..., Sequence[Any]],
    operands: Sequence[torch.Tensor],
    count: int,
    updated: dict[int, int],
) -> float:
    """`updated` is as in `Operation`. Operands are donated, and passed from call to call."""
    import jax

    def step(copies: list[list[Any]]) -> Any:
        results = [function(*arrays) for arrays in copies]
        for arrays, found in zip(copies, results, strict=True):
            for result, operand in updated.items():
                arrays[operand] = found[result]
        return copies, [[x for i, x in enumerate(found) if i not in updated] for found in results]

    def loop(copies: list[list[Any]]) -> Any:
        """A jitted call takes the host longer than a short step takes the device."""
        shapes = jax.eval_shape(step, copies)[1]
        results = jax.tree.map(lambda x: jax.numpy.empty(x.shape, x.dtype), shapes)
        return jax.lax.fori_loop(
            0,
            _ROUNDS_IN_XLA,
            lambda _, state: step(jax.lax.optimization_barrier(state[0])),
            (copies, results),
        )

    copies = [[jaxlinalg.to_jax(x).copy() for x in operands] for _ in range(count)]

    def seconds_of(program: Callable[..., Any]) -> float:
        jitted = jax.jit(program, donate_argnums=0)

        def launch() -> Any:
            copies[:], results = jitted(copies)
            return copies, results

        return time_steadily(Call(launch, jax.block_until_ready, list))[0]

    seconds = seconds_of(step)
    if seconds < 5 * _SHORT_SECONDS:
        seconds = min(seconds, seconds_of(loop) / _ROUNDS_IN_XLA)
    return seconds / count
