"""The vmap behind `is_grads_batched` and vectorized Jacobians, which knows only PyTorch's own
operators. Its dimensions become leading ones of the batch, so no rule or kernel meets it."""

from collections.abc import Callable, Sequence
from typing import Any

from jaxlinalg._torch.internals import is_vectorized, unvectorize, vectorize

Tensors = Sequence[Any]  # None stands for zero.


def on_whole_batch(
    linear: Callable[[Tensors, Tensors], Tensors], saved: Tensors, changes: Tensors, level: int = 1
) -> Tensors:
    """`linear(saved, changes)`, for changes that such vmaps map from `level` on."""
    if not any(map(is_vectorized, [x for x in changes if x is not None])):
        return linear(saved, changes)
    changes = [None if x is None else unvectorize(x, level) for x in changes]
    sizes = {x.shape[0] for x in changes if x is not None} - {1}
    size = sizes.pop() if sizes else 1
    found = on_whole_batch(
        linear,
        [x.expand(size, *x.shape) for x in saved],
        [None if x is None else x.expand(size, *x.shape[1:]) for x in changes],
        level + 1,
    )
    return [None if x is None else x[0] if size == 1 else vectorize(x, level) for x in found]
