"""Value and gradient: the loss that is timed, and a check of its gradient.

The loss is Σ W |Y|² / 2 over the results Y, with fixed real weights W, so it does not depend on the
signs or phases that a library chooses. Each call gives the results and then the gradient.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.residuals import Array, adjoint

Factor = Callable[[Any], tuple[Any, ...]]


def _weights(result: Any) -> Array:
    shape = tuple(result.shape[1:])
    real = np.finfo(str(result.dtype).removeprefix("torch.")).dtype
    return np.random.default_rng(len(shape)).uniform(1, 2, shape).astype(real)


def for_torch(factor: Factor, example: torch.Tensor) -> Factor:
    weights = [torch.from_numpy(_weights(y)).to(y.device) for y in factor(example[:1])]

    def function(a: torch.Tensor) -> tuple[torch.Tensor, ...]:
        a = a.detach().requires_grad_()
        results = factor(a)
        values = [y.detach() for y in results]
        cotangents = [w * y for w, y in zip(weights, values, strict=True)]
        return *values, *torch.autograd.grad(results, a, cotangents)

    return function


def for_jax(factor: Factor) -> Factor:
    import jax

    def function(a: jax.Array) -> tuple[jax.Array, ...]:
        results, pull = jax.vjp(lambda x: tuple(factor(x)), a)
        # JAX's cotangents are the conjugates of PyTorch's.
        (gradient,) = pull(tuple(_weights(y) * y.conj() for y in results))
        return *results, gradient.conj()

    return function


def _changes(op: str, a: Array, results: list[Array]) -> tuple[Array, list[Array]]:
    """A change of the input and the results' changes, found from the factors with no solve."""
    if op == "eigvalsh":
        return a @ a, [results[0] ** 2]
    rng = np.random.default_rng(0)
    if op == "cholesky":
        (factor,) = results
        change = np.tril(rng.standard_normal(factor.shape))
        return change @ adjoint(factor) + factor @ adjoint(change), [change]
    k = min(a.shape[1:])
    skew = np.triu(rng.standard_normal((len(a), k, k)), 1)
    skew = skew - skew.mT
    if op == "qr":
        q, r = results
        dr = np.triu(rng.standard_normal(r.shape))
        return q @ (skew @ r + dr), [q @ skew, dr]
    w, v = results
    dw = rng.standard_normal(w.shape)
    inner = skew * (w[:, None, :] - w[:, :, None]) + dw[:, None] * np.eye(k)
    return v @ inner @ adjoint(v), [dw, v @ skew]


def errors(op: str, a: Array, results: list[Array], gradient: Array) -> Array:
    """For each matrix, how far the gradient misses the loss's change in one direction, in eps."""
    eps, weights = np.finfo(a.dtype).eps, [_weights(y) for y in results]
    a, gradient, *results = (x.astype(np.result_type(x, float)) for x in (a, gradient, *results))
    da, changes = _changes(op, a, results)

    def inner(x: Array, y: Array) -> Array:
        return (x.conj() * y).real.reshape(len(x), -1).sum(1)

    expected = sum(inner(w * y, dy) for w, y, dy in zip(weights, results, changes, strict=True))
    size = np.sqrt(inner(gradient, gradient) * inner(da, da))
    return abs(inner(gradient, da) - expected) / (eps * size + np.finfo(float).tiny)
