"""Wall time of asynchronous calls."""

import statistics
import time
from typing import Any

from benchmarks.libraries import Call

_ROUNDS = 5
_ROUND_SECONDS = 0.01
_CALLS_PER_ROUND = 200  # Few enough for the driver's launch queue to hold them all.


def time_once(call: Call, repeats: int = 1) -> tuple[float, Any]:
    """Seconds per call for `repeats` calls in a row, and the last result."""
    began = time.perf_counter()
    for _ in range(repeats):
        result = call.launch()
    call.wait(result)
    return (time.perf_counter() - began) / repeats, result


def time_steadily(call: Call) -> tuple[float, Any]:
    """The median seconds per call after a warm-up, launch included, and the last result."""
    time_once(call)
    seconds, result = time_once(call)
    if seconds > _ROUNDS * _ROUND_SECONDS:
        return seconds, result
    repeats = min(int(_ROUND_SECONDS / seconds) + 1, _CALLS_PER_ROUND)
    samples = []
    for _ in range(_ROUNDS):
        seconds, result = time_once(call, repeats)
        samples.append(seconds)
    return statistics.median(samples), result


def time_on_host(call: Call) -> float:
    """The median seconds until a call returns, without waiting for the device to finish it."""
    samples = []
    for _ in range(2 * _ROUNDS):
        began = time.perf_counter()
        for _ in range(_CALLS_PER_ROUND):
            result = call.launch()
        samples.append((time.perf_counter() - began) / _CALLS_PER_ROUND)
        call.wait(result)
    return statistics.median(samples)
