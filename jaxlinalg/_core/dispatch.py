"""Hands a call to the adapter of its arrays' framework, which is imported on first use.

`torch.compile` traces this module. It must not meet `sys.modules`, which changes while it is being
copied, nor a cache, on whose contents it would guard. Those stay inside `untraced` functions.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, TypeVar

from jaxlinalg._core.description import Operation, Options
from jaxlinalg._core.lists import call_by_groups, result_items
from jaxlinalg._core.namespace import Namespace

Array = TypeVar("Array")
Function = TypeVar("Function", bound=Callable[..., Any])


class Adapter(NamedTuple):
    """An adapter's module has these, the second as `NAMESPACE`."""

    name: str  # of the framework
    ns: Namespace
    call: Callable[[Operation, Any, Options], Sequence[Any]]
    solve: Callable[[Operation, Any, Options], Sequence[Any]]  # `call`, with broadcasting
    # A whole list in one native call, if it can. Optional in the module.
    call_at_once: Callable[[Operation, Any, Options], Sequence[Any] | None] | None


_MODULES = {
    "torch": "jaxlinalg._torch.adapter",
    "jax": "jaxlinalg._jax.adapter",
    "numpy": "jaxlinalg._interop.numpy",
    "cupy": "jaxlinalg._interop.cupy",
}
_adapters = SimpleNamespace()  # by framework
_served: dict[type, str] = {}  # the framework of each type whose adapter is loaded


def untraced(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without its import of PyTorch's compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def call(operation: Operation, operands: Sequence[Array], options: Options) -> Sequence[Array]:
    """The results. For a list of arrays, each result is a list too."""
    kind = type(operands[0])
    name = _load_adapter(kind)
    if name is None:
        return _call_on_list(operation, operands[0], options)
    for x in operands:
        if type(x) is not kind and adapter(operation, x).name != name:
            got = " and ".join(_type_name(x) for x in operands)
            raise TypeError(f"{operation}: needs arrays of the same framework; got {got}")
    found = getattr(_adapters, name)
    try:
        results: Sequence[Array] = (found.solve if operation.solve else found.call)(
            operation, operands, options
        )
    except TypeError:
        operation.encode(options)  # Explains an option that an adapter's cache could not hash.
        raise
    return results


def _call_on_list(operation: Operation, items: Any, options: Options) -> Sequence[Any]:
    if not (isinstance(items, list | tuple) and operation.takes_lists):
        _refuse(operation, items)
    operation.encode(options)
    if not items:
        return [[] for _ in result_items(operation, options)]
    name = _load_adapter(type(items[0]))
    kinds = list(map(type, items))
    for kind in dict.fromkeys(kinds):
        if name is None or _load_adapter(kind) != name:
            i = kinds.index(kind)
            raise TypeError(
                f"{operation}: needs a list of arrays of one framework: JAX, PyTorch, NumPy or "
                f"CuPy; got {_type_name(items[i])} at index {i}"
            )
    found = getattr(_adapters, str(name))
    results: Sequence[Any] | None = None
    if found.call_at_once is not None and len(items) > 1:
        results = found.call_at_once(operation, items, options)
    return call_by_groups(found.ns, call, operation, items, options) if results is None else results


def framework(caller: object, x: object) -> str:
    """The name of the module whose array `x` is."""
    return framework_of(type(x)) or _refuse(caller, x)


def adapter(caller: object, x: object) -> Adapter:
    found: Adapter = getattr(_adapters, _load_adapter(type(x)) or _refuse(caller, x))
    return found


@untraced
def is_subclass(kind: type, module: str, name: str) -> bool:
    """Whether `kind` derives from that class, which it cannot if nobody has imported the module."""
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and issubclass(kind, base)


_ARRAY_TYPES = (
    ("torch", "Tensor"),
    ("jax", "Array"),
    ("jax.core", "Tracer"),
    ("numpy", "ndarray"),
    ("numpy", "generic"),
    ("cupy", "ndarray"),
)


@untraced
def framework_of(kind: type) -> str | None:
    for module, name in _ARRAY_TYPES:
        if is_subclass(kind, module, name):
            return module.partition(".")[0]
    return None


@untraced
def _load_adapter(kind: type) -> str | None:
    """The framework of an array type. Its adapter is then in `_adapters`."""
    name = _served.get(kind)
    if name is None and (name := framework_of(kind)):
        module = importlib.import_module(_MODULES[name])
        at_once = getattr(module, "call_at_once", None)
        found = Adapter(name, module.NAMESPACE, module.call, module.solve, at_once)
        setattr(_adapters, name, found)
        _served[kind] = name
    return name


def _refuse(caller: object, x: object) -> NoReturn:
    raise TypeError(
        f"{caller}: needs a JAX array, a PyTorch tensor, or a NumPy or CuPy array; "
        f"got {_type_name(x)}"
    )


def _type_name(x: object) -> str:
    return f"{type(x).__module__}.{type(x).__qualname__}".removeprefix("builtins.")
