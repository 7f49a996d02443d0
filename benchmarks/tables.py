"""The manual's Markdown tables, from a recorded run."""

import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace

from benchmarks.cases import OPS, Case
from benchmarks.libraries import OURS
from benchmarks.measure import Outcome, Timed
from benchmarks.record import Run
from benchmarks.report import Row, describe

NAMES = {
    "jaxlinalg-torch": "jaxlinalg from PyTorch",
    "jaxlinalg-jax": "jaxlinalg from JAX",
    "jax": "JAX",
    "torch": "PyTorch",
    "torch-loop": "PyTorch, a call each",
    "cupy": "CuPy",
}
_PACKAGES = NAMES | {"cuda": "CUDA", "python": "Python"}
_FROM_TORCH, _FROM_JAX = OURS
_BLOCK = re.compile(r"(<!-- benchmark: (\S+) -->\n).*?(<!-- /benchmark -->)", re.DOTALL)


def label(case: Case) -> str:
    square = case.rows == case.cols and len(case.arguments) == 1
    sizes = " × ".join(map(str, (case.batch, case.rows, case.cols)[: 2 if square else 3]))
    return sizes if case.dtype == "float32" else f"{sizes}, {case.dtype}"


def machine(run: Run) -> str:
    versions = (f"{_PACKAGES.get(name, name)} {x}" for name, x in run.versions.items())
    tuning = " XLA's autotuner was off." if "jax" in run.versions and not run.autotune else ""
    return f"Measured on one {run.hardware.name}, with {', '.join(versions)}.{tuning}"


def plain_rows(run: Run, op: str) -> list[Row]:
    """Those of `op` at full precision, without a gradient."""
    rows = (row for row in run.rows if row.case.op == op and not row.case.gradient)
    return [row for row in rows if row.case.precision == "full"]


def _table(heading: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """Columns that are blank throughout are left out; with no lines, so is the table."""
    columns = [column for column in zip(heading, *lines, strict=True) if any(column[1:])]
    text = [f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)]
    return "\n".join([text[0], f"|---|{'--:|' * (len(columns) - 1)}", *text[1:]]) if text else ""


def _time(outcome: Outcome | None) -> str:
    return describe(outcome) if outcome else ""


def _error(outcome: Outcome | None) -> str:
    return f"{outcome.error:.1f}" if isinstance(outcome, Timed) else ""


def _ratio(speed_up: tuple[float, bool] | None) -> str:
    if not speed_up:
        return ""
    value, lower_bound = speed_up
    return f"{'>' * lower_bound}{value:.{2 if value < 1.1 else 1 if value < 20 else 0}f}×"


def _operation(run: Run, op: str) -> str:
    by_case = {row.case: row.outcomes for row in run.rows}

    def line(row: Row) -> list[str]:
        peer = row.fastest() or ""
        theirs, ours = row.outcomes.get(peer), row.outcomes.get(_FROM_TORCH)
        return [
            label(row.case),
            _time(ours),
            _time(row.outcomes.get(_FROM_JAX)),
            peer and f"{_time(theirs)} ({NAMES[peer]})",
            _ratio(row.speed_up(_FROM_TORCH)),
            f"{run.hardware.floor(row.case) / ours.seconds:.1%}" if isinstance(ours, Timed) else "",
            _error(ours),
            _error(theirs),
            _time(by_case.get(replace(row.case, precision="fast"), {}).get(_FROM_TORCH)),
        ]

    heading = ["Case", "jaxlinalg", "From JAX", "Fastest peer", "Speed-up", "Share of floor"]
    heading += ["Error", "Peer's error", '`"fast"`']
    lines = list(map(line, plain_rows(run, op)))
    columns = len(heading) - (not any(cells[-1] for cells in lines))
    return _table(heading[:columns], [cells[:columns] for cells in lines])


def _gradient(run: Run) -> str:
    """Each framework against itself, since their own costs of differentiation differ widely."""

    def line(row: Row) -> list[str]:
        cells = [f"`{row.case.op}` {label(row.case)}"]
        for ours, peer in ((_FROM_TORCH, "torch"), (_FROM_JAX, "jax")):
            times = (_time(row.outcomes.get(name)) for name in (ours, peer))
            cells += [*times, _ratio(row.speed_up(ours, [peer]))]
        return cells

    heading = ["Case", "From PyTorch", "PyTorch's own", "Speed-up"]
    heading += ["From JAX", "JAX's own", "Speed-up"]
    return _table(heading, (line(row) for row in run.rows if row.case.gradient))


def _summary(run: Run) -> str:
    def spread(op: str, library: str) -> list[str]:
        found = [ratio for row in plain_rows(run, op) if (ratio := row.speed_up(library))]
        if not found:
            return ["", ""]
        values, bounds = zip(*found, strict=True)
        mean = _ratio((statistics.geometric_mean(values), any(bounds)))
        return [mean, f"{_ratio(min(found))} to {_ratio(max(found))}"]

    lines = (
        [f"`{op}`", str(len(rows)), *spread(op, _FROM_TORCH), *spread(op, _FROM_JAX)]
        for op in OPS
        if (rows := plain_rows(run, op))
    )
    return _table(["Geometric mean", "Cases", "From PyTorch", "Range", "From JAX", "Range"], lines)


def _losses(run: Run) -> str:
    lines = [
        [
            f"`{op}` {label(row.case)}, {NAMES[library]}",
            _time(row.outcomes[library]),
            f"{_time(row.outcomes[peer])} ({NAMES[peer]})",
            _ratio(ratio),
        ]
        for op in OPS
        for row in plain_rows(run, op)
        for library in OURS
        if (peer := row.fastest()) and (ratio := row.speed_up(library)) and ratio[0] < 1
    ]
    table = _table(["Case", "jaxlinalg", "Fastest peer", "Speed-up"], lines)
    return table or "No peer was faster in any of these cases."


def blocks(run: Run) -> dict[str, str]:
    """Markdown by name. A block is empty if the run has nothing for it."""
    return {
        "machine": machine(run),
        "summary": _summary(run),
        **{op: _operation(run, op) for op in OPS},
        "gradient": _gradient(run),
        "losses": _losses(run),
    }


def fill(page: str, run: Run) -> str:
    """Replace what lies between each `<!-- benchmark: NAME -->` and `<!-- /benchmark -->`."""
    available = {name: text for name, text in blocks(run).items() if text}

    def replacement(found: re.Match[str]) -> str:
        if found[2] not in available:
            raise ValueError(f"asks for {found[2]}, but the runs give {', '.join(available)}")
        return f"{found[1]}\n{available[found[2]]}\n\n{found[3]}"

    filled, count = _BLOCK.subn(replacement, page)
    if not count or {page.count("<!-- benchmark:"), page.count("<!-- /benchmark")} != {count}:
        raise ValueError("needs pairs of lines <!-- benchmark: NAME --> and <!-- /benchmark -->")
    return filled
