"""A list of matrices as one primitive, which on one GPU is one custom call.

Everywhere else, and under a derivative or `vmap`, it is a call for each group of alike items.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxlinalg._core import backends, lists
from jaxlinalg._core.description import Operation, Options, Signature, Spec
from jaxlinalg._jax import linear, primitives
from jaxlinalg._jax.internals import is_for_export, may_be_partitioned
from jaxlinalg._jax.lowering import lower_by_tracing
from jaxlinalg._jax.namespace import NAMESPACE
from jaxlinalg._jax.sharding import batched_like
from jaxlinalg._jax.symbolic import is_symbolic

# Its results are the first item's, then the second's, and so on.
_primitive = Primitive("jaxlinalg_list")
_primitive.multiple_results = True


def call_at_once(
    operation: Operation, items: Sequence[jax.Array], options: Options
) -> list[list[jax.Array]] | None:
    """As `call_by_groups`, or None for a list that only that can serve."""
    if any(x.ndim != 2 or is_symbolic(x.shape) or 0 in x.shape for x in items):
        return None
    concrete = [x for x in items if not isinstance(x, jax.core.Tracer)]
    places: set[Any] = {x.sharding for x in concrete}
    platforms = {device.platform for place in places for device in place.device_set}
    if len(places) > 1 or ("cpu" in platforms and not backends.runs_gpu_kernels("cpu")):
        return None
    # So that a list in another order needs no other program.
    order = sorted(range(len(items)), key=lambda i: (items[i].shape, items[i].dtype.num))
    ordered = [items[i] for i in order]
    try:
        if len(concrete) == len(items):
            results = _jitted(operation, options)(*ordered)
        else:  # Under `grad`, they may lie on several devices, which `jit` refuses.
            results = _bind(*ordered, operation=operation, options=options)
    except (TypeError, ValueError):
        lists.checked_groups(NAMESPACE, operation, items, options)  # It names the index.
        raise
    each, ranks = len(results) // len(items), np.argsort(order).tolist()
    return [[results[rank * each + i] for rank in ranks] for i in range(each)]


def _bind(*items: jax.Array, operation: Operation, options: Options) -> Sequence[jax.Array]:
    dtypes = (signature.operands[0].dtype for signature in _signatures(operation, items, options))
    converted = [
        x if x.dtype == dtype else x.astype(dtype) for x, dtype in zip(items, dtypes, strict=True)
    ]
    results: Sequence[jax.Array] = _primitive.bind(*converted, operation=operation, options=options)
    return results


@functools.lru_cache(maxsize=1024)
def _jitted(
    operation: Operation, options: Options, inner: bool = False
) -> Callable[..., Sequence[jax.Array]]:
    """As in primitives.py, which explains `inner` and the check of the options."""
    operation.encode(options)

    def traced(*items: jax.Array) -> Sequence[jax.Array]:
        return _bind(*items, operation=operation, options=options)

    traced.__name__ = traced.__qualname__ = operation.name
    return jax.jit(traced)


def _signatures(operation: Operation, items: Sequence[Any], options: Options) -> list[Signature]:
    alike = {(x.shape, x.dtype): x for x in items}
    known = {key: primitives.check(operation, [x], options) for key, x in alike.items()}
    return [known[x.shape, x.dtype] for x in items]


def _by_groups(*items: jax.Array, operation: Operation, options: Options) -> list[jax.Array]:
    results = lists.call_by_groups(NAMESPACE, primitives.call, operation, items, options)
    return [x for own in zip(*results, strict=True) for x in own]


def _evaluate(*items: jax.Array, operation: Operation, options: Options) -> Sequence[jax.Array]:
    return primitives.evaluate_eagerly(operation, lambda: _jitted(operation, options, True)(*items))


def _evaluate_abstractly(
    *items: ShapedArray, operation: Operation, options: Options
) -> list[ShapedArray]:
    pairs = zip(items, _signatures(operation, items, options), strict=True)
    return [batched_like(x, 0, result) for x, signature in pairs for result in signature.results]


def _batch(
    items: Sequence[Any], axes: Sequence[int | None], *, operation: Operation, options: Options
) -> tuple[Sequence[Any], Sequence[int | None]]:
    each = len(lists.result_items(operation, options))
    mapped = [None if axis is None else 0 for axis in axes for _ in range(each)]
    by_groups = functools.partial(_by_groups, operation=operation, options=options)
    return jax.vmap(by_groups, tuple(axes), mapped)(*items), mapped


def _differentiate(items: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    return linear.jvp(functools.partial(_by_groups, **parameters), items, tangents)


def _lower(
    device: str, context: Any, *items: Any, operation: Operation, options: Options
) -> Sequence[Any]:
    if not backends.runs_gpu_kernels(device) or may_be_partitioned(context):
        by_groups = functools.partial(_by_groups, operation=operation, options=options)
        return lower_by_tracing(by_groups, context, *items)
    signatures = _signatures(operation, context.avals_in, options)
    kinds = collections.Counter((s.operands[0], s.results) for s in signatures)
    encoded, padding = signatures[0].options, lists.padding_code(operation)
    size = backends.load(device, operation).list_workspace(
        operation.kernel,
        encoded,
        padding,
        [(*kind, count) for kind, count in kinds.items()],
        is_for_export(context),
    )
    workspace = batched_like(context.avals_in[0], 0, Spec((max(size, 1),), "uint8"))
    values = jax.ffi.ffi_lowering(primitives.target(operation, device))(
        context.replace(avals_out=[*context.avals_out, workspace]),
        *items,
        kernel=operation.kernel,
        padding=np.int64(padding),
        options={name: np.float64(value) for name, value in encoded.items()},
    )
    return list(values)[:-1]


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_evaluate_abstractly)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _differentiate
for _device in ("cpu", "cuda"):
    mlir.register_lowering(_primitive, functools.partial(_lower, _device), _device)
