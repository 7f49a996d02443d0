"""Time one library on one case, and check what it returned."""

from dataclasses import dataclass

import numpy as np

from benchmarks import gradients, residuals
from benchmarks.cases import Case
from benchmarks.libraries import PEERS, bind
from benchmarks.residuals import Array
from benchmarks.timing import time_once, time_steadily

_SLIVERS = (256, 16)  # A peer first gets a 256th of the batch, then a 16th.
_CHECKED_MATRICES = 128
_CHECKED_ENTRIES = 2**17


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


def _probe(library: str, case: Case, a: Array, device: str, patience: float) -> TooSlow | None:
    """Find out cheaply whether a call would outlast `patience`, as a loop on the host can."""
    for divisor in _SLIVERS:
        if len(a) < 2 * divisor:  # A lone matrix may take another path than a batch.
            continue
        call = bind(library, case.op, a[: len(a) // divisor], device, case.gradient)
        time_once(call)
        seconds, _ = time_once(call)
        if seconds * divisor <= patience:
            return None
        if seconds * _SLIVERS[-1] > patience:
            return TooSlow(seconds)
    return None


def _check(case: Case, a: Array, outputs: list[Array]) -> tuple[float, bool]:
    """Every output must be finite; residuals are taken across the batch, both ends included."""
    if not all(np.isfinite(x).all() for x in outputs):
        return np.inf, False
    count = np.clip(_CHECKED_ENTRIES // a[0].size, 2, _CHECKED_MATRICES)
    chosen = np.unique(np.linspace(0, len(a) - 1, count, dtype=int))
    a, outputs = a[chosen], [x[chosen] for x in outputs]
    results = outputs[:-1] if case.gradient else outputs
    errors = residuals.errors(case.op, a, results)
    if case.precision == "fast":
        allowed = residuals.fast_allowances(case.op, a, results, errors)
    else:
        allowed = residuals.allowances(case.op, a, errors)
    if case.gradient:
        errors = np.maximum(errors, gradients.errors(case.op, a, results, outputs[-1]))
    return errors.max(), bool((errors <= allowed).all())


def measure(library: str, case: Case, a: Array, device: str, patience: float) -> Outcome:
    try:
        if library in PEERS and (too_slow := _probe(library, case, a, device, patience)):
            return too_slow
        call = bind(library, case.op, a, device, case.gradient, case.precision)
        seconds, result = time_steadily(call)
        outputs = call.fetch(result)
    except Exception as failure:  # Libraries refuse in many ways, and none should end the run.
        first_line = str(failure).partition("\n")[0]
        return Refused(f"{type(failure).__name__}: {first_line[:160]}")
    return Timed(seconds, *_check(case, a, outputs))
