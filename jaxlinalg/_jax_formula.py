"""Evaluates and differentiates a plain formula in JAX."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jaxlinalg import _formula
from jaxlinalg._description import Operation, Options, Signature, Spec
from jaxlinalg._formula import Array
from jaxlinalg._jax_namespace import NAMESPACE, standard_promotion
from jaxlinalg._jax_sharding import batched_like


class _JaxToolkit(_formula.Toolkit):
    def round_to_bfloat16(self, x: Array) -> Array:
        # XLA may drop a pair of conversions, but not this.
        return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)

    def to_bytes(self, x: Array) -> Array:
        return x.view(jnp.uint8)

    def double_precision(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = jax.enable_x64(True)
        return context

    def zeros(self, shape: Sequence[int], dtype: str, like: Array) -> Array:
        zeros = jnp.zeros(shape, dtype)
        varying = tuple(jax.typeof(like).manual_axis_type.varying)  # in shard_map
        return jax.lax.pcast(zeros, varying, to="varying") if varying else zeros

    def sigmoid(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)

    def matmul(self, a: Array, b: Array) -> Array:
        return NAMESPACE.matmul(a, b)

    # Under vmap, XLA sees that each item of a sharded batch keeps to itself.
    def get_rows(self, x: Array, rows: Array) -> Array:
        return jax.vmap(lambda x, rows: x[rows])(x, rows)

    def set_rows(self, x: Array, rows: Array, values: Array) -> Array:
        return jax.vmap(lambda x, rows, new: x.at[rows].set(new))(x, rows, values)

    def scan(
        self, step: Callable[..., tuple[Array, Array]], carry: Array, *series: Array
    ) -> tuple[Array, Array]:
        return jax.lax.scan(lambda carry, entries: step(carry, *entries), carry, series)

    def write_back(
        self, operation: Operation, operands: Sequence[Array], results: list[Array]
    ) -> list[Array]:
        return results


TOOLKIT = _JaxToolkit(jnp)


def evaluate(
    operation: Operation, signature: Signature, options: Options, *operands: Array
) -> list[Array]:
    def formula(*operands: Array) -> list[Array]:
        with standard_promotion():
            return _formula.evaluate(TOOLKIT, operation, signature, operands, options)

    items = [Spec(signature.batch + shape, dtype) for shape, dtype in signature.results]
    return _spread_as_batch(formula, operands, len(signature.batch), items)


def on_repeated(
    function: Callable[[Sequence[Array]], Sequence[Array]], signature: Signature, *operands: Array
) -> Sequence[Array]:
    """`function` of the operands, each with all of the batch's dimensions."""
    batch = signature.batch
    arrays = [Spec(batch + shape, dtype) for shape, dtype in signature.operands]

    def broadcast(*operands: Array) -> list[Array]:
        return [
            jax.lax.broadcast_in_dim(x, shape, (*range(rank), *range(len(batch), len(shape))))
            for x, rank, (shape, _) in zip(operands, signature.batch_ranks, arrays, strict=True)
        ]

    return function(_spread_as_batch(broadcast, operands, len(batch), arrays))


def differentiate(
    operation: Operation,
    signature: Signature,
    operands: Sequence[Array],
    tangents: Sequence[Array],
    options: Options,
) -> tuple[Sequence[Array], Sequence[Array]]:
    changing = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    formula = functools.partial(evaluate, operation, signature, options)

    def of_changing(*values: Array) -> list[Array]:
        given = dict(zip(changing, values, strict=True))
        return formula(*(given.get(i, x) for i, x in enumerate(operands)))

    results, changes = jax.jvp(
        of_changing, [operands[i] for i in changing], [tangents[i] for i in changing]
    )
    return results, changes


def _spread_as_batch(
    function: Callable[..., list[Array]],
    operands: Sequence[Array],
    batch_rank: int,
    results: Sequence[Spec],
) -> list[Array]:
    """On an explicit mesh, leave the inside of `function` to XLA, and type only its results."""
    first = jax.typeof(operands[0])
    mesh = first.sharding.mesh
    if not mesh.explicit_axes:
        return function(*operands)
    shardings = [batched_like(first, batch_rank, array).sharding for array in results]
    with jax.sharding.use_abstract_mesh(mesh):
        spread: list[Array] = jax.sharding.auto_axes(
            function, axes=mesh.explicit_axes, out_sharding=shardings
        )(*operands)
    return spread
