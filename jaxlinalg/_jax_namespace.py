"""JAX's functions, as the derivative formulas take them."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import jax.numpy as jnp

from jaxlinalg._api import cho_solve, solve_triangular
from jaxlinalg._namespace import Namespace


def _half_triangle(x: jax.Array, *, upper: bool) -> jax.Array:
    return (jnp.triu if upper else jnp.tril)(x) * (1 - 0.5 * jnp.eye(x.shape[-1], dtype=x.dtype))


NAMESPACE = Namespace(
    xp=jnp,
    concatenate=jnp.concatenate,
    matmul=functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST),
    solve_triangular=solve_triangular,
    cho_solve=cho_solve,
    solve=jnp.linalg.solve,
    half_triangle=_half_triangle,
    eye=lambda rows, cols, like: jnp.eye(rows, cols, dtype=like.dtype),
)


@contextmanager
def standard_promotion() -> Iterator[None]:
    """The formulas broadcast, and mix real with complex, even if the caller's code may not."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
