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


def apply_function(f: Callable[[Array], Array], a: Array, w: Array, v: Array) -> Array:
    """`V f(w) Vᴴ`, as a function of the matrix `a` that has this eigendecomposition."""
    name = framework("jaxlinalg.matrix_function", a)
    apply: Callable[..., Any]
    if name == "torch":
        from jaxlinalg._torch_spectral import apply
    elif name == "jax":
        from jaxlinalg._jax_spectral import apply
    else:
        from jaxlinalg._spectral import apply
    result: Array = apply(f, a, w, v)
    return result


def framework(caller: object, x: object) -> str:
    """The name of the module whose array `x` is. One that nobody has imported cannot be it."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(x, torch.Tensor):
        return "torch"
    if jax and isinstance(x, jax.Array):
        return "jax"
    numpy, cupy = sys.modules.get("numpy"), sys.modules.get("cupy")
    if numpy and isinstance(x, (numpy.ndarray, numpy.generic)):
        return "numpy"
    if cupy and isinstance(x, cupy.ndarray):
        return "cupy"
    raise TypeError(
        f"{caller}: needs a JAX array, a PyTorch tensor, or a NumPy or CuPy array; "
        f"got {_type_name(x)}"
    )


def _find_adapter(operation: Operation, x: object) -> Adapter:
    name = framework(operation, x)
    adapter: Adapter
    if name == "torch":
        from jaxlinalg._torch_adapter import call as adapter
    elif name == "jax":
        from jaxlinalg._jax_adapter import call as adapter
    elif name == "numpy":
        from jaxlinalg._numpy_adapter import call as adapter
    else:
        from jaxlinalg._cupy_adapter import call as adapter
    _adapters[type(x)] = adapter
    return adapter


def _type_name(x: object) -> str:
    return f"{type(x).__module__}.{type(x).__qualname__}".removeprefix("builtins.")
