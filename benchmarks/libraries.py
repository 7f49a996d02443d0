"""The libraries under comparison, behind one interface."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

import jaxlinalg
from benchmarks import gradients
from benchmarks.cases import Case
from benchmarks.inputs import Operands

OURS = ("jaxlinalg-torch", "jaxlinalg-jax")
PEERS = ("jax", "torch", "torch-loop", "cupy")

# XLA spends seconds tuning each product. This leaves them all to cuBLAS's own choice of kernel.
_UNTUNED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


@dataclass(frozen=True)
class Call:
    """One operation bound to operands that are already on the device."""

    launch: Callable[[], Any]
    wait: Callable[[Any], object]
    fetch: Callable[[Any], list[torch.Tensor]]


def competes(library: str, case: Case, device: str) -> bool:
    """Two peers run only where they can lead: a call for each of a few large matrices, and CuPy."""
    if library == "torch-loop":
        return not case.gradient and 1 < case.batch <= 8 and case.rows >= 512
    if library == "cupy":
        small_eigh = case.op == "eigh" and case.rows <= 32 and not case.gradient
        return small_eigh and device == "cuda" and importlib.util.find_spec("cupy") is not None
    return True


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _tensors(result: Any) -> list[torch.Tensor]:
    return [jaxlinalg.to_torch(x) for x in _as_tuple(result)]


def _synchronize(tensor: torch.Tensor) -> None:
    if tensor.is_cuda:
        torch.cuda.synchronize()


def torch_call(function: Callable[..., Any], *operands: torch.Tensor) -> Call:
    launch = functools.partial(function, *operands)
    return Call(launch, lambda _: _synchronize(operands[0]), _tensors)


def _torch_peer(op: str) -> Callable[..., Any]:
    if op == "cholesky":  # The plain form would also wait for the device, to look for failures.
        return lambda a: torch.linalg.cholesky_ex(a).L
    if op == "cho_solve":
        return lambda factor, b: torch.cholesky_solve(b, factor)
    return torch.geqrf if op == "geqrf" else getattr(torch.linalg, op)


def _jax_peer(op: str) -> Callable[..., Any]:
    import jax.numpy as jnp
    import jax.scipy.linalg

    if op == "cho_solve":
        return lambda factor, b: jax.scipy.linalg.cho_solve((factor, True), b)
    if op in ("qr", "geqrf"):
        return functools.partial(jnp.linalg.qr, mode="raw" if op == "geqrf" else "reduced")
    # Like the others, read one triangle.
    return functools.partial(getattr(jnp.linalg, op), symmetrize_input=False)


def _function(library: str, case: Case) -> Callable[..., Any]:
    """For a case with `gradient`, it gives its results and then the gradient of a loss on them."""
    function: Callable[..., Any]
    if library not in OURS:
        function = _jax_peer(case.op) if library == "jax" else _torch_peer(case.op)
    elif case.precision == "full":
        function = getattr(jaxlinalg, case.op)
    else:
        function = functools.partial(getattr(jaxlinalg, case.op), precision=case.precision)
    if not case.gradient:
        return function
    differentiate = gradients.for_jax if library.endswith("jax") else gradients.for_torch
    return differentiate(lambda a: _as_tuple(function(a)))


def _loop_call(function: Callable[..., Any], operands: Operands) -> Call:
    each = list(zip(*operands, strict=True))
    return Call(
        lambda: [function(*matrices) for matrices in each],
        lambda _: _synchronize(operands[0]),
        lambda results: [torch.stack(x) for x in zip(*map(_as_tuple, results), strict=True)],
    )


def _cupy_call(a: torch.Tensor) -> Call:
    import cupy

    return Call(
        functools.partial(cupy.linalg.eigh, cupy.from_dlpack(a)),
        lambda _: _synchronize(a),
        _tensors,
    )


def _is_double(case: Case) -> bool:
    return case.dtype in ("float64", "complex128")


class Libraries:
    """Binds libraries to cases on one device, and keeps what JAX has compiled for them."""

    def __init__(self, device: str, autotune: bool = False) -> None:
        self.device, self._options = device, None if autotune else _UNTUNED
        self._executables: dict[tuple[str, Case], Future[Any]] = {}

    def _lower(self, library: str, case: Case) -> Any:
        import jax

        sharding = jax.sharding.SingleDeviceSharding(jax.devices(self.device)[0])
        with jax.enable_x64(_is_double(case)):
            operands = [jax.ShapeDtypeStruct(s, case.dtype, sharding=sharding) for s in case.shapes]
            return jax.jit(_function(library, case)).lower(*operands)

    def compile_ahead(self, wanted: Iterable[tuple[str, Case]]) -> None:
        """Compile on every core, unless XLA is tuning: threads would spoil each other's trials."""
        with ThreadPoolExecutor(os.cpu_count() if self._options else 1) as pool:
            for key in dict.fromkeys(wanted):
                if key[0].endswith("jax"):
                    with contextlib.suppress(Exception):  # `bind` raises it again.
                        lowered = self._lower(*key)
                        self._executables[key] = pool.submit(lowered.compile, self._options)

    def _jax_call(self, library: str, case: Case, operands: Operands) -> Call:
        import jax

        def fetch(result: Any) -> list[torch.Tensor]:
            first, *rest = _tensors(result)
            in_rows = library == "jax" and case.op == "geqrf"  # as JAX's raw QR holds reflectors
            return [first.mT if in_rows else first, *rest]

        jax.config.update("jax_enable_x64", _is_double(case))
        ahead = self._executables.get((library, case))
        executable = ahead.result() if ahead else self._lower(library, case).compile(self._options)
        launch = functools.partial(executable, *map(jaxlinalg.to_jax, operands))
        return Call(launch, jax.block_until_ready, fetch)

    def bind(self, library: str, case: Case, operands: Operands) -> Call:
        _synchronize(operands[0])
        if library.endswith("jax"):
            return self._jax_call(library, case, operands)
        if library == "cupy":
            return _cupy_call(*operands)
        if library == "torch-loop":
            return _loop_call(_function(library, case), operands)
        return torch_call(_function(library, case), *operands)
