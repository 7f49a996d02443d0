"""Value and gradient: the loss that is timed, and a check of its gradient.

The loss is Σ W |Y|² / 2 over the results Y, with fixed real weights W, so it does not depend on the
signs or phases that a library chooses. Each call gives the results and then the gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jaxlinalg._description import dtype_name

Factor = Callable[[Any], tuple[Any, ...]]


def _weights(result: Any) -> Any:
    shape = tuple(result.shape[1:])
    real = np.finfo(dtype_name(result.dtype)).dtype
    return np.random.default_rng(len(shape)).uniform(1, 2, shape).astype(np.float32).astype(real)


def _weights_beside(results: Sequence[Tensor]) -> list[Tensor]:
    return [torch.from_numpy(_weights(y)).to(y.device) for y in results]


def for_torch(factor: Factor) -> Factor:
    weights: list[Tensor] = []

    def function(a: Tensor) -> tuple[Tensor, ...]:
        a = a.detach().requires_grad_()
        results = factor(a)
        if not weights:
            weights.extend(_weights_beside(results))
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


def _changes(op: str, a: Tensor, results: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A change of the input and the results' changes, found from the factors with no solve."""
    if op == "eigvalsh":
        return a @ a, [results[0] ** 2]
    generator, k = torch.Generator(a.device).manual_seed(1), min(a.shape[1:])

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=a.device).to(a.dtype)

    if op == "cholesky":
        (factor,) = results
        change = noise(*factor.shape).tril()
        return change @ factor.mH + factor @ change.mH, [change]
    skew = noise(len(a), k, k).triu(1)
    skew = skew - skew.mT
    if op == "qr":
        q, r = results
        dr = noise(*r.shape).triu()
        return q @ (skew @ r + dr), [q @ skew, dr]
    w, v = results
    dw = noise(*w.shape)
    inner = skew * (w[:, None, :] - w[:, :, None]) + dw.diag_embed()
    return v @ inner @ v.mH, [dw, v @ skew]


def errors(op: str, a: Tensor, results: Sequence[Tensor], gradient: Tensor) -> Tensor:
    """For each matrix, how far the gradient misses the loss's change in one direction."""
    da, changes = _changes(op, a, results)

    def inner(x: Tensor, y: Tensor) -> Tensor:
        return (x.conj() * y).real.flatten(1).sum(1)

    terms = zip(_weights_beside(results), results, changes, strict=True)
    expected = sum(inner(w * y, dy) for w, y, dy in terms)
    size = (inner(gradient, gradient) * inner(da, da)).sqrt()
    return (inner(gradient, da) - expected).abs() / (size + torch.finfo(size.dtype).tiny)
