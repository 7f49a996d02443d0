"""The problems to time, their inputs, and the least work that solving them takes."""

import re
from dataclasses import dataclass

import numpy as np

from benchmarks.families import Matrix, matrices

DTYPES = {"f32": "float32", "f64": "float64", "c64": "complex64", "c128": "complex128"}

_CPU = "8192x3 1024x16 64x64 4x256"
_GPU = "262144x3 65536x8 16384x16 4096x32 1024x64 512x100 256x128"
# Cholesky is so cheap that it needs more matrices to outlast a launch.
_GPU_CHOLESKY = "1048576x3 262144x8 65536x16 16384x32 4096x64 2048x100 1024x128"
_CPU_LARGE = "16x200 2x520"
_GPU_LARGE = "256x256 64x512 16x1024 1x2048 64x2048x64 1x100000x64"

SUITES = ("small", "large")

# A batch repeats this many matrices: cheap to draw, and prime, so that no two warps are alike.
_DISTINCT = 127
_DISTINCT_ENTRIES = 2**21  # Large matrices get fewer.


def suite_cases(suite: str, op: str, device: str) -> list[str]:
    if suite == "large":
        return (_GPU_LARGE if device == "cuda" else _CPU_LARGE).split()
    on_gpu = _GPU_CHOLESKY if op == "cholesky" else _GPU
    return (on_gpu if device == "cuda" else _CPU).split()


@dataclass(frozen=True)
class Case:
    op: str
    batch: int
    rows: int
    cols: int
    dtype: str
    gradient: bool = False  # whether to time the value and a gradient
    precision: str = "full"  # jaxlinalg's; the peers have only one

    @classmethod
    def parse(cls, op: str, text: str, gradient: bool = False, precision: str = "full") -> "Case":
        """Read BATCHxN or BATCHxROWSxCOLS, with an optional :DTYPE."""
        size = r"([1-9]\d*)"
        found = re.fullmatch(rf"{size}x{size}(?:x{size})?(?::({'|'.join(DTYPES)}))?", text)
        if not found:
            raise ValueError(
                f"got the case {text!r}; it needs the form BATCHxN[:DTYPE] or "
                f"BATCHxROWSxCOLS[:DTYPE], with a DTYPE among {', '.join(DTYPES)}"
            )
        batch, rows, cols, dtype = found.groups()
        sizes = int(batch), int(rows), int(cols or rows)
        return cls(op, *sizes, DTYPES[dtype or "f32"], gradient, precision)

    def __str__(self) -> str:
        fast = " fast" if self.precision == "fast" else ""
        return f"{self.op} {self.batch}x{self.rows}x{self.cols} {self.dtype}{fast}"

    @property
    def well_posed(self) -> bool:
        return self.rows == self.cols or self.op in ("qr", "geqrf")

    def make_input(self) -> Matrix:
        shape = (self.rows, self.cols)
        count = min(self.batch, _DISTINCT, _DISTINCT_ENTRIES // (self.rows * self.cols) + 1)
        distinct = matrices(self.op, ["random"] * count, shape, self.dtype)
        return np.resize(distinct, (self.batch, *shape))

    @property
    def least_bytes(self) -> int:
        """What must be read of the input, once, and written of the outputs, once."""
        whole, k = self.rows * self.cols, min(self.rows, self.cols)
        triangle = k * (k + 1) // 2
        entries = {
            "cholesky": triangle + whole,
            "qr": whole + k * (self.rows + self.cols),
            "geqrf": 2 * whole + k,
            "eigh": triangle + whole,
            "eigvalsh": triangle,
        }[self.op]
        values = k * np.finfo(self.dtype).bits // 8 if self.op.startswith("eig") else 0
        return self.batch * (entries * np.dtype(self.dtype).itemsize + values)

    @property
    def least_multiply_adds(self) -> float:
        """LAPACK's leading terms; for eigh, only the reduction and the back-transformation."""
        k = min(self.rows, self.cols)
        reflectors = max(self.rows, self.cols) * k**2 - k**3 / 3
        each = {
            "cholesky": k**3 / 6,
            "qr": reflectors + self.rows * k**2 - k**3 / 3,
            "geqrf": reflectors,
            "eigh": 5 * k**3 / 3,
            "eigvalsh": 2 * k**3 / 3,
        }[self.op]
        return self.batch * each
