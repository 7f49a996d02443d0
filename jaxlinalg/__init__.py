"""Batched eigh, QR and Cholesky on the GPU, for JAX, PyTorch and NumPy arrays."""

from jaxlinalg._api import (
    cholesky,
    cholesky_ex,
    eigh,
    eigh_ex,
    eigvalsh,
    geqrf,
    householder_product,
    qr,
)
from jaxlinalg._route import route

__version__ = "0.1.0"

__all__ = [
    "cholesky",
    "cholesky_ex",
    "eigh",
    "eigh_ex",
    "eigvalsh",
    "geqrf",
    "householder_product",
    "qr",
    "route",
]
