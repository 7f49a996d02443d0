"""A run on file, in JSON Lines: the machine and the versions, then a line for each case."""

import json
import math
import platform
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

import torch

from benchmarks.cases import Case
from benchmarks.hardware import Hardware
from benchmarks.measure import Outcome, Refused, Timed, TooSlow
from benchmarks.report import Row


@dataclass(frozen=True)
class Run:
    hardware: Hardware
    versions: dict[str, str]
    autotune: bool  # whether XLA tuned its products
    rows: list[Row]


def _versions() -> dict[str, str]:
    names = [name for name in ("jaxlinalg", "jax", "torch", "cupy") if name in sys.modules]
    found = {name: str(sys.modules[name].__version__) for name in names}
    cuda = {"cuda": torch.version.cuda} if torch.version.cuda else {}
    return found | cuda | {"python": platform.python_version()}


def _write(file: TextIO, line: dict[str, Any]) -> None:
    print(json.dumps(line, allow_nan=False), file=file, flush=True)


def write_heading(file: TextIO, hardware: Hardware, autotune: bool) -> None:
    _write(file, {"hardware": asdict(hardware), "versions": _versions(), "autotune": autotune})


def write_row(file: TextIO, row: Row) -> None:
    """JSON has no infinity, so the error of a malformed result is null."""
    outcomes = {
        library: {key: None if x == math.inf else x for key, x in asdict(outcome).items()}
        for library, outcome in row.outcomes.items()
    }
    _write(file, {"case": asdict(row.case), "outcomes": outcomes})


def _outcome(fields: dict[str, Any]) -> Outcome:
    kind = Refused if "reason" in fields else Timed if "error" in fields else TooSlow
    values: dict[str, Any] = {key: math.inf if x is None else x for key, x in fields.items()}
    return kind(**values)


def read_run(path: Path) -> Run:
    try:
        heading, *lines = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        rows = [
            Row(Case(**line["case"]), {k: _outcome(x) for k, x in line["outcomes"].items()})
            for line in lines
        ]
        hardware = Hardware(**heading["hardware"])
        return Run(hardware, heading["versions"], heading.get("autotune", True), rows)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} was not written by python -m benchmarks --json") from error
