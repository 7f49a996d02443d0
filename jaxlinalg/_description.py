"""The terms in which an operation is described. They know no framework."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Shape = tuple[int, ...]
Options = tuple[Any, ...]  # The caller's values, in the order of Operation.options.


class Spec(NamedTuple):
    """The shape and dtype of an array, or of one item of a batch."""

    shape: Shape
    dtype: str  # as NumPy spells it


class Choice(NamedTuple):
    """An option with a fixed set of values. The kernel gets the value's position."""

    name: str
    values: tuple[str, ...] | tuple[bool, ...]

    @property
    def type(self) -> Any:
        return type(self.values[0])

    def encode(self, value: object) -> float:
        try:
            return float({allowed: i for i, allowed in enumerate(self.values)}[value])
        except (KeyError, TypeError):
            *others, last = map(repr, self.values)
            allowed = f"{', '.join(others)} or {last}"
            raise ValueError(f"{self.name} must be {allowed}; got {value!r}") from None


class Signature(NamedTuple):
    """A checked call. Every array's shape is `batch` followed by its item's shape."""

    batch: Shape
    operands: tuple[Spec, ...]
    results: tuple[Spec, ...]
    options: dict[str, float]

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to compute. No kernel takes such a call."""
        return 0 in self.batch or any(0 in item.shape for item in self.operands)

    def empty_results(self, xp: Any, **placement: Any) -> list[Any]:
        """The results of an empty call, from the array namespace `xp`.

        A product of no reflectors is the identity, and a status is 0. All else has no entries.
        """
        results = []
        for shape, name in self.results:
            dtype = getattr(xp, name)
            result = xp.zeros(self.batch + shape, dtype=dtype, **placement)
            if len(shape) == 2 and 0 not in self.batch + shape:
                result = result + xp.eye(*shape, dtype=dtype, **placement)
            results.append(result)
        return results


def to_floating(dtype: str, default_float: str) -> str:
    """The dtype in which a factorization of `dtype` is computed."""
    if dtype == "bool" or dtype.startswith(("int", "uint")):
        dtype = default_float
    if dtype in ("float16", "bfloat16"):
        return "float32"
    if dtype not in ("float32", "float64", "complex64", "complex128"):
        raise TypeError(
            "needs float32, float64, complex64 or complex128, or else float16, bfloat16, "
            "an integer or bool, which it converts"
        )
    return dtype


@dataclass(frozen=True, eq=False)
class Operand:
    name: str
    rank: int  # of one item: 2 for a batch of matrices
    promote: Callable[[str, str], str] = to_floating


@dataclass(frozen=True, eq=False)
class Operation:
    """Everything that the adapters know about a public function."""

    name: str
    kernel: str  # its name in bindings/kernels.cpp
    operands: tuple[Operand, ...]
    options: tuple[Choice, ...]
    # Gives the results' items from the operands' items and the options. It refuses a call by
    # raising ValueError or TypeError with what it needs; `check` adds who asks, and what it got.
    results: Callable[[Sequence[Spec], Mapping[str, Any]], tuple[Spec, ...]]

    def __str__(self) -> str:
        return f"jaxlinalg.{self.name}"

    def named(self, options: Options) -> dict[str, Any]:
        return {o.name: x for o, x in zip(self.options, options, strict=True)}

    def encode(self, options: Options) -> dict[str, float]:
        """Check the options, and give them as the kernel takes them."""
        try:
            return {o.name: o.encode(x) for o, x in zip(self.options, options, strict=True)}
        except ValueError as error:
            raise ValueError(f"{self}: {error}") from None

    def check(
        self, arrays: Sequence[Spec], options: Options, default_float: str = "float32"
    ) -> Signature:
        """Check a call on whole arrays. The signature has the dtypes to convert them to."""
        encoded = self.encode(options)
        try:
            batch, items = self._split(arrays, default_float)
            results = self.results(items, self.named(options))
        except (TypeError, ValueError) as error:
            got = ", ".join(
                f"{operand.name} of shape {shape} and dtype {dtype}"
                for operand, (shape, dtype) in zip(self.operands, arrays, strict=True)
            )
            raise type(error)(f"{self}: {error}; got {got}") from None
        return Signature(batch, items, results, encoded)

    def _split(self, arrays: Sequence[Spec], default_float: str) -> tuple[Shape, tuple[Spec, ...]]:
        batches, items = [], []
        for operand, (shape, dtype) in zip(self.operands, arrays, strict=True):
            batch_rank = len(shape) - operand.rank
            if batch_rank < 0:
                dimensions = "dimension" if operand.rank == 1 else "dimensions"
                raise ValueError(f"needs at least {operand.rank} {dimensions} in {operand.name}")
            batches.append(shape[:batch_rank])
            items.append(Spec(shape[batch_rank:], operand.promote(dtype, default_float)))
        if any(batch != batches[0] for batch in batches):
            raise ValueError("needs the same batch dimensions in every operand")
        return batches[0], tuple(items)
