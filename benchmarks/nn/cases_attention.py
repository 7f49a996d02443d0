"""Decode and prefill, beside PyTorch's own fused attention."""

import functools
import itertools

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.nn.case import Case, normal
from jaxlinalg import nn


def _sdpa(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    grouped = q.shape[1] != k.shape[1]
    return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)


def _case(
    label: str, q: tuple[int, ...], cache: tuple[int, ...], dtype: str, causal: bool = False
) -> Case:
    shapes = {"q": q, "k": cache, "v": cache}
    # In float32, PyTorch copies the cache for each head of a group.
    is_fused = dtype == "bfloat16" or q[2] == cache[2]
    return Case(
        nn.attention,
        f"{label} {q[2]}/{cache[2]}x{q[3]} {dtype}",
        lambda: {name: normal(*shape, dtype=dtype) for name, shape in shapes.items()},
        {"causal": causal},
        others={"sdpa": functools.partial(_sdpa, causal=causal)} if is_fused else {},
    )


def _decode(heads: tuple[int, int, int], length: int, batch: int, dtype: str) -> Case:
    q, cache = (batch, 1, heads[0], heads[2]), (batch, length, *heads[1:])
    return _case(f"decode {batch}x{length}", q, cache, dtype)


def _prefill(depth: int, kv_heads: int, dtype: str, causal: bool) -> Case:
    q, cache = (1, 4096, 32, depth), (1, 4096, kv_heads, depth)
    return _case("prefill causal" if causal else "prefill full", q, cache, dtype, causal)


_HEADS = ((32, 8, 128), (16, 8, 256))

CASES = [
    *itertools.starmap(_decode, itertools.product(_HEADS, (1024, 32768), (1, 16), ["bfloat16"])),
    *(_decode(heads, 32768, 1, "float32") for heads in _HEADS),
    *itertools.starmap(
        _prefill, itertools.product((64, 128), (8, 32), ["bfloat16"], (True, False))
    ),
    *(_prefill(depth, 32, "float32", True) for depth in (64, 128)),
]
