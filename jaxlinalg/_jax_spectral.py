"""`matrix_function` for JAX arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxlinalg import _spectral
from jaxlinalg._jax_namespace import NAMESPACE, standard_promotion
from jaxlinalg._jax_sharding import align


def apply(f: Callable[[Any], Any], a: jax.Array, w: jax.Array, v: jax.Array) -> jax.Array:
    values, slopes = jax.jvp(
        lambda x: _spectral.evaluate(f, x, jax.Array), (w,), (jnp.ones_like(w),)
    )
    if slopes.dtype == jax.dtypes.float0:  # f gives integers or booleans.
        slopes = jnp.zeros_like(w)
    result: jax.Array = _convert_and_assemble(a, v, w, values, slopes)
    return result


@jax.jit
def _convert_and_assemble(
    a: jax.Array, v: jax.Array, w: jax.Array, values: jax.Array, slopes: jax.Array
) -> jax.Array:
    with standard_promotion():
        dtype = jnp.promote_types(v.dtype, values.dtype)
    a, v, values, slopes = (x.astype(dtype) for x in (a, v, values, slopes))
    return _assemble(*align([a, v, w, values, slopes], a.ndim - 2))


@jax.custom_jvp
def _assemble(
    a: jax.Array, v: jax.Array, w: jax.Array, values: jax.Array, slopes: jax.Array
) -> jax.Array:
    with standard_promotion():
        result: jax.Array = _spectral.assemble(NAMESPACE.matmul, v, values)
    return result


def _differentiate(operands: Sequence[jax.Array], tangents: Sequence[Any]) -> tuple[Any, Any]:
    given = [None if isinstance(t, SymbolicZero) else t for t in tangents]
    with standard_promotion():
        (tangent,) = _spectral.RULE.push(NAMESPACE, _spectral.RULE.saves(operands, ()), given, {})
    return _assemble(*operands), tangent


_assemble.defjvp(_differentiate, symbolic_zeros=True)
