"""The operations that work row by row."""

import itertools

from benchmarks.nn.case import Case, normal
from jaxlinalg import nn

_DTYPES = ("bfloat16", "float32")
_LAYERS = list(itertools.product((32, 4096), (4096, 14336), _DTYPES))


def _rms_norm(rows: int, n: int, dtype: str) -> Case:
    return Case(
        nn.rms_norm,
        f"{rows}x{n} {dtype}",
        lambda: {"x": normal(rows, n, dtype=dtype), "weight": normal(n, dtype=dtype)},
    )


CASES = [
    *(_rms_norm(*layer) for layer in _LAYERS),
]
