"""The operations that stream through their operands once."""

import itertools

import torch

from benchmarks.nn.case import Case, normal
from jaxlinalg import nn

_DTYPES = ("bfloat16", "float32")
_LAYERS = list(itertools.product((32, 4096), (4096, 14336), _DTYPES))
_VOCABULARY = 262144
_Q_HEADS, _KV_HEADS, _HEAD_SIZE, _CAPACITY = 32, 8, 128, 4096


def _of_x(function, shape, dtype, others=None, **options) -> Case:
    label = " ".join(["x".join(map(str, shape)), dtype, *options])
    return Case(
        function, label, lambda: {"x": normal(*shape, dtype=dtype)}, options, others=others or {}
    )


def _rms_norm(rows: int, n: int, dtype: str) -> Case:
    return Case(
        nn.rms_norm,
        f"{rows}x{n} {dtype}",
        lambda: {"x": normal(rows, n, dtype=dtype), "weight": normal(n, dtype=dtype)},
        others={"F.rms_norm": lambda x, weight: torch.rms_norm(x, (n,), weight, 1e-6)},
    )


def _rope(batch: int, tokens: int, dtype: str, **options: bool) -> Case:
    def make() -> dict[str, torch.Tensor]:
        x = normal(batch, tokens, _Q_HEADS, _HEAD_SIZE, dtype=dtype)
        return {"x": x, "positions": torch.randint(2**17, (batch, tokens), dtype=torch.int32)}

    label = " ".join([f"{batch}x{tokens}x{_Q_HEADS}x{_HEAD_SIZE}", dtype, *options])
    return Case(nn.rope, label, make, options)


def _caches(batch: int) -> dict[str, torch.Tensor]:
    shape = (batch, _CAPACITY, _KV_HEADS, _HEAD_SIZE)
    start = torch.randint(2**17, (batch,), dtype=torch.int32)
    return {"k_cache": normal(*shape), "v_cache": normal(*shape), "start": start}


def _kv_append(batch: int, tokens: int) -> Case:
    return Case(
        nn.kv_append,
        f"B={batch} T={tokens} bfloat16",
        lambda: (
            _caches(batch) | {name: normal(batch, tokens, _KV_HEADS, _HEAD_SIZE) for name in "kv"}
        ),
        least_bytes=8 * batch * tokens * _KV_HEADS * _HEAD_SIZE,
    )


def _qkv(batch: int, tokens: int) -> Case:
    heads = _Q_HEADS + 2 * _KV_HEADS

    def make() -> dict[str, torch.Tensor]:
        weights = {name: normal(_HEAD_SIZE) for name in ("q_weight", "k_weight")}
        return {"qkv": normal(batch, tokens, heads, _HEAD_SIZE), **weights, **_caches(batch)}

    label = f"B={batch} T={tokens} bfloat16"
    return Case(
        nn.qkv_norm_rope_cache, label, make, least_bytes=4 * batch * tokens * heads * _HEAD_SIZE
    )


_STEPS = [(1, 1), (16, 1), (1, 4096)]
CASES = [
    *(_rms_norm(*layer) for layer in _LAYERS),
    *(_of_x(nn.gelu, (rows, 2 * n), dtype, gated=True) for rows, n, dtype in _LAYERS),
    _of_x(nn.gelu, (4096, 14336), "bfloat16"),
    *(_rope(batch, 4096, dtype) for batch in (1, 4) for dtype in _DTYPES),
    *(_rope(4, 4096, dtype, interleaved=True) for dtype in _DTYPES),
    *(
        _of_x(nn.softmax, shape, dtype, {"torch.softmax": lambda x: x.softmax(-1)})
        for shape in [(1, _VOCABULARY), (32, _VOCABULARY), (256, _VOCABULARY), (16384, 4096)]
        for dtype in _DTYPES
    ),
    *(
        _of_x(nn.argmax, (rows, _VOCABULARY), dtype, {"torch.argmax": lambda x: x.argmax(-1)})
        for rows in (1, 32)
        for dtype in _DTYPES
    ),
    *(_kv_append(*step) for step in _STEPS),
    *(_qkv(*step) for step in _STEPS),
    Case(
        nn.weighted_sum,
        "8x4096x4096 bfloat16",
        lambda: {"x": normal(8, 4096, 4096), "w": normal(4096, 8)},
    ),
    *(_of_x(nn.quantize_q8_1, (4096, 14336), dtype) for dtype in _DTYPES),
    _of_x(nn.fourier_features, (2**20, 6), "float32"),
]
