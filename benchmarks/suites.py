"""Named lists of cases."""

from tests.support.case import Benchmark
from tests.support.forms import BENCHMARKS

SUITES = ("small", "large", "report")

_CPU = "8192x3 1024x16 64x64 4x256"
_GPU = "262144x3 65536x8 16384x16 4096x32 1024x64 512x100 256x128"
_CPU_LARGE = "16x200 2x520"
_GPU_LARGE = "256x256 64x512 16x1024 1x2048 64x2048x64 1x100000x64"

_BATCHES = "64x256 640x512 60x1024 8x2048"
_SINGLES = "1x16 1x64 1x256 1x1024 1x4096 1x8192"
_OTHER_DTYPES = "4096x16:f64 16x1024:f64 1x4096:f64 64x256:c64"
_DERIVED = "4096x32 64x256"  # for what builds on the factorizations: gradients and solves


def _sizes(suite: str, benchmark: Benchmark, device: str, gradient: bool) -> str:
    if device == "cpu":
        return {"small": _CPU, "large": _CPU_LARGE, "report": f"{_CPU} 2x520 1024x8:f64"}[suite]
    small = benchmark.small_suite or _GPU
    if suite != "report":
        return small if suite == "small" else _GPU_LARGE
    if gradient or benchmark.derived:
        return _DERIVED
    return f"{small} {_BATCHES} {_SINGLES} {benchmark.also_reported} {_OTHER_DTYPES}"


def suite_cases(suite: str, op: str, device: str, gradient: bool = False) -> list[str]:
    benchmark = BENCHMARKS[op]
    return list(benchmark.cases(_sizes(suite, benchmark, device, gradient).split()))
