"""Brings a solve's operands to one dtype and one batch, without copying a shared matrix."""

import math
from typing import Any

from jaxlinalg._description import Operation, Options, Spec, dtype_name
from jaxlinalg._dispatch import call
from jaxlinalg._namespace import Array


def conform(operation: Operation, xp: Any, a: Array, b: Array, options: Options) -> list[Array]:
    """Check a call. `b` gets the whole batch, and `a` as many dimensions, which may be 1."""
    dtype = _common_dtype(operation, xp, a, b)
    name = dtype_name(dtype)
    if name in ("float16", "bfloat16"):  # An integer operand must not pass through these.
        dtype = xp.float32
    operation.encode(options)
    try:
        operation.check([Spec(tuple(x.shape[-2:]), name) for x in (a, b)], options)
    except (TypeError, ValueError) as error:
        need = str(error).partition("; got ")[0]
        raise type(error)(f"{need}; got {_described(operation, a, b)}") from None
    rank = max(a.ndim, b.ndim)
    own, other = ((1,) * (rank - x.ndim) + tuple(x.shape[:-2]) for x in (a, b))
    if any(i != j and i != 1 and j != 1 for i, j in zip(own, other, strict=True)):
        raise ValueError(
            f"{operation}: needs batch dimensions that broadcast; got {_described(operation, a, b)}"
        )
    batch = tuple(j if i == 1 else i for i, j in zip(own, other, strict=True))
    a, b = (x.astype(dtype) if hasattr(x, "astype") else x.to(dtype) for x in (a, b))
    return [a.reshape(own + tuple(a.shape[-2:])), xp.broadcast_to(b, batch + tuple(b.shape[-2:]))]


def folded(operation: Operation, xp: Any, a: Array, b: Array, options: Options) -> Array:
    """Solve with all the right-hand sides that share a matrix side by side."""
    rank, n = b.ndim - 2, a.shape[-1]
    shared = tuple(axis for axis in range(rank) if a.shape[axis] != b.shape[axis])
    batch = tuple(b.shape[axis] for axis in range(rank) if axis not in shared)
    left = operation.named(options).get("left", True)
    end = rank + left  # the axis of the vectors
    places = tuple(range(end - len(shared), end))
    vectors = math.prod([b.shape[axis] for axis in (*shared, end)])
    moved = xp.moveaxis(b, shared, places)
    joined = moved.reshape(batch + ((n, vectors) if left else (vectors, n)))
    (x,) = call(operation, (a.reshape((*batch, n, n)), joined), options)
    return xp.moveaxis(x.reshape(moved.shape), places, shared)


def _common_dtype(operation: Operation, xp: Any, a: Array, b: Array) -> Any:
    try:
        # Only JAX's arrays, not their dtypes, know whether their types are weak.
        if xp.__name__ == "jax.numpy":
            return xp.result_type(a, b)
        return xp.promote_types(a.dtype, b.dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"{operation}: needs dtypes that promote to one; got {_described(operation, a, b)}"
        ) from error


def _described(operation: Operation, *arrays: Array) -> str:
    return operation.described([Spec(tuple(x.shape), dtype_name(x.dtype)) for x in arrays])
