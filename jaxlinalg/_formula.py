"""Runs an operation's plain formula, which is written once for all frameworks.

A formula is `formula(toolkit, *operands, **options) -> results`. Every array has exactly one batch
dimension, shared operands too, and an absent operand is None. Results are rounded to their dtypes
afterwards, so a formula may return float32. None may be a view of an operand, unless it is that
operand's update.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from jaxlinalg import _backends
from jaxlinalg._description import Operation, Options, Signature

Array = Any


class Toolkit:
    """What the frameworks spell differently, as NumPy and CuPy spell it. Dtypes go by name."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp  # for all that they spell alike

    def astype(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

    def float32(self, x: Array) -> Array:
        return self.astype(x, "float32")

    def round_to_bfloat16(self, x: Array) -> Array:
        """The float32 `x`, rounded to nearest even. NumPy itself has no such dtype."""
        bits = x.view("uint32")
        rounded = (bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).view("float32")
        return self.xp.where(self.xp.isnan(x), x, rounded)

    def to_bytes(self, x: Array) -> Array:
        """The bytes of each row of `x`, as uint8."""
        return self.xp.ascontiguousarray(x).view("uint8")

    def double_precision(self) -> AbstractContextManager[Any]:
        """A block in which float64 and int64 exist, whatever JAX's switch says."""
        return nullcontext()

    def arange(self, count: int, like: Array) -> Array:
        """int32, on the device of `like`."""
        return self.xp.arange(count, dtype="int32")

    def zeros(self, shape: Sequence[int], dtype: str, like: Array) -> Array:
        return self.xp.zeros(shape, dtype)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.concatenate(arrays, axis)

    def sigmoid(self, x: Array) -> Array:
        return 1 / (1 + self.xp.exp(-x))

    def matmul(self, a: Array, b: Array) -> Array:
        """At full precision, whatever the framework's switches say."""
        return a @ b

    def take_along_axis(self, x: Array, indices: Array, axis: int) -> Array:
        return self.xp.take_along_axis(x, indices, axis)

    def get_rows(self, x: Array, rows: Array) -> Array:
        """`x[b, rows[b, t]]`."""
        return x[self.arange(x.shape[0], x)[:, None], rows]

    def set_rows(self, x: Array, rows: Array, values: Array) -> Array:
        """`x` with `x[b, rows[b, t]] = values[b, t]`, which must be unambiguous. It may be `x`."""
        x[self.arange(x.shape[0], x)[:, None], rows] = values
        return x

    def scan(
        self, step: Callable[..., tuple[Array, Array]], carry: Array, *series: Array
    ) -> tuple[Array, Array]:
        """Repeat `carry, y = step(carry, *entries)` along the first axis, and stack the `y`."""
        outputs = []
        for entries in zip(*series, strict=True):
            carry, y = step(carry, *entries)
            outputs.append(y)
        return carry, self.xp.stack(outputs)

    def write_back(
        self, operation: Operation, operands: Sequence[Array], results: list[Array]
    ) -> list[Array]:
        """Put updates in their operands. That is free where the formula made them in place."""
        for result, operand in operation.updated.items():
            if results[result] is not operands[operand]:
                # From a copy, since the two may overlap. Through a fresh view, since autograd takes
                # an old one for a leaf once its base has been updated.
                operands[operand][...][...] = results[result] * 1
            results[result] = operands[operand]
        return results


def serves(operation: Operation, signature: Signature, device: str) -> bool:
    """Whether this call takes the formula. No kernel takes an operand that has no entries."""
    if operation.formula is None:
        return False
    return signature.is_empty or _backends.runs_formula(operation, device)


def _reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    """`x` itself if it has the shape, so that an update in place is recognised as one."""
    return x if tuple(x.shape) == shape else x.reshape(shape)


def evaluate(
    toolkit: Toolkit,
    operation: Operation,
    signature: Signature,
    operands: Sequence[Array],
    options: Options,
) -> list[Array]:
    assert operation.formula is not None
    batch, updated = signature.batch, operation.updated
    shapes = [batch + item.shape for item in signature.results]
    if all(0 in shape or i in updated for i, shape in enumerate(shapes)) and signature.is_empty:
        return [
            operands[updated[i]] if i in updated else toolkit.zeros(shape, item.dtype, operands[0])
            for i, (shape, item) in enumerate(zip(shapes, signature.results, strict=True))
        ]
    flat = []
    for x, item, rank in zip(operands, signature.operands, signature.batch_ranks, strict=True):
        x = toolkit.astype(x, item.dtype)
        if rank < len(batch):
            x = x.reshape(batch[:rank] + (1,) * (len(batch) - rank) + item.shape)
            x = toolkit.xp.broadcast_to(x, batch + item.shape)
        flat.append(_reshaped(x, (math.prod(batch), *item.shape)))
    found = operation.formula(toolkit, *operation.spread(flat), **operation.named(options))
    results = [
        _reshaped(toolkit.astype(x, item.dtype), shape)
        for x, item, shape in zip(found, signature.results, shapes, strict=True)
    ]
    return toolkit.write_back(operation, operands, results)
