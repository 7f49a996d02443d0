"""Time the libraries on one case, and check what each returned."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from benchmarks.cases import Case
from benchmarks.inputs import Operands, make_operands
from benchmarks.libraries import PEERS, Libraries, competes
from benchmarks.timing import time_once, time_steadily
from benchmarks.verdict import judge

_SLIVERS = (256, 16)  # A peer first gets a 256th of the batch, then a 16th.
LENIENCE = 8  # A peer that may yet be the fastest gets this many times the patience.


@dataclass(frozen=True)
class Timed:
    seconds: float
    error: float  # The worst of the matrices checked, in eps.
    accurate: bool


@dataclass(frozen=True)
class TooSlow:
    seconds: float  # Taken by a part of the batch, so a lower bound for the whole.


@dataclass(frozen=True)
class Refused:
    reason: str


Outcome = Timed | TooSlow | Refused


def slivers(library: str, case: Case) -> list[Case]:
    """What a peer is tried on first. A lone matrix may take another path than a batch."""
    sizes = [case.batch // divisor for divisor in _SLIVERS if library in PEERS]
    return [replace(case, batch=size, gradient=False) for size in sizes if size > 1]


def _probe(
    libraries: Libraries, name: str, case: Case, operands: Operands, patience: float, lead: float
) -> TooSlow | None:
    """Find out cheaply whether a call would outlast `patience`, as a loop on the host can.

    `lead` is the time of the fastest peer so far.
    """
    for sliver in slivers(name, case):
        call = libraries.bind(name, sliver, tuple(x[: sliver.batch] for x in operands))
        time_once(call)
        seconds, _ = time_once(call)
        if seconds * case.batch / sliver.batch <= patience:
            return None
        if seconds > lead or seconds * _SLIVERS[-1] > LENIENCE * patience:
            return TooSlow(seconds)
    return None


def _measure(libraries: Libraries, name: str, case: Case, operands: Operands) -> Timed:
    call = libraries.bind(name, case, operands)
    seconds, result = time_steadily(call)
    return Timed(seconds, *judge(case, operands, call.fetch(result)))


def race(
    libraries: Libraries, names: Sequence[str], case: Case, patience: float
) -> Iterator[tuple[str, Outcome]]:
    operands, lead = make_operands(case, libraries.device), math.inf
    for name in names:
        if not competes(name, case, libraries.device):
            continue
        outcome: Outcome
        try:
            too_slow = _probe(libraries, name, case, operands, patience, lead)
            outcome = too_slow or _measure(libraries, name, case, operands)
        except Exception as failure:  # Libraries refuse in many ways, and none should end the run.
            first_line = str(failure).partition("\n")[0]
            outcome = Refused(f"{type(failure).__name__}: {first_line[:160]}")
        if name in PEERS and isinstance(outcome, Timed):
            lead = min(lead, outcome.seconds)
        torch.cuda.empty_cache()  # A peer's workspace may be most of the card.
        yield name, outcome
