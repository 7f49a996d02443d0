"""The libraries under comparison, behind one interface."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import jaxlinalg
from benchmarks import gradients
from benchmarks.residuals import Array

OURS = ("jaxlinalg-torch", "jaxlinalg-jax")
PEERS = ("jax", "torch")


@dataclass(frozen=True)
class Call:
    """One operation bound to an input that is already on the device."""

    launch: Callable[[], Any]
    wait: Callable[[Any], object]
    fetch: Callable[[Any], list[Array]]


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def torch_call(function: Callable[..., Any], a: torch.Tensor) -> Call:
    return Call(
        launch=functools.partial(function, a),
        wait=lambda _: torch.cuda.synchronize() if a.is_cuda else None,
        fetch=lambda result: [x.numpy(force=True) for x in _as_tuple(result)],
    )


def _torch_peer(op: str) -> Callable[..., Any]:
    if op == "cholesky":  # The plain form would also wait for the device, to look for failures.
        return lambda a: torch.linalg.cholesky_ex(a).L
    return torch.geqrf if op == "geqrf" else getattr(torch.linalg, op)


def _jax_peer(op: str) -> Callable[..., Any]:
    import jax.numpy as jnp

    if op in ("qr", "geqrf"):
        return functools.partial(jnp.linalg.qr, mode="raw" if op == "geqrf" else "reduced")
    # Like the others, read one triangle.
    return functools.partial(getattr(jnp.linalg, op), symmetrize_input=False)


def _jax_call(function: Callable[..., Any], a: Array, device: str, transposed: bool) -> Call:
    import jax

    def fetch(result: Any) -> list[Array]:
        first, *rest = map(np.asarray, _as_tuple(result))
        return [first.mT if transposed else first, *rest]

    jax.config.update("jax_enable_x64", np.finfo(a.dtype).bits == 64)
    placed = jax.device_put(a, jax.devices(device)[0])
    return Call(functools.partial(jax.jit(function), placed), jax.block_until_ready, fetch)


def bind(
    library: str, op: str, a: Array, device: str, gradient: bool = False, precision: str = "full"
) -> Call:
    """With `gradient`, the call gives its results and then the gradient of a loss on them."""
    ours = getattr(jaxlinalg, op) if library in OURS else None
    if ours and precision != "full":
        ours = functools.partial(ours, precision=precision)
    in_torch = library.endswith("torch")
    function = ours or (_torch_peer(op) if in_torch else _jax_peer(op))

    def factor(x: Any) -> tuple[Any, ...]:
        return _as_tuple(function(x))

    if in_torch:
        tensor = torch.from_numpy(a).to(device)
        return torch_call(gradients.for_torch(factor, tensor) if gradient else function, tensor)
    transposed = not ours and op == "geqrf"  # JAX's raw QR holds its reflectors in rows.
    return _jax_call(gradients.for_jax(factor) if gradient else function, a, device, transposed)
