"""Loads the extension module that serves a device, and plans launches with it."""

import importlib
import importlib.util
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

from jaxlinalg._core.description import Operation, Signature, Spec

_modules = {"cpu": "jaxlinalg._cpu", "cuda": "jaxlinalg._cuda"}

# Each forgets what an adapter has planned or compiled.
cache_clearers: list[Callable[[], None]] = []


class Launch(Protocol):
    """See bindings/launch.cpp. `arrays` are the operands, the results and any workspace."""

    @property
    def route(self) -> str: ...
    @property
    def workspace_per_matrix(self) -> int: ...
    @property
    def portable_workspace_per_matrix(self) -> int: ...
    def run(self, arrays: list[Any], stream: int, /) -> None: ...
    def bind(
        self, exchange_api: object, allocators: list[Any], arrays: list[int], results: list[int], /
    ) -> Any: ...


def is_built(device: str) -> bool:
    return importlib.util.find_spec(_modules[device]) is not None


def runs_gpu_kernels(device: str) -> bool:
    return _modules.get(device, "jaxlinalg._cpu") != "jaxlinalg._cpu"


def runs_formula(operation: Operation, device: str) -> bool:
    """Whether the operation's formula serves `device`, in place of a kernel."""
    if operation.formula is None:
        return False
    return not operation.kernel or _modules.get(device) == "jaxlinalg._cpu"


def load(device: str, caller: object = "jaxlinalg") -> ModuleType:
    """The extension module for `device`, "cpu" or "cuda"."""
    if device not in _modules:
        raise ValueError(f"{caller}: needs the device 'cpu' or 'cuda'; got {device!r}")
    if device == "cuda" and not is_built(device):
        raise RuntimeError(
            f"{caller}: got the device 'cuda', but jaxlinalg was built for the CPU alone. "
            "Install it again with nvcc on the PATH, or with JAXLINALG_CUDA=WHEELS set."
        )
    return importlib.import_module(_modules[device])


def plan(operation: Operation, signature: Signature, device: str) -> Launch:
    """Choose the kernel for a call that is not empty."""
    batch, operands, results, options, batch_ranks = signature
    repeats = operation.spread([math.prod(batch[rank:]) for rank in batch_ranks], 0)
    try:
        launch: Launch = load(device, operation).Launch(
            str(operation), operation.kernel, math.prod(batch), operands, results, options, repeats
        )
    except NotImplementedError as error:
        raise NotImplementedError(f"{operation}: {error}") from None
    return launch


def outputs(signature: Signature, launch: Launch, *, portable: bool = False) -> list[Spec]:
    """The arrays that the framework must allocate: the results, then any workspace.

    A `portable` workspace serves every supported card, and not only this one.
    """
    workspace = launch.portable_workspace_per_matrix if portable else launch.workspace_per_matrix
    items = (*signature.results, Spec((workspace,), "uint8")) if workspace else signature.results
    return [Spec(signature.batch + shape, dtype) for shape, dtype in items]
