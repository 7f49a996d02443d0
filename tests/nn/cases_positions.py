"""rope, kv_append and qkv_norm_rope_cache."""

import numpy as np

from jaxlinalg import nn
from tests.nn.case import FLOATS, HIGHEST, LOWEST, Case, label, normal, pick
from tests.nn.cases_rms_norm import reference as rms_norm_reference

CACHES = ("k_cache", "v_cache")


def rope_reference(
    x, positions, inv_freq=None, *, base=10000.0, rotary_dim=None, interleaved=False
):
    y, rotated = x.copy(), rotary_dim or x.shape[-1]
    for i in range(rotated // 2):
        frequency = base ** (-2 * i / rotated) if inv_freq is None else inv_freq[i]
        a, b = (2 * i, 2 * i + 1) if interleaved else (i, i + rotated // 2)
        turned = (x[..., a] + 1j * x[..., b]) * np.exp(1j * frequency * positions[..., None])
        y[..., a], y[..., b] = turned.real, turned.imag
    return y


def frequencies(rng, pairs, zeros):
    return {"inv_freq": np.pad(rng.random(pairs - zeros, np.float32), (0, zeros))}


def rope(shape, dtype, *, reach=HIGHEST, zeros=None, transformed=False, **options):
    def make(rng):
        arrays = {
            "x": normal(rng, shape, dtype),
            "positions": rng.integers(-reach, reach, shape[:-2], np.int32),
        }
        pairs = options.get("rotary_dim", shape[-1]) // 2
        return arrays if zeros is None else arrays | frequencies(rng, pairs, zeros)

    name, shared = label(*shape, dtype, zeros, *options), ("inv_freq",) * (zeros is not None)
    return Case(name, nn.rope, rope_reference, make, options, shared, transformed=transformed)


def append_reference(k_cache, v_cache, k, v, start):
    for b, t in np.ndindex(k.shape[:2]):
        if (first := int(pick(start, (b,)))) >= 0:
            slot = (first + t) % k_cache.shape[1]
            k_cache[b, slot], v_cache[b, slot] = k[b, t], v[b, t]
    return k_cache, v_cache


def caches(rng, shape, dtype):
    """Half of the slots hold NaN, as unused ones may."""
    arrays = {name: normal(rng, shape, dtype) for name in CACHES}
    for cache in arrays.values():
        cache[:, ::2] = np.nan
    return arrays


def append(tokens, capacity, head_shape, start, dtype, cache_dtype, **traits):
    def make(rng):
        new = {name: normal(rng, (len(start), tokens, *head_shape), dtype) for name in "kv"}
        old = caches(rng, (len(start), capacity, *head_shape), cache_dtype)
        return old | new | {"start": np.array(start, np.int32)}

    name = label(tokens, capacity, *head_shape, dtype, cache_dtype)
    return Case(name, nn.kv_append, append_reference, make, updated=CACHES, **traits)


def qkv_reference(qkv, q_weight, k_weight, k_cache, v_cache, start, *, eps=1e-6, **rotation):
    kv_heads = k_cache.shape[2]
    q, k, v = np.split(rms_norm_reference(qkv, eps=eps), [-2 * kv_heads, -kv_heads], 2)
    positions = start.astype(np.int64)[..., None] + np.arange(qkv.shape[1])
    q, k = (rope_reference(x, positions, **rotation) for x in (q * q_weight, k * k_weight))
    return q, *append_reference(k_cache, v_cache, k, v, start)


def qkv(tokens, capacity, heads, start, dtypes, *, zeros=None, transformed=False, **options):
    q_heads, kv_heads, size = heads
    dtype, weight_dtype, cache_dtype = dtypes

    def make(rng):
        return {
            "qkv": normal(rng, (len(start), tokens, q_heads + 2 * kv_heads, size), dtype),
            "q_weight": normal(rng, size, weight_dtype),
            "k_weight": normal(rng, size, dtype),
            **caches(rng, (len(start), capacity, kv_heads, size), cache_dtype),
            "start": np.array(start, np.int32),
            **({} if zeros is None else frequencies(rng, size // 2, zeros)),
        }

    name = label(tokens, capacity, *heads, *dtypes, zeros, *options)
    function, shared = nn.qkv_norm_rope_cache, ("q_weight", "k_weight")
    return Case(
        name, function, qkv_reference, make, options, shared, CACHES, transformed=transformed
    )


STARTS = [0, 5, -1, HIGHEST, LOWEST, 1000]
SINGLE = ("float32",) * 3
CASES = [
    rope((2, 3, 2, 8), "float32", reach=20, zeros=0, transformed=True),
    *(
        rope(shape, dtype, **options)
        for dtype in FLOATS
        for shape, options in [
            ((1, 1, 2), {}),
            ((2, 5, 11, 128), {}),
            ((2, 3, 9, 64), {"interleaved": True, "base": 1e6}),
            ((2, 3, 3, 44), {"rotary_dim": 16}),
            ((2, 3, 3, 31), {"rotary_dim": 10}),
            ((2, 3, 3, 31), {"rotary_dim": 14, "interleaved": True}),
            ((2, 3, 5, 48), {"zeros": 17}),
        ]
    ),
    append(3, 5, (2, 4), [4, -1], "float32", "float32", transformed=True),
    append(0, 5, (2, 4), STARTS, "float32", "float32"),
    *(
        append(tokens, 7, head_shape, STARTS, dtype, cache_dtype)
        for tokens, head_shape in [(1, (3, 5)), (4, (2, 64)), (17, (1, 8))]
        for dtype in FLOATS
        for cache_dtype in FLOATS
    ),
    qkv(3, 5, (2, 1, 8), [4, 9], SINGLE, transformed=True, eps=0.1),
    qkv(1, 7, (32, 8, 128), STARTS, ("bfloat16",) * 3),
    qkv(2, 7, (5, 5, 256), STARTS, SINGLE, zeros=96),
    qkv(9, 4, (3, 1, 520), STARTS, SINGLE, interleaved=True, base=500.0),
    qkv(90, 100, (6, 3, 23), STARTS[:3], SINGLE, rotary_dim=10),
    qkv(90, 100, (6, 3, 72), STARTS[:3], SINGLE),
    qkv(3, 7, (6, 3, 23), STARTS, SINGLE, rotary_dim=10),
    qkv(3, 7, (6, 3, 24), STARTS, ("float32", "bfloat16", "bfloat16")),
    qkv(3, 7, (1, 2, 2), STARTS, ("bfloat16", "float32", "float32")),
]
