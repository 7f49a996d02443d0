"""What the examples share: the choice of device, and timing."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import jaxlinalg

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave memory for PyTorch.


def choose_device(framework_sees_gpu: bool) -> str:
    try:
        jaxlinalg.route("qr", (1, 1), "float32", device="cuda")
    except RuntimeError:  # Built without nvcc.
        return "cpu"
    return "cuda" if framework_sees_gpu else "cpu"


def median_seconds(call: Callable[[], Any], wait: Callable[[Any], object]) -> float:
    """Of up to 21 calls, or as many as start within 0.3 s. `wait` gets each result."""
    samples: list[float] = []
    while len(samples) < 21 and sum(samples) < 0.3:
        began = time.perf_counter()
        wait(call())
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


def wait_for_torch(tensor: Any) -> None:
    if tensor.is_cuda:
        import torch

        torch.cuda.synchronize()


def print_gain(
    task: str, device: str, wait: Callable[[Any], object], ways: dict[str, Callable[[], Any]]
) -> None:
    """Time each way of doing `task`, and compare the others with the first."""
    print(f"\n{task}, on the {'GPU' if device == 'cuda' else 'CPU'}:")
    first = None
    for name, call in ways.items():
        wait(call())
        seconds = median_seconds(call, wait)
        gain = f"  gain {seconds / first:.1f}x" if first else ""
        print(f"  {name:36}{1e3 * seconds:10.3f} ms{gain}")
        first = first or seconds
