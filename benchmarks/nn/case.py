"""One call to be timed."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class Case:
    """`function(**make(), **options)`, where `make` gives tensors on the default device."""

    function: Callable[..., Any]
    label: str
    make: Callable[[], dict[str, Any]]
    options: dict[str, Any] = field(default_factory=dict)
    # The least traffic to memory, if that is not the size of the operands and results.
    least_bytes: int | None = None
    # Further PyTorch functions to time, by name. Each takes the tensors that `make` gives.
    others: dict[str, Callable[..., Any]] = field(default_factory=dict)
    formula_fits: bool = True  # False if the plain formula would exhaust the memory
    rounded: bool = False  # whether bfloat16 is involved, though no tensor has that dtype

    @property
    def op(self) -> str:
        return self.function.__name__


def all_cases() -> list[Case]:
    paths = sorted(Path(__file__).parent.glob("cases_*.py"))
    modules = [importlib.import_module(f"benchmarks.nn.{path.stem}") for path in paths]
    return [case for module in modules for case in module.CASES]


def normal(*shape: int, dtype: str = "bfloat16") -> torch.Tensor:
    return torch.randn(shape, dtype=getattr(torch, dtype))
