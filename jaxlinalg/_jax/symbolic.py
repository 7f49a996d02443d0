"""The symbolic dimensions of `jax.export`. A kernel's handler reads the sizes from its buffers,
so only the size of the workspace has to be known at lowering."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.export import is_symbolic_dim

from jaxlinalg._core.description import Operation, Shape, Signature, Spec

# More right-hand sides than any kernel takes without a workspace, if it ever needs one.
_MANY_VECTORS = 256


def is_symbolic(shape: Shape) -> bool:
    return any(map(is_symbolic_dim, shape))


def require_fixed_items(operation: Operation, arrays: Sequence[Any]) -> None:
    """A solve takes any number of right-hand sides."""
    fixed = arrays[:-1] if operation.solve else arrays
    for operand, x in zip(operation.operands, fixed, strict=False):
        if operand.rank and is_symbolic(x.shape[-operand.rank :]):
            last = "dimension" if operand.rank == 1 else f"{operand.rank} dimensions"
            raise ValueError(
                f"{operation}: needs fixed sizes in the last {last} of {operand.name}, since only "
                f"the batch may be symbolic; got the shape {x.shape}"
            )


def representative(signature: Signature) -> Signature:
    """The call to plan, with fixed dimensions. Its workspace per item serves every batch."""

    def sides(shape: Shape, size: int) -> Shape:
        return tuple(size if is_symbolic_dim(side) else side for side in shape)

    def items(specs: Sequence[Spec]) -> tuple[Spec, ...]:
        return tuple(Spec(sides(shape, _MANY_VECTORS), dtype) for shape, dtype in specs)

    return signature._replace(
        batch=sides(signature.batch, 1),
        operands=items(signature.operands),
        results=items(signature.results),
    )


def for_any_vectors(operation: Operation, signature: Signature, outputs: list[Spec]) -> list[Spec]:
    """With room for symbolic right-hand sides."""
    b = signature.operands[-1]
    if not operation.solve or len(outputs) == len(signature.results) or not is_symbolic(b.shape):
        return outputs
    *results, ((*batch, size), dtype) = outputs
    size += operation.solve.scratch * math.prod(b.shape) * np.dtype(b.dtype).itemsize
    return [*results, Spec((*batch, size), dtype)]
