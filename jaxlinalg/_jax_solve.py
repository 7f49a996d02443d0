"""JAX's solves: a primitive that is linear in `b`, whose matrices the batch may share.

It leaves to the lowering what becomes of a shared matrix. On one device its right-hand sides are
put side by side. Across several that would gather them, so each gets a copy of the matrix.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxlinalg import _derivatives, _jax_adapter
from jaxlinalg._broadcast import conform, folded
from jaxlinalg._description import Operation, Options
from jaxlinalg._jax_namespace import NAMESPACE, standard_promotion
from jaxlinalg._jax_sharding import align, may_be_partitioned, vary_alike
from jaxlinalg._jax_symbolic import require_fixed_items

_primitive = Primitive("jaxlinalg_solve")


def solve(operation: Operation, a: jax.Array, b: jax.Array, options: Options) -> jax.Array:
    operation.encode(options)  # Explains an option that `jit` could not hash.
    x: jax.Array = _jitted(a, b, operation=operation, options=options)
    return x


@functools.partial(jax.jit, static_argnames=("operation", "options"), inline=True)
def _jitted(a: jax.Array, b: jax.Array, *, operation: Operation, options: Options) -> Any:
    require_fixed_items(operation, [a, b])
    a, b = conform(operation, jnp, a, b, options)
    dtype = _jax_adapter.check(operation, [a, a], options).operands[0].dtype
    return _bind(a.astype(dtype), b.astype(dtype), operation=operation, options=options)


def _bind(a: jax.Array, b: jax.Array, **parameters: Any) -> Any:
    """The solution is spread as `b` is, so `b` first takes on what the matrices' type says."""
    (a,), (b,) = (align([x], x.ndim - 2) for x in vary_alike([a, b]))
    own, other = (jax.typeof(x).sharding for x in (a, b))
    if any(own.spec):
        spec = (
            i or (None if j in own.spec else j) for i, j in zip(own.spec, other.spec, strict=True)
        )
        b = jax.sharding.reshard(b, jax.NamedSharding(own.mesh, jax.P(*spec)))
    return _primitive.bind(a, b, **parameters)


def _evaluate(a: jax.Array, b: jax.Array, **parameters: Any) -> Any:
    return _jax_adapter.evaluate_eagerly(
        parameters["operation"], lambda: [_jitted(a, b, **parameters)]
    )[0]


def _batch(operands: Sequence[Any], axes: Sequence[int | None], **parameters: Any) -> Any:
    (a, b), (a_axis, b_axis) = operands, axes
    a = a[None] if a_axis is None else jnp.moveaxis(a, a_axis, 0)
    b = b[None] if b_axis is None else jnp.moveaxis(b, b_axis, 0)
    return _jitted(a, b, **parameters), 0


def _differentiate(
    operands: Sequence[Any], tangents: Sequence[Any], *, operation: Operation, options: Options
) -> Any:
    x = _primitive.bind(*operands, operation=operation, options=options)
    given = [None if isinstance(t, ad.Zero) else t for t in tangents]
    if all(t is None for t in given):
        return x, ad.Zero(jax.typeof(x).to_tangent_aval())
    rule = _derivatives.rule(operation)
    with standard_promotion():
        (dx,) = rule.push(NAMESPACE, rule.saves(operands, [x]), given, operation.named(options))
    return x, dx


def _transpose(cotangent: Any, a: Any, b: Any, *, operation: Operation, options: Options) -> Any:
    """JAX's transpose does not conjugate. The matrix of `cho_solve` is its own adjoint."""
    if isinstance(cotangent, ad.Zero):
        return None, None
    flipped = tuple(
        not x if name == "adjoint" else x for name, x in operation.named(options).items()
    )
    return None, _primitive.bind(a, cotangent.conj(), operation=operation, options=flipped).conj()


def _lower(context: Any, *operands: Any, operation: Operation, options: Options) -> Any:
    def lowered(a: jax.Array, b: jax.Array) -> Sequence[jax.Array]:
        spread = may_be_partitioned(context) or any(jax.typeof(b).sharding.spec)
        if a.shape[:-2] != b.shape[:-2] and not spread:
            return [folded(operation, jnp, a, b, options)]
        b, a = align([b, jnp.broadcast_to(a, b.shape[:-2] + a.shape[-2:])], b.ndim - 2)
        return _jax_adapter.call(operation, [a, b], options)

    return mlir.lower_fun(lowered, multiple_results=True)(context, *operands)


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(lambda a, b, **_: b.update(weak_type=False))
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _differentiate
ad.primitive_transposes[_primitive] = _transpose
mlir.register_lowering(_primitive, _lower)
