"""A list of arrays in place of an operation's only operand. Items that are alike make one batch."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, get_args

from jaxlinalg._core.broadcast import Call
from jaxlinalg._core.description import Operation, Options, Padding, Spec, dtype_name
from jaxlinalg._core.namespace import Array, Arrays, Namespace


def call_by_groups(
    ns: Namespace, call: Call, operation: Operation, items: Arrays, options: Options
) -> list[list[Array]]:
    """For each of the operation's results, a list with each item's."""
    found: list[Arrays] = [()] * len(items)
    for indices in checked_groups(ns, operation, items, options):
        if len(indices) == 1:
            found[indices[0]] = call(operation, (items[indices[0]],), options)
            continue
        batch = ns.stack([items[i] for i in indices])
        results = [ns.unstack(x) for x in call(operation, (batch,), options)]
        for place, i in enumerate(indices):
            found[i] = [parts[place] for parts in results]
    return [list(parts) for parts in zip(*found, strict=True)]


def checked_groups(
    ns: Namespace, operation: Operation, items: Arrays, options: Options
) -> list[list[int]]:
    """Checks them all, so that nothing runs before an error."""
    groups: dict[Any, list[int]] = {}
    for i, x in enumerate(items):
        if not ns.are_dense((x,)):
            raise TypeError(
                f"{operation}: needs dense tensors; got a sparse or nested one, "
                f"at index {i} of the list"
            )
        groups.setdefault(ns.likeness(x), []).append(i)
    for first, *_ in groups.values():
        x = items[first]
        try:
            operation.check([Spec(tuple(x.shape), dtype_name(x.dtype))], options)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{error}, at index {first} of the list") from None
    return list(groups.values())


def result_items(operation: Operation, options: Options) -> Sequence[Spec]:
    """For one item of one entry. It checks the options too."""
    return operation.check([Spec((1, 1), "float32")], options).results


def padding_code(operation: Operation) -> int:
    return get_args(Padding).index(operation.padding)


def as_result(kind: Callable[..., Any], results: Sequence[Any]) -> Any:
    """A call's results as a named tuple, or for a list as a list of those."""
    if type(results[0]) is not list:
        return kind(*results)
    return list(map(tuple.__new__, itertools.repeat(kind), zip(*results, strict=True)))  # type: ignore[arg-type]
