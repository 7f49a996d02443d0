"""Batched eigh, QR and Cholesky on the GPU, for JAX, PyTorch, NumPy and CuPy arrays."""

import importlib
from types import ModuleType

from jaxlinalg._api import (
    cho_solve,
    cholesky,
    cholesky_ex,
    eigh,
    eigh_ex,
    eigvalsh,
    geqrf,
    householder_product,
    matrix_function,
    qr,
    solve_triangular,
)
from jaxlinalg._interchange import to_jax, to_torch
from jaxlinalg._patch import patch
from jaxlinalg._route import route

__version__ = "0.1.0"

__all__ = [
    "cho_solve",
    "cholesky",
    "cholesky_ex",
    "eigh",
    "eigh_ex",
    "eigvalsh",
    "geqrf",
    "householder_product",
    "matrix_function",
    "patch",
    "qr",
    "route",
    "solve_triangular",
    "to_jax",
    "to_torch",
]


def __getattr__(name: str) -> ModuleType:
    """`jaxlinalg.nn`, and the two layers that import their framework, load on first use."""
    if name in ("jax", "nn", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
