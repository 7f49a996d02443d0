"""What the machine can do, measured in the run, and the floor that this puts under each case."""

import os
import platform
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from benchmarks.cases import Case
from benchmarks.libraries import torch_call
from benchmarks.timing import time_steadily

# Large enough to leave the last cache behind, and to keep every core busy.
_COPY_BYTES = {"cuda": 2**29, "cpu": 2**27}
_MATMUL_SIDE = {"cuda": 4096, "cpu": 768}


@dataclass(frozen=True)
class Hardware:
    name: str
    bytes_per_second: float  # Reads and writes together.
    multiply_adds_per_second: dict[str, float]  # By dtype.

    def floor(self, case: Case) -> float:
        """Seconds for the case's memory traffic or for its arithmetic, whichever takes longer."""
        return max(
            case.least_bytes / self.bytes_per_second,
            case.least_multiply_adds / self.multiply_adds_per_second[case.dtype],
        )


def _copy_rate(device: str) -> float:
    source = torch.ones(_COPY_BYTES[device] // 4, device=device)
    seconds, _ = time_steadily(torch_call(torch.empty_like(source).copy_, source))
    return 2 * source.nbytes / seconds


def _matmul_rate(device: str, dtype: str) -> float:
    side = _MATMUL_SIDE[device]
    a = torch.randn(side, side, dtype=getattr(torch, dtype), device=device)
    seconds, _ = time_steadily(torch_call(a.matmul, a))
    return side**3 / seconds


def measure_hardware(device: str, dtypes: Iterable[str]) -> Hardware:
    torch.set_float32_matmul_precision("highest")  # TF32 could not meet the promised accuracy.
    if device == "cuda":
        name = torch.cuda.get_device_name()
    else:
        name = f"{platform.machine()} CPU, {os.cpu_count()} cores"
    rates = {dtype: _matmul_rate(device, dtype) for dtype in sorted(dtypes)}
    return Hardware(name, _copy_rate(device), rates)
