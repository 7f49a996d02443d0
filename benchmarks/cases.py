"""The problems to time, and the least work that solving them takes."""

import re
from dataclasses import dataclass

import numpy as np

DTYPES = {"f32": "float32", "f64": "float64", "c64": "complex64", "c128": "complex128"}
OPS = ("cholesky", "qr", "geqrf", "eigh", "eigvalsh", "cho_solve")


@dataclass(frozen=True)
class Case:
    op: str
    batch: int
    rows: int
    cols: int  # for cho_solve, the number of right-hand sides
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
        return self.rows == self.cols or self.op in ("qr", "geqrf", "cho_solve")

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        """Of the operands."""
        factor = [(self.batch, self.rows, self.rows)] if self.op == "cho_solve" else []
        return [*factor, (self.batch, self.rows, self.cols)]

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
            "cho_solve": self.rows * (self.rows + 1) // 2 + 2 * whole,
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
            "cho_solve": self.rows**2 * self.cols,
        }[self.op]
        return self.batch * each
