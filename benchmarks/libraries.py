"""The libraries under comparison, behind one interface."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import jaxlinalg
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


def bind(library: str, op: str, a: Array, device: str) -> Call:
    ours = getattr(jaxlinalg, op) if library in OURS else None
    if library.endswith("torch"):
        return torch_call(ours or _torch_peer(op), torch.from_numpy(a).to(device))
    # JAX's raw QR holds its reflectors in rows.
    return _jax_call(ours or _jax_peer(op), a, device, transposed=not ours and op == "geqrf")
