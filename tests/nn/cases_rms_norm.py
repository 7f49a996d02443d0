"""rms_norm on each size of team, and on rows that outgrow the registers."""

import numpy as np

from jaxlinalg import nn
from tests.nn.case import BFLOAT16, FLOATS, Case, label, normal


def reference(x, weight=1.0, *, eps=1e-6, dtype=None, round_normalized=False):
    y = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + eps)
    return (y.astype(BFLOAT16).astype(float) if round_normalized else y) * weight


def case(shape, input_dtype, weight_dtype, *, transformed=False, **options):
    def make(rng):
        x = {"x": normal(rng, shape, input_dtype)}
        return x | {"weight": normal(rng, shape[-1:], weight_dtype)} if weight_dtype else x

    name = label(*shape, input_dtype, weight_dtype, *options)
    shared = ("weight",) if weight_dtype else ()
    return Case(name, nn.rms_norm, reference, make, options, shared, transformed=transformed)


CASES = [
    case((2, 3, 40), "float32", "float32", transformed=True, eps=0.1),
    *(
        case(shape, dtype, dtype)
        for dtype in FLOATS
        for shape in [(1,), (131, 7), (5, 136), (3, 1031), (2, 14336), (1, 70001), (1, 70008)]
    ),
    case((3, 72), "float32", None),
    case((3, 72), "float32", "bfloat16", round_normalized=True),
    case((3, 72), "float32", "float32", dtype="bfloat16"),
    case((3, 72), "bfloat16", "float32", dtype="float32"),
]
