"""The terms in which an operation is described. They know no framework."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from jaxlinalg._core.namespace import Array, Named, Namespace
from jaxlinalg._core.rule import Rule

Shape = tuple[int, ...]
Options = tuple[Any, ...]  # The caller's values, in the order of Operation.options.
# In the order of core/list.h, which explains them.
Padding = Literal[None, "identity", "zeros", "zero eigenvalues", "zero singular values"]


class Spec(NamedTuple):
    """The shape and dtype of an array, or of one item of a batch."""

    shape: Shape
    dtype: str  # as NumPy spells it


def dtype_name(dtype: Any) -> str:
    """Any framework's dtype or scalar type, as NumPy spells it."""
    if isinstance(dtype, type):
        return dtype.__name__
    name = str(dtype)  # In the other byte order, NumPy prints a code.
    return getattr(dtype, "name", name) if name[:1] in "<>" else name.removeprefix("torch.")


def real_dtype(dtype: str) -> str:
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def compact_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Choice(NamedTuple):
    """An option with a fixed set of values. The kernel gets the value's position."""

    name: str
    values: tuple[str | None, ...] | tuple[bool, ...]
    # Whether saved programs may lack it, and then mean the first value. Such options come last.
    late: bool = False

    @property
    def type(self) -> Any:
        return type(self.values[-1])

    @property
    def optional(self) -> bool:
        return self.values[0] is None

    def encode(self, value: Any) -> float:
        try:
            return float({allowed: i for i, allowed in enumerate(self.values)}[value])
        except (KeyError, TypeError):
            *others, last = map(repr, self.values)
            allowed = f"{', '.join(others)} or {last}"
            raise ValueError(f"{self.name} must be {allowed}; got {value!r}") from None


class Number(NamedTuple):
    """A finite real or integer option. The kernel gets None, where that is allowed, as NaN."""

    name: str
    type: Any  # float or int
    least: float = -math.inf
    optional: bool = False

    def encode(self, value: Any) -> float:
        if value is None and self.optional:
            return math.nan
        kind, noun, largest = (
            (numbers.Integral, "an integer", 2**53)
            if self.type is int
            else (numbers.Real, "a finite real number", 1.7e308)
        )
        is_number = isinstance(value, (self.type, kind))
        if is_number and not isinstance(value, (int, float)):
            value = float(value)  # A NumPy float32 would overflow in the comparison.
        if is_number and max(self.least, -largest) <= value <= largest:
            return float(value)
        bound = f" of at least {self.least}" if self.least > -math.inf else ""
        alternative = " or None" if self.optional else ""
        raise ValueError(f"{self.name} must be {noun}{bound}{alternative}; got {value!r}")


class Signature(NamedTuple):
    """A checked call. Every result's shape is `batch` followed by its item's shape."""

    batch: Shape
    operands: tuple[Spec, ...]
    results: tuple[Spec, ...]
    options: dict[str, float]
    batch_ranks: tuple[int, ...]  # how many of the batch's dimensions each operand has

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to compute. No kernel takes such a call."""
        return 0 in self.batch or any(0 in item.shape for item in self.operands)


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


def to_index(dtype: str, default_float: str) -> str:
    """The dtype in which kernels take pivots."""
    if not dtype.startswith(("int", "uint")):
        raise TypeError("needs pivots of an integer dtype")
    return "int32"


@dataclass(frozen=True, eq=False)
class Operand:
    name: str
    rank: int  # of one item: 2 for a batch of matrices
    promote: Callable[[str, str], str] = to_floating
    optional: bool = False  # whether the caller may pass None
    late: bool = False  # as for a Choice. It is then optional, and the last argument.
    differentiated: bool = True  # whether the rule takes its tangent, and gives its cotangent
    # Its shape in a typical call, from the first operand's. For `route` and the self-check.
    typical: Callable[[Shape], Shape] = lambda shape: shape
    # Whether it may have only the first of the batch's dimensions, or none. Each of its items then
    # serves several of the call's. The first operand always has them all.
    shared: bool = False
    # The result, of the same shape and dtype, that XLA is to put in this operand's memory.
    alias: int | None = None
    alias_from: int = 0  # the least number of entries in an item for which it does
    # Whether that result is the operand itself, updated, in every framework. Such results come
    # last, in the operands' order.
    in_place: bool = False


class Solve(NamedTuple):
    """The last operand holds right-hand sides, and the first result their solutions.

    Batches broadcast, and dtypes are promoted. Any other result is one for each matrix.
    """

    vector_axis: Callable[[Named], int]  # along which the vectors lie side by side: -1 or -2
    # The options that solve with the adjoint matrix, if there are any.
    adjoint: Callable[[Named], Named] | None = None
    # For one that factors its matrix: its results, and maybe more, by a factorization and then a
    # solve with the factors. All but the first have only the matrix's batch.
    in_steps: Callable[[Namespace, Sequence[Array], Options], Sequence[Array]] | None = None
    # Whether PyTorch's `vmap` puts right-hand sides side by side, rather than repeat their matrix.
    folds_mapped: bool = False
    by_transpose: bool = False  # whether it is transposed by a call with the transposed matrix
    scratch: int = 1  # The most workspace that more right-hand sides add, over their own size.


@dataclass(frozen=True, eq=False)
class Operation:
    """Everything that the adapters know about a public function."""

    name: str
    kernel: str  # its name in bindings/. Empty for an operation that is only a formula.
    operands: tuple[Operand, ...]
    options: tuple[Choice | Number, ...]
    # Gives the results' items from the operands' items and the options. It refuses a call by
    # raising ValueError or TypeError with what it needs; `check` adds who asks, and what it got.
    # An absent operand's item is None.
    results: Callable[[Sequence[Any], Mapping[str, Any]], tuple[Spec, ...]]
    # The same mathematics in plain array operations: see formula.py. An operation that has one
    # needs neither a CPU kernel nor a derivative rule.
    formula: Callable[..., Sequence[Any]] | None = None
    rule: Rule | None = None
    # For options that leave out a factor which the rule needs: the call to differentiate instead,
    # and the part of its results to keep.
    fuller: Callable[[Options], tuple["Operation", Options, slice] | None] | None = None
    # The options to take in place of the given ones, where the rule is not right for all.
    rule_options: Callable[[Options], Options] = tuple
    # The rule's adjoint as one GPU kernel. It takes what is saved, the cotangents that the rule
    # reads, and the first of the options.
    pullback: "Operation | None" = None
    solve: Solve | None = None
    # For a call with an empty operand whose results are not zeros: makes them from the operands,
    # and from such zeros.
    empty: Callable[[Namespace, Sequence[Array], list[Array]], list[Array]] | None = None
    # Whether the vendor's GPU solver is faster for this call, so that `patch()` leaves it alone.
    loses: Callable[[Signature], bool] | None = None
    # How a square matrix grows, to share a launch with larger ones of a list.
    padding: Padding = None
    # Adapters never see None: `without` drops absent operands, and notes their positions here.
    absent: tuple[int, ...] = ()
    # For a variant that users cannot call: the function that its errors name.
    variant_of: str | None = None

    def __str__(self) -> str:
        return f"jaxlinalg.{self.variant_of or self.name}"

    @property
    def symbol(self) -> str:
        """The name of its PyTorch operator, and of its JAX primitive."""
        return self.kernel if self.formula and self.kernel else self.name

    @property
    def takes_lists(self) -> bool:
        return len(self.operands) == 1 and self.formula is None

    @property
    def updated(self) -> dict[int, int]:
        """For each result that is an operand updated in place, that operand's position."""
        pairs = [(o.alias, i) for i, o in enumerate(self.operands) if o.in_place]
        return {result: i for result, i in pairs if result is not None}

    def differentiated(self, options: Options) -> tuple["Operation", Options, slice]:
        """The call whose rule gives this one's derivative, and the part of its results to keep."""
        found = self.fuller and self.fuller(options)
        operation, options, kept = found or (self, options, slice(None))
        return operation, operation.rule_options(options), kept

    def required_rule(self) -> Rule:
        if self.rule is None:
            raise NotImplementedError(
                f"{self} has no derivative rule, so it cannot be differentiated. To treat its "
                "input as a constant, use jax.lax.stop_gradient or Tensor.detach."
            )
        return self.rule

    def spread(self, values: Sequence[Any], filler: Any = None) -> list[Any]:
        """A value for each operand, from those for the operands that are present."""
        spread = list(values)
        for position in self.absent:
            spread.insert(position, filler)
        return spread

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
            batches, items = self._split(arrays, default_float)
            results = self.results(self.spread(items), self.named(options))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self}: {error}; got {self.described(arrays)}") from None
        return Signature(batches[0], items, results, encoded, tuple(map(len, batches)))

    def described(self, arrays: Sequence[Spec]) -> str:
        """The operands, as an error message names them."""
        return ", ".join(
            f"{operand.name} of shape {shape} and dtype {dtype}"
            for operand, (shape, dtype) in zip(self.operands, arrays, strict=True)
        )

    def _split(
        self, arrays: Sequence[Spec], default_float: str
    ) -> tuple[list[Shape], tuple[Spec, ...]]:
        batches, items = [], []
        for operand, (shape, dtype) in zip(self.operands, arrays, strict=True):
            batch_rank = len(shape) - operand.rank
            if batch_rank < 0:
                dimensions = "dimension" if operand.rank == 1 else "dimensions"
                raise ValueError(f"needs at least {operand.rank} {dimensions} in {operand.name}")
            batches.append(shape[:batch_rank])
            items.append(Spec(shape[batch_rank:], operand.promote(dtype, default_float)))
        for operand, batch in zip(self.operands, batches, strict=True):
            if operand.shared and batch != batches[0][: len(batch)]:
                raise ValueError(
                    f"needs the batch dimensions {batches[0]} in {operand.name}, "
                    "or only the first of them, or none"
                )
            if not operand.shared and batch != batches[0]:
                raise ValueError("needs the same batch dimensions in every operand")
        return batches, tuple(items)


@functools.cache
def without(operation: Operation, absent: tuple[int, ...]) -> Operation:
    """The operation on all operands but those at the ascending positions `absent`."""
    present = tuple(o for i, o in enumerate(operation.operands) if i not in absent)
    return replace(operation, operands=present, absent=absent) if absent else operation


@functools.cache
def with_flags(operation: Operation, *names: str) -> Operation:
    """The operation with more options, which its kernel takes to be off when they are absent."""
    flags = (Choice(name, (False, True)) for name in names)
    return replace(operation, options=(*operation.options, *flags))
