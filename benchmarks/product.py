"""Time the kernels' matrix product beside torch.matmul, and measure the error of both.

    python -m benchmarks.product
    python -m benchmarks.product --dtypes float64 complex64

Errors are relative, in the Frobenius norm.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from benchmarks.cases import DTYPES
from benchmarks.libraries import torch_call
from benchmarks.timing import time_steadily
from tests.support.product import Factor, prepare


class Shape(NamedTuple):
    batch: int
    rows: int
    cols: int
    depth: int
    left_adjoint: bool = False
    right_adjoint: bool = False

    def __str__(self) -> str:
        form = "".join("H" if adjoint else "N" for adjoint in self[4:])
        return f"{self.batch}x{self.rows}x{self.cols}x{self.depth} {form}"


SHAPES = (
    Shape(1, 4096, 4096, 4096),
    Shape(64, 512, 512, 512, right_adjoint=True),
    # The two products of a block reflector, and a panel's deep sum.
    Shape(16, 128, 2048, 2048, left_adjoint=True),
    Shape(16, 2048, 2048, 128),
    Shape(1, 32, 64, 262144, left_adjoint=True),
)


def _factor(shape: Sequence[int], adjoint: bool, dtype: torch.dtype, device: str) -> Factor:
    matrices = torch.randn(shape, dtype=dtype, device=device)
    return Factor(matrices.mT.contiguous() if adjoint else matrices, adjoint)


def _compare(shape: Shape, dtype: torch.dtype, device: str) -> list[str]:
    """TFLOP/s and the error in eps: ours, then PyTorch's."""
    batch, rows, cols, depth = shape[:4]
    left = _factor((batch, rows, depth), shape.left_adjoint, dtype, device)
    right = _factor((batch, depth, cols), shape.right_adjoint, dtype, device)
    x, y = (f.matrices.mH if f.adjoint else f.matrices for f in (left, right))
    wide = torch.promote_types(dtype, torch.float64)
    exact = x[-1].to(wide) @ y[-1].to(wide)
    result = x.new_empty(batch, rows, cols)
    flops = (8 if dtype.is_complex else 2) * batch * rows * cols * depth

    def measure(multiply: Callable[[], object]) -> list[str]:
        result.fill_(torch.nan)
        seconds, _ = time_steadily(torch_call(lambda _: multiply(), result))
        error = float((result[-1] - exact).norm() / exact.norm()) / torch.finfo(dtype).eps
        # Double precision has no wider reference here.
        return [f"{flops / seconds / 1e12:.3g}", "-" if wide == dtype else f"{error:.1f}"]

    scratch = x.new_empty(batch, 2**20)
    ours = measure(prepare(left, right, result, scratch=scratch))
    return ours + measure(lambda: torch.matmul(x, y, out=result))


def _print_row(*cells: object) -> None:
    widths = (28, 10, 7, 11, 13, 17)
    padded = (f"{cell!s:{width}}" for cell, width in zip(cells, widths, strict=True))
    print(f"| {' | '.join(padded)} |", flush=True)


def report(shapes: Sequence[Shape], dtypes: Sequence[str], device: str) -> None:
    columns = ("TFLOP/s", "error (eps)", "torch TFLOP/s", "torch error (eps)")
    _print_row("batch x rows x cols x depth", "dtype", *columns)
    _print_row(*["---"] * 6)
    for name in dtypes:
        for shape in shapes:
            _print_row(shape, name, *_compare(shape, getattr(torch, name), device))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.product",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES.values(), default=["float32"])
    args = parser.parse_args(argv)
    if not torch.cuda.is_available():
        parser.error("needs a GPU that PyTorch can use")
    print(torch.cuda.get_device_name(), end="\n\n")
    report(SHAPES, args.dtypes, "cuda")
    return 0


if __name__ == "__main__":
    sys.exit(main())
