"""What the families share.

In their rules, `da` is a tangent of A, and `ga` a cotangent, paired with it by Re tr(gAᴴ dA). Φ is
`half_triangle`, which splits a Hermitian matrix into X + Xᴴ with X triangular.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, Protocol, TypeVar

from jaxlinalg._core.description import Choice, Operand, Operation, Options, Signature, Spec
from jaxlinalg._core.namespace import Array, Arrays, Namespace


class Shaped(Protocol):
    """An array of any framework, as a type checker tells it from a list."""

    @property
    def shape(self) -> object: ...


T = TypeVar("T", bound=Shaped)
Precision = Literal["full", "fast"]
Items = Sequence[Spec]

A = Operand("a", rank=2)
B = Operand("b", rank=2)
INFO = Spec((), "int32")
PRECISION = Choice("precision", ("full", "fast"))
UPPER = Choice("upper", (False, True))


def square(a: Spec, limit: int) -> Spec:
    rows, cols = a.shape
    if rows != cols:
        raise ValueError("needs square matrices, of shape (..., n, n)")
    if rows > limit:
        raise ValueError(f"needs n of at most {limit}")
    return a


def with_info(plain: Operation) -> Operation:
    return replace(
        plain,
        name=f"{plain.name}_ex",
        results=lambda items, options: (*plain.results(items, options), INFO),
    )


def alone_beyond(**sides: int) -> Callable[[Signature], bool]:
    """A `loses` for a single matrix with a side beyond that for its dtype. Those are an H200's."""

    def loses(call: Signature) -> bool:
        shape, dtype = call.operands[0]
        return math.prod(call.batch) == 1 and min(shape) > sides.get(dtype, math.inf)

    return loses


def leading(x: Array, count: int, axis: int) -> Array:
    """At most `count` rows (-2) or columns (-1). PyTorch cannot vectorize a slice of everything."""
    if count >= x.shape[axis]:
        return x
    return x[..., :count, :] if axis == -2 else x[..., :count]


def first_entry(ns: Namespace, saved: Arrays) -> Array:
    """A rule's witness, where the last result that is saved is NaN throughout on a failure."""
    return saved[-1][..., 0, 0]


def at_full_precision(options: Options) -> Options:
    """Of eigh's options, whose second is the precision. A wrong one stays, to be refused."""
    triangle, precision, *flags = options
    return triangle, "full" if precision == "fast" else precision, *flags
