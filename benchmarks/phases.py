"""Print where the GPU spends the time of one call: in each phase, and in each kernel of it.

python -m benchmarks.phases eigh 640x512 8x2048:f64
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch.profiler import ProfilerActivity, profile

import jaxlinalg
from benchmarks.cases import Case
from benchmarks.gpu_arguments import parse_cases
from benchmarks.inputs import make_operands

# A phase lasts from a kernel named here to the next such kernel.
_STARTS = {
    "reduce_panel": "reduction",
    "reduce_resident": "reduction",
    "reduce_on_grid": "reduction",
    "bidiagonalize": "reduction",
    "rotate_columns": "Jacobi",
    "solve_leaves": "divide and conquer",
    "form_pencil": "tridiagonal problem",
    "ReportValues": "back-transform",
    "factor_panel": "factorization",
    "factor_wide_panel": "factorization",
    "cholesky_": "factorization",
    "qr_in_registers": "factorization",
    "eigh_": "factorization",
}
# The same for eigh in two stages, the first of which has QR's panels.
_TWO_STAGE_STARTS = _STARTS | {
    "factor_panel": "reduction to a band",
    "factor_wide_panel": "reduction to a band",
    "chase_bulges": "bulge chasing",
}

Launches = Iterable[tuple[str, float]]


def _short_name(kernel: str) -> str:
    names = re.findall(r"cuda::(?:\w+::)?(\w+)", kernel.replace("(anonymous namespace)::", ""))
    names = names or [kernel]
    return str(names[1] if names[0] == "elementwise_kernel" else names[0])


def by_phase(launches: Launches) -> dict[str, Counter[str]]:
    """Nanoseconds in each kernel of each phase, from names and microseconds in launch order."""
    phases: dict[str, Counter[str]] = defaultdict(Counter)
    phase = "preparation"
    named = [(_short_name(kernel), microseconds) for kernel, microseconds in launches]
    starts = _TWO_STAGE_STARTS if "chase_bulges" in dict(named) else _STARTS
    for name, microseconds in named:
        phase = next((new for start, new in starts.items() if name.startswith(start)), phase)
        if name == "SetDiagonal" and phase == "factorization":
            phase = "forming Q"
        phases[phase][name] += round(1000 * microseconds)
    return phases


def _trace(case: Case) -> Launches:
    function, operands = getattr(jaxlinalg, case.op), make_operands(case, "cuda")
    function(*operands)
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        function(*operands)
        torch.cuda.synchronize()
    events = sorted(profiler.events(), key=lambda event: event.time_range.start)
    return [(e.name, e.time_range.elapsed_us()) for e in events if "jaxlinalg::" in e.name]


def main(argv: Sequence[str] | None = None) -> None:
    for case in parse_cases(__doc__, argv):
        print(case)
        for phase, kernels in by_phase(_trace(case)).items():
            parts = ", ".join(f"{name} {time / 1e6:.3f}" for name, time in kernels.most_common())
            print(f"  {phase:19} {kernels.total() / 1e6:8.3f} ms: {parts}")


if __name__ == "__main__":
    main()
