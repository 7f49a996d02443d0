"""The gated delta network and its scan, on a video model's frames."""

import itertools
from typing import Any

import torch

from benchmarks.nn.case import Case, normal
from jaxlinalg import nn

_HEADS, _TOKENS = 20, 880
_SIZES = list(itertools.product((112, 128), (3, 11, 121), ("bfloat16", "float32")))


def _gates(frames: int) -> dict[str, Any]:
    return {
        "beta": torch.rand(1, _HEADS, frames, _TOKENS),
        "decay": 0.8 + 0.2 * torch.rand(1, _HEADS, frames),
    }


def _scan(dim: int, frames: int, dtype: str, precision: str) -> Case:
    def make() -> dict[str, Any]:
        q, k, v = (normal(1, _HEADS, dim, frames * _TOKENS, dtype=dtype) for _ in range(3))
        return {"q": q, "k": k * _TOKENS**-0.5, "v": v} | _gates(frames)

    label = f"D={dim} F={frames} {dtype} {precision}"
    return Case(nn.delta_scan, label, make, {"precision": precision}, rounded=precision == "fast")


def _net(dim: int, frames: int, dtype: str) -> Case:
    def make() -> dict[str, Any]:
        angles = 2 * torch.pi * torch.rand(frames * _TOKENS, dim // 2)
        return {
            "qkv": normal(1, frames * _TOKENS, 3, _HEADS, dim, dtype=dtype),
            "q_weight": 0.5 + torch.rand(_HEADS * dim),
            "k_weight": 0.5 + torch.rand(_HEADS * dim),
            "cos": angles.cos().repeat_interleave(2, -1),
            "sin": torch.stack([-angles.sin(), angles.sin()], -1).flatten(-2),
        } | _gates(frames)

    return Case(nn.gated_delta_net, f"D={dim} F={frames} {dtype}", make)


CASES = [
    *(_scan(*sizes, "fast") for sizes in _SIZES),
    *(_scan(128, frames, "float32", "full") for frames in (3, 11, 121)),
    *(_net(*sizes) for sizes in _SIZES),
]
