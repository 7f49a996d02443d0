"""Turn measurements into Markdown tables."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.cases import Case
from benchmarks.hardware import Hardware
from benchmarks.libraries import OURS, PEERS
from benchmarks.measure import Outcome, Refused, Timed, TooSlow

_LEGEND = """\
Times are ms per call, launch included. The speed-up is the fastest peer's time over {0}'s.
The floor is the longer of two times: moving the data once, and the arithmetic at the matmul rate.
">" marks a peer that took that long for a sliver of the batch, and what follows from that.
"!" marks an error beyond the bound that jaxlinalg promises; "error" is {0}'s, in eps."""


@dataclass(frozen=True)
class Row:
    case: Case
    outcomes: dict[str, Outcome]

    def fastest(self, among: Sequence[str] = PEERS) -> str | None:
        times = {
            name: outcome.seconds
            for name, outcome in self.outcomes.items()
            if name in among and not isinstance(outcome, Refused)
        }
        return min(times, key=times.__getitem__, default=None)

    def speed_up(self, library: str, among: Sequence[str] = PEERS) -> tuple[float, bool] | None:
        """The fastest peer's time over `library`'s, and whether that is only a lower bound."""
        ours, theirs = self.outcomes.get(library), self.outcomes.get(self.fastest(among) or "")
        if not isinstance(ours, Timed) or not isinstance(theirs, Timed | TooSlow):
            return None
        return theirs.seconds / ours.seconds, isinstance(theirs, TooSlow)


def describe(outcome: Outcome | None) -> str:
    if outcome is None:
        return "-"
    if isinstance(outcome, Refused):
        return "refused"
    milliseconds = f"{1e3 * outcome.seconds:.{3 if outcome.seconds < 0.1 else 4}g}"
    if isinstance(outcome, TooSlow):
        return f">{milliseconds}"
    return milliseconds if outcome.accurate else f"{milliseconds} !"


def _table(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the heading. The first column is aligned left and the others right."""
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    return "\n".join(
        f"| {' | '.join([line[0].ljust(first), *map(str.rjust, line[1:], others)])} |"
        for line in [lines[0], rule, *lines[1:]]
    )


def _ratio(value: float, lower_bound: bool) -> str:
    return f"{'>' if lower_bound else ''}{value:.2f}x"


def _verdict(row: Row, library: str, hardware: Hardware) -> list[str]:
    outcome, speed_up = row.outcomes[library], row.speed_up(library)
    if not isinstance(outcome, Timed):
        return ["-"] * 3
    # The floor is that of the factorization alone.
    share = "-" if row.case.gradient else f"{hardware.floor(row.case) / outcome.seconds:.1%}"
    return [_ratio(*speed_up) if speed_up else "-", share, f"{outcome.error:.1f}"]


def _times(rows: Sequence[Row], ours: Sequence[str], hardware: Hardware) -> str:
    heading = "value and gradient" if rows[0].case.gradient else "case"
    names = dict.fromkeys(name for row in rows for name in row.outcomes)
    lines = [[heading, *names, *(["speed-up", "share of floor", "error"] if ours else [])]]
    for row in rows:
        verdict = _verdict(row, ours[0], hardware) if ours else []
        lines.append([str(row.case), *(describe(row.outcomes.get(x)) for x in names), *verdict])
    return _table(lines)


def _summary(rows: Sequence[Row], ours: Sequence[str]) -> str:
    lines = [["speed-up", "geometric mean", "worst"]]
    for op in dict.fromkeys(row.case.op for row in rows):
        for library in ours:
            found = [s for row in rows if row.case.op == op and (s := row.speed_up(library))]
            if found:
                values, bounds = zip(*found, strict=True)
                mean = _ratio(statistics.geometric_mean(values), any(bounds))
                lines.append([f"{op}, {library}", mean, _ratio(*min(found))])
    return _table(lines) if len(lines) > 1 else ""


def _refusals(rows: Sequence[Row]) -> str:
    return "\n".join(
        f"{library} refused {row.case}: {outcome.reason}"
        for row in rows
        for library, outcome in row.outcomes.items()
        if isinstance(outcome, Refused)
    )


def _machine(hardware: Hardware) -> str:
    rates = ", ".join(
        f"{dtype} {rate * (8 if dtype.startswith('complex') else 2) / 1e12:.3g} TFLOP/s"
        for dtype, rate in hardware.multiply_adds_per_second.items()
    )
    return f"{hardware.name}: copy {hardware.bytes_per_second / 1e9:.0f} GB/s; matmul {rates}"


def report(rows: Sequence[Row], hardware: Hardware, host_seconds: dict[str, float]) -> str:
    ours = [library for library in OURS if library in rows[0].outcomes]
    host = ", ".join(f"{op} {1e6 * seconds:.1f} us" for op, seconds in host_seconds.items())
    parts = [
        _machine(hardware),
        _times(rows, ours, hardware),
        _LEGEND.format(ours[0]) if ours else "",
        _summary(rows, ours),
        host and f"Host time of an eager torch call on one 4x4 matrix: {host}",
        _refusals(rows),
    ]
    return "\n\n".join(filter(None, parts))
