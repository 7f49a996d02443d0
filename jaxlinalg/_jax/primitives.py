"""One primitive per operation, lowered to an XLA FFI custom call."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxlinalg._core import backends, formula
from jaxlinalg._core.description import Operation, Options, Signature, Spec
from jaxlinalg._jax import formula as jax_formula
from jaxlinalg._jax import linear
from jaxlinalg._jax.internals import may_be_partitioned
from jaxlinalg._jax.lowering import lower_by_tracing
from jaxlinalg._jax.namespace import NAMESPACE
from jaxlinalg._jax.sharding import (
    align,
    batched_like,
    on_each_shard,
    partitioning,
)
from jaxlinalg._jax.symbolic import (
    for_any_vectors,
    is_symbolic,
    representative,
    require_fixed_items,
)

# JAX's names for a device in its lowering tables, and in XLA's registry of handlers.
_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA"}

_targets: set[str] = set()
_targets_lock = threading.Lock()
backends.cache_clearers.append(jax.clear_caches)


def call(
    operation: Operation, operands: Sequence[jax.Array], options: Options
) -> Sequence[jax.Array]:
    return _jitted(operation, options)(*operands)


@functools.lru_cache(maxsize=1024)
def _jitted(
    operation: Operation, options: Options, inner: bool = False
) -> Callable[..., Sequence[jax.Array]]:
    """Under `jit`, an eager call runs the checks only once for each shape.

    `inner` gives a twin, for the primitive to call when `jit` itself evaluates it.
    """
    operation.encode(options)  # A refused 2.0 must not be kept, since it equals a valid 2.

    def traced(*operands: jax.Array) -> Sequence[jax.Array]:
        signature = check(operation, operands, options)
        converted = [
            x.astype(item.dtype) for x, item in zip(operands, signature.operands, strict=True)
        ]
        return _bind(operation, align(converted, signature.batch_ranks), options)

    traced.__name__ = traced.__qualname__ = operation.name
    return jax.jit(traced, inline=True)


@functools.cache
def _primitive(operation: Operation) -> Primitive:
    primitive = Primitive(f"jaxlinalg_{operation.symbol}")
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(_evaluate, operation))
    primitive.def_abstract_eval(functools.partial(_evaluate_abstractly, operation))
    batching.primitive_batchers[primitive] = functools.partial(_batch, operation)
    ad.primitive_jvps[primitive] = functools.partial(_differentiate, operation)
    for device in _PLATFORMS:
        mlir.register_lowering(primitive, functools.partial(_lower, operation, device), device)
    return primitive


def check(operation: Operation, arrays: Sequence[Any], options: Options) -> Signature:
    if operation.formula is None:  # A formula may take what its kernel does not.
        require_fixed_items(operation, arrays)
    specs = [Spec(x.shape, x.dtype.name) for x in arrays]
    return operation.check(specs, options, jnp.result_type(float).name)


def _evaluate(operation: Operation, *operands: jax.Array, options: Options) -> Sequence[jax.Array]:
    return evaluate_eagerly(operation, lambda: _jitted(operation, options, True)(*operands))


def evaluate_eagerly(
    operation: Operation, jitted: Callable[[], Sequence[jax.Array]]
) -> Sequence[jax.Array]:
    # Under each of these switches `jit` binds the primitive again, which would never end.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = jitted()
    for switch, is_invalid in ((jax.debug_nans, np.isnan), (jax.debug_infs, np.isinf)):
        if switch.value and any(is_invalid(x).any() for x in results):
            raise FloatingPointError(f"{operation}: invalid value, found by {switch.name}")
    return results


def _evaluate_abstractly(
    operation: Operation, *operands: ShapedArray, options: Options
) -> list[ShapedArray]:
    signature = check(operation, operands, options)
    batch = signature.batch
    return [
        batched_like(operands[0], len(batch), Spec(batch + shape, dtype))
        for shape, dtype in signature.results
    ]


def _batch(
    operation: Operation, operands: Sequence[Any], axes: Sequence[int | None], **parameters: Any
) -> tuple[Sequence[Any], Sequence[int]]:
    """The mapped axis becomes one more leading dimension of the same call."""
    pairs = list(zip(operands, axes, strict=True))
    mapped, at = next((jax.typeof(x), axis) for x, axis in pairs if axis is not None)
    size, mesh_axis = mapped.shape[at], mapped.sharding.spec[at]
    moved = (
        x
        if operand.shared and axis is None and x.ndim == operand.rank
        else batching.bdim_at_front(x, axis, size, mesh_axis)
        for operand, (x, axis) in zip(operation.operands, pairs, strict=True)
    )
    results = _primitive(operation).bind(*moved, **parameters)
    return results, [0] * len(results)


def _differentiate(
    operation: Operation,
    operands: Sequence[Any],
    tangents: Sequence[Any],
    *,
    options: Options,
) -> tuple[Sequence[Any], Sequence[Any]]:
    if operation.formula and not operation.rule:
        signature = check(operation, operands, options)
        plain = functools.partial(jax_formula.evaluate, operation, signature, options)
        return linear.jvp(plain, operands, tangents)
    return linear.differentiate(_bind, operation, operands, tangents, options)


def _bind(operation: Operation, operands: Sequence[Any], options: Options) -> Sequence[jax.Array]:
    results: Sequence[jax.Array] = _primitive(operation).bind(*operands, options=options)
    return results


def _lower(
    operation: Operation,
    device: str,
    context: Any,
    *operands: Any,
    options: Options,
) -> Sequence[Any]:
    signature = check(operation, context.avals_in, options)
    if formula.serves(operation, signature, device):
        plain = functools.partial(jax_formula.evaluate, operation, signature, options)
        return lower_by_tracing(plain, context, *operands)
    if signature.is_empty:
        constants = functools.partial(formula.empty_results, NAMESPACE, operation, signature)
        return lower_by_tracing(lambda *arrays: constants(arrays), context, *operands)
    shares = min(signature.batch_ranks) < len(signature.batch)
    if (shares or operation.updated) and may_be_partitioned(context):
        # XLA splits a custom call only if all of its arrays have the batch's dimensions, and then
        # forgets its aliases. Where the types say how it is split, XLA need not.
        whole = functools.partial(call, operation, options=options)
        split = on_each_shard(whole, context)
        if split is None and shares:
            split = functools.partial(jax_formula.on_repeated, whole, signature)
        if split is not None:
            return lower_by_tracing(split, context, *operands)
    return _custom_call(operation, signature, device, context, operands, splittable=not shares)


def _custom_call(
    operation: Operation,
    signature: Signature,
    device: str,
    context: Any,
    operands: Sequence[Any],
    *,
    splittable: bool,
) -> Sequence[Any]:
    require_fixed_items(operation, context.avals_in)
    launch = backends.plan(operation, representative(signature), device)
    batch_rank = len(signature.batch)
    if any(is_symbolic(x.shape) for x in context.avals_in):
        splittable = False  # A sharding rule states every size.
    exporting = context.module_context.lowering_parameters.for_export
    arrays = for_any_vectors(
        operation, signature, backends.outputs(signature, launch, portable=exporting)
    )
    outputs = [batched_like(context.avals_in[0], batch_rank, array) for array in arrays]
    # The default layouts are row-major, as the kernels' are. bindings/xla.h lists the attributes.
    lowering = jax.ffi.ffi_lowering(
        target(operation, device),
        operand_output_aliases={
            i: o.alias
            for i, o in enumerate(operation.operands)
            if o.alias is not None and math.prod(signature.operands[i].shape) >= o.alias_from
        },
        extra_attributes=partitioning(context.avals_in, outputs, batch_rank) if splittable else {},
    )
    declared = operation.spread(operation.operands)
    updated = {o.alias: i for i, o in enumerate(declared) if o and o.in_place}
    values = lowering(
        context.replace(avals_out=outputs),
        *operands,
        kernel=operation.kernel,
        batch_rank=np.int64(batch_rank),
        operand_ranks=np.array(operation.spread(signature.batch_ranks, -1), np.int64),
        updated=np.array([updated.get(i, -1) for i in range(len(signature.results))], np.int64),
        workspace=len(outputs) > len(signature.results),
        options={name: np.float64(value) for name, value in signature.options.items()},
    )
    return list(values)[: len(signature.results)]


def register_targets(operation: Operation) -> None:
    """A saved program needs its custom calls, and is never lowered. This starts no back end."""
    for device in _PLATFORMS:
        if backends.is_built(device) and not backends.runs_formula(operation, device):
            target(operation, device)


def target(operation: Operation, device: str) -> str:
    """Register the custom call's name, such as jaxlinalg_cuda_eigh, with XLA."""
    module = backends.load(device)
    name = f"{module.__name__.replace('.', '')}_{operation.kernel}"
    with _targets_lock:
        if name not in _targets:
            jax.ffi.register_ffi_target(name, module.xla_handler, platform=_PLATFORMS[device])
            jax.ffi.register_ffi_target_as_batch_partitionable(name)
            _targets.add(name)
    return name
