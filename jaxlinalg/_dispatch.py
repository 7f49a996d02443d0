"""Hands a call to the adapter of its arrays' framework, which is imported on first use."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jaxlinalg._description import Operation, Options

Array = TypeVar("Array")
Adapter = Callable[[Operation, Any, Options], Sequence[Any]]

_adapters: dict[type, Adapter] = {}


def call(operation: Operation, operands: tuple[Array, ...], options: Options) -> Sequence[Array]:
    adapter = None
    for x in operands:
        found = _adapters.get(type(x)) or _find_adapter(operation, x)
        if adapter is not None and found is not adapter:
            got = " and ".join(_type_name(x) for x in operands)
            raise TypeError(f"{operation}: needs arrays of the same framework; got {got}")
        adapter = found
    assert adapter is not None
    try:
        return adapter(operation, operands, options)
    except TypeError:
        operation.encode(options)  # Explains an option that an adapter's cache could not hash.
        raise


def _find_adapter(operation: Operation, x: object) -> Adapter:
    # A framework that nobody has imported cannot have made the array.
    torch, jax, numpy = sys.modules.get("torch"), sys.modules.get("jax"), sys.modules.get("numpy")
    adapter: Adapter
    if torch and isinstance(x, torch.Tensor):
        from jaxlinalg._torch_adapter import call as adapter
    elif jax and isinstance(x, jax.Array):
        from jaxlinalg._jax_adapter import call as adapter
    elif numpy and isinstance(x, (numpy.ndarray, numpy.generic)):
        from jaxlinalg._numpy_adapter import call as adapter
    else:
        raise TypeError(
            f"{operation}: needs a JAX array, a PyTorch tensor or a NumPy array; "
            f"got {_type_name(x)}"
        )
    _adapters[type(x)] = adapter
    return adapter


def _type_name(x: object) -> str:
    return f"{type(x).__module__}.{type(x).__qualname__}".removeprefix("builtins.")
