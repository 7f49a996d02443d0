"""The one array namespace that derivative rules and plain formulas are written against."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

Array = Any
Arrays = Sequence[Array]
Named = Mapping[str, Any]


def for_items(values: Array, x: Array) -> Array:
    """One value for each item of the batch, in a shape that broadcasts with `x`."""
    return values.reshape((*values.shape, *[1] * (x.ndim - values.ndim)))


def adjoint(a: Array) -> Array:
    return a.mT.conj()


def hermitian_part(a: Array) -> Array:
    return (a + adjoint(a)) * 0.5


class Namespace:
    """What the frameworks spell differently, as NumPy and CuPy spell it. Dtypes go by name."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp  # for all that they spell alike
        self.differentiated = True  # whether what is computed with it may be differentiated
        self.has_pullbacks = False  # whether the GPU's kernels for derivatives may be called

    def final(self, *, has_pullbacks: bool = False) -> Self:
        """For results that will not be differentiated."""
        final = copy.copy(self)
        final.differentiated, final.has_pullbacks = False, has_pullbacks
        return final

    def common_dtype(self, arrays: Arrays) -> str:
        return str(self.xp.result_type(*(x.dtype for x in arrays)).name)

    def standard_promotion(self) -> AbstractContextManager[Any]:
        """A block that broadcasts, and mixes real with complex, whatever JAX's switches say."""
        return nullcontext()

    def fused(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """`function(self, *arrays)`, for a module's own function. JAX compiles it as one."""
        return function(self, *arrays)

    def on_shards(
        self, function: Callable[[Arrays], Arrays], arrays: Arrays, batch_ranks: Sequence[int]
    ) -> Arrays:
        """`function(arrays)`, for one that treats a batch's items one by one, on plain arrays."""
        return function(arrays)

    def are_dense(self, arrays: Arrays) -> bool:
        return True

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

    def eye(self, rows: int, cols: int, like: Array) -> Array:
        """One identity matrix, of the dtype and on the device of `like`."""
        return self.xp.eye(rows, cols, dtype=like.dtype)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.concatenate(arrays, axis)

    def stack(self, arrays: Arrays) -> Array:
        """Along a new first axis. A subclass such as `numpy.matrix` could not have one."""
        return self.xp.stack([self.xp.asarray(x) for x in arrays])

    def likeness(self, x: Array) -> Hashable:
        """What arrays must share to be stacked, and to get the results of calls of their own."""
        return tuple(x.shape), x.dtype, str(getattr(x, "device", ""))

    def unstack(self, x: Array) -> Arrays:
        """The items along the first axis. They are arrays, even of no dimensions."""
        return [x[i, ...] for i in range(len(x))]

    def sigmoid(self, x: Array) -> Array:
        return 1 / (1 + self.xp.exp(-x))

    def any_nonzero(self, x: Array, axes: tuple[int, ...]) -> Array:
        """Along one axis or more. NaN is not zero."""
        return (x != 0).any(axes)

    def zero_idle(self, x: Array, changes: Arrays, batch_rank: int) -> Array:
        """`x`, with zeros for the items of the batch whose `changes` are all zero."""
        busy = None
        for change in changes:
            axes = tuple(range(batch_rank, change.ndim))
            nonzero = self.any_nonzero(change, axes) if axes else change != 0
            busy = nonzero if busy is None else busy | nonzero
        return self.xp.where(for_items(busy, x), x, 0)

    def matmul(self, a: Array, b: Array) -> Array:
        """At full precision, whatever the framework's switches say."""
        return a @ b

    def subtract_product(self, c: Array, a: Array, b: Array) -> Array:
        """C − A B, for a C of the product's shape. It may overwrite `c`."""
        return c - self.matmul(a, b)

    def outer(self, x: Array, y: Array, like: Array) -> Array:
        """X Yᴴ, summed over the batch dimensions that are 1 in `like`. Only JAX leaves any."""
        return self.matmul(x, adjoint(y))

    def solve(self, a: Array, b: Array) -> Array:
        """A⁻¹ B for a general A, at full precision."""
        return self.xp.linalg.solve(a, b)

    def half_triangle(self, x: Array, *, upper: bool) -> Array:
        """One triangle of square matrices, with the diagonal halved."""
        triangle = (self.xp.triu if upper else self.xp.tril)(x)
        return triangle * (1 - 0.5 * self.eye(x.shape[-1], x.shape[-1], x))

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
        self, updated: Mapping[int, int], operands: Arrays, results: list[Array]
    ) -> list[Array]:
        """Put updates in their operands. That is free where the formula made them in place."""
        for result, operand in updated.items():
            if results[result] is not operands[operand]:
                # From a copy, since the two may overlap. Through a fresh view, since autograd takes
                # an old one for a leaf once its base has been updated.
                operands[operand][...][...] = results[result] * 1
            results[result] = operands[operand]
        return results

    def may_be_differentiated(self, arrays: Arrays) -> bool:
        return False

    def constant(self, x: Array) -> Array:
        """The same values, with no derivative."""
        return x

    def slopes(self, f: Callable[[Array], Array], x: Array, weights: Array) -> tuple[Array, Array]:
        """f(x) for a real x, and f's Jacobian or its transpose times the weights."""
        raise NotImplementedError("NumPy and CuPy have no derivatives")
