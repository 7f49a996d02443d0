"""softmax and argmax, on rows that take part of a warp, a block, and several blocks."""

import numpy as np

from jaxlinalg import nn
from tests.nn.case import FLOATS, HIGHEST, LOWEST, Case, label, normal, pick


def softmax_reference(x, length=None, causal_offset=None, span=None, *, dtype=None):
    y, j = np.zeros_like(x), np.arange(x.shape[-1])
    for row in np.ndindex(x.shape[:-1]):
        seen = j < (np.inf if length is None else pick(length, row))
        if causal_offset is not None:
            position = int(pick(causal_offset, row)) + row[-1]
            first, last = (0, -1) if span is None else map(int, pick(span, row, 1))
            seen &= (j <= position) | ((first <= j) & (j <= last) & (first <= position <= last))
        entries = x[row][seen]
        if (entries != -np.inf).any():
            weights = np.exp(entries - entries.max())
            y[row][seen] = weights / weights.sum()
    return y


def softmax(shape, input_dtype, name="", edit=None, *, dtype=None, traits=None, **masks):
    def make(rng):
        x = 3 * normal(rng, shape)
        arrays = {name: np.array(values, np.int32) for name, values in masks.items()}
        if masks:
            x[softmax_reference(np.zeros(shape), **arrays) == 0] = np.nan
        if edit:
            edit(x)
        return {"x": x.astype(input_dtype), **arrays}

    name = label(*shape, input_dtype, name, dtype, *masks)
    return Case(name, nn.softmax, softmax_reference, make, {"dtype": dtype}, **(traits or {}))


def extremes(x):
    x[0] += 1e4
    x[1] -= 1e30
    x[2, : x.shape[1] * 3 // 4] = -np.inf
    x[3] = -np.inf
    x[4, 1] = np.nan


def argmax_reference(x, banned=None, count=None):
    indices = np.empty(x.shape[:-1], np.int32)
    for row in np.ndindex(indices.shape):
        ids = [] if banned is None else pick(banned, row, 1)
        ids = ids if count is None else ids[: max(0, pick(count, row))]
        order = np.argsort(-x[row], kind="stable")  # NaN comes last.
        order = order[~np.isin(order, ids)]
        indices[row] = order[0] if len(order) else -1
    return indices


def argmax(n, dtype, rows=8, *, bans=True, **traits):
    def make(rng):
        x = normal(rng, (rows, n)).round(1)  # with ties
        x[0] = np.nan
        x[1, : n - 1], x[1, n - 1] = np.nan, -np.inf
        x[2], x[2, n // 2 :] = -0.0, 0.0
        x[3, ::2] = np.nan
        if not bans:
            return {"x": x.astype(dtype)}
        best = np.argsort(-x, kind="stable")[:, :40]
        strays = np.tile([-1, n, LOWEST, HIGHEST], (rows, 1))
        banned = np.concatenate([strays, best[:, :1], best], 1).astype(np.int32)
        count = np.resize(np.array([7, 0, 6, HIGHEST, LOWEST, 5, 30, 99], np.int32), rows)
        return {"x": x.astype(dtype), "banned": banned, "count": count}

    name = label(rows, n, dtype, bans)
    return Case(name, nn.argmax, argmax_reference, make, differentiable=False, **traits)


def only_the_end_is_allowed(rng):
    return {
        "x": np.full((2, 9000), np.nan, np.float32),
        "banned": rng.permutation(8990).astype(np.int32),
    }


TRANSFORMED = {"transformed": True}
CASES = [
    softmax((2, 3, 12), "float32", length=[5, 12], traits=TRANSFORMED),
    softmax(
        (2, 3, 4, 12),
        "float32",
        length=[9, 5],
        causal_offset=2,
        span=[3, 6],
        traits=TRANSFORMED | {"shared": ("causal_offset", "span")},
    ),
    *(
        softmax(shape, dtype)
        for dtype in FLOATS
        for shape in [(1,), (131, 7), (3, 1031), (1, 16384), (2, 33000), (1, 140001)]
    ),
    *(softmax((5, n), dtype, "extremes", extremes) for dtype in FLOATS for n in (40, 33001)),
    *(
        softmax((6, n), dtype, length=[0, 3, n - 9, n * 2 // 3, HIGHEST, LOWEST])
        for dtype in FLOATS
        for n in (37, 1200, 33000)
    ),
    softmax((4, 9, 24), "bfloat16", causal_offset=[-3, 0, HIGHEST, LOWEST], dtype="float32"),
    softmax((3, 9, 21), "float32", causal_offset=[0, 4, 1], span=[[2, 5], [6, HIGHEST], [7, 3]]),
    softmax((2, 3, 17000), "float32", causal_offset=[9000, -2], dtype="bfloat16"),
    *(softmax((40, 262144), dtype, traits={"large": True}) for dtype in FLOATS),
    softmax((2, 262149), "float32", "beyond a cluster"),
    softmax((3, 3000001), "float32", traits={"large": True}),
    argmax(50, "float32", transformed=True),
    *(argmax(n, dtype) for dtype in FLOATS for n in (1, 7, 24, 200, 1000, 8200, 9001)),
    *(argmax(n, dtype, bans=False) for dtype in FLOATS for n in (33, 8200)),
    argmax(140000, "float32", rows=4),
    Case("mostly-banned", nn.argmax, argmax_reference, only_the_end_is_allowed),
]
