"""gelu, weighted_sum, quantize_q8_1 and fourier_features."""

import struct

import numpy as np

from jaxlinalg import nn
from tests.nn.case import FLOATS, Case, label, normal


def gelu_reference(x, *, gated=False):
    x, gate = np.split(x, 2, -1) if gated else (x, 1)
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) * gate


def gelu(shape, dtype, *, scale=3, transformed=False, **options):
    def make(rng):
        return {"x": (scale * normal(rng, shape)).astype(dtype)}

    name = label(*shape, dtype, scale, *options)
    return Case(name, nn.gelu, gelu_reference, make, options, transformed=transformed)


def weighted_sum(shape, dtype, weight_dtype, **traits):
    *batch, terms, rows, _ = shape
    return Case(
        label(*shape, dtype, weight_dtype),
        nn.weighted_sum,
        lambda x, w: np.einsum("...re,...ern->...rn", w, x),
        lambda rng: {
            "x": normal(rng, shape, dtype),
            "w": normal(rng, (*batch, rows, terms), weight_dtype),
        },
        **traits,
    )


def quantize_reference(x):
    """GGML's loop. The format is defined by float32 arithmetic, so the bytes must be equal."""
    blocks = []
    for values in x.astype(np.float32).reshape(-1, 32):
        step = np.abs(values).max() / np.float32(127)
        scaled = (values * (1 / step if step else step)).astype(np.float64)
        q = [int(value + np.copysign(0.5, value)) for value in scaled]
        blocks.append(struct.pack("<ee32b", step, step * np.float32(sum(q)), *q))
    return np.frombuffer(b"".join(blocks), np.uint8).reshape(*x.shape[:-1], -1, 36)


def quantize(shape, dtype, **traits):
    def make(rng):
        x = normal(rng, shape).reshape(-1, 32)
        x[0] = 0
        x[1] = [127, *(np.arange(31) - 15.5)]  # halves
        x[2] *= 1e-4  # a step that is subnormal in float16
        return {"x": x.reshape(shape).astype(dtype)}

    name = label(*shape, dtype)
    return Case(name, nn.quantize_q8_1, quantize_reference, make, differentiable=False, **traits)


def fourier_reference(x, *, coords=3, freqs=8):
    waves = [
        f(x[..., c] * 2.0**e) for f in (np.sin, np.cos) for c in range(coords) for e in range(freqs)
    ]
    columns = list(np.moveaxis(x, -1, 0))
    return np.stack(columns[:coords] + waves + columns[coords:], -1)


def fourier(shape, dtype, *, transformed=False, **options):
    def make(rng):
        return {"x": normal(rng, shape, dtype)}

    name = label(*shape, dtype, *options.values())
    return Case(
        name, nn.fourier_features, fourier_reference, make, options, transformed=transformed
    )


CASES = [
    gelu((2, 3, 16), "float32", gated=True, transformed=True),
    gelu((50,), "float32", scale=1e15),
    *(gelu(shape, dtype) for dtype in FLOATS for shape in [(1,), (3, 1403), (5, 1000)]),
    *(gelu(shape, dtype, gated=True) for dtype in FLOATS for shape in [(2,), (9, 1402), (70, 160)]),
    weighted_sum((2, 3, 2, 8), "float32", "float32", transformed=True),
    weighted_sum((0, 2, 8), "float32", "float32"),
    *(
        weighted_sum(shape, dtype, weight_dtype)
        for dtype in FLOATS
        for shape, weight_dtype in [
            ((1, 1, 1), dtype),
            ((9, 5, 531), "float32"),
            ((4, 3, 800), "bfloat16"),
        ]
    ),
    quantize((2, 96), "float32", transformed=True),
    *(quantize((3, 7, 160), dtype) for dtype in FLOATS),
    fourier((2, 3, 5), "float32", transformed=True, freqs=4),
    fourier((70, 3), "bfloat16"),
    fourier((9, 40), "float32", coords=1, freqs=30),
    fourier((9, 2), "float32", coords=2, freqs=0),
]
