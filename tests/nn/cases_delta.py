"""delta_scan and gated_delta_net: each direction and arithmetic, on sizes that fill no tile."""

import numpy as np

from jaxlinalg import nn
from tests.nn.case import FLOATS, Case, normal


def scan_one_head(q, k, v, beta, decay, state, direction):
    """For q, k and v of shape [N, width]. A frame's tokens all correct the same earlier state."""
    q, k, v = (x.reshape(*beta.shape, x.shape[-1]) for x in (q, k, v))

    def step(f, x):
        x = decay[f] * x
        return x + k[f].T @ (beta[f, :, None] * (v[f] - k[f] @ x))

    out, later = np.zeros_like(v), np.zeros_like(state)
    for f in range(len(beta)) if direction != "reverse" else ():
        state = step(f, state)
        out[f] += q[f] @ state
    for f in reversed(range(len(beta))) if direction != "forward" else ():
        out[f] += q[f] @ later
        later = step(f, later)
    return out.reshape(-1, v.shape[-1]), state


def scan_reference(q, k, v, beta, decay, *, direction="both", state=None, precision="full"):
    out = np.empty_like(q)
    state = np.zeros(q.shape[:-1] + q.shape[-2:-1]) if state is None else state.copy()
    for h in np.ndindex(q.shape[:-2]):
        rows, state[h] = scan_one_head(
            q[h].T, k[h].T, v[h].T, beta[h], decay[h], state[h], direction
        )
        out[h] = rows.T
    return out, None if direction == "reverse" else state


def net_reference(
    qkv,
    beta,
    decay,
    q_weight,
    k_weight,
    *,
    cos=1.0,
    sin=0.0,
    k_scale=None,
    eps=1e-6,
    direction="both",
    state=None,
):
    batch, length, _, heads, dim = qkv.shape
    q, k, v = np.moveaxis(qkv, 2, 0)
    q, k = (
        np.maximum(0, x / np.sqrt(np.mean(x**2, (2, 3), keepdims=True) + 1e-5) * w.reshape(-1, dim))
        for x, w in [(q, q_weight), (k, k_weight)]
    )
    k = k * (1 / np.sqrt(dim * beta.shape[-1]) if k_scale is None else k_scale)
    zeros = np.zeros((batch, heads, dim, dim)), np.zeros((batch, heads, dim))
    m, z = (x.copy() for x in state or zeros)
    out = np.empty_like(v)
    for b, h in np.ndindex(batch, heads):
        plain, gates = (q[b, :, h], k[b, :, h]), (beta[b, h], decay[b, h])
        turned = (x * cos + x[:, np.arange(dim) ^ 1] * sin for x in plain)
        numerator, m[b, h] = scan_one_head(*turned, v[b, :, h], *gates, m[b, h], direction)
        denominator, z[b, h, :, None] = scan_one_head(
            *plain, np.ones((length, 1)), *gates, z[b, h, :, None], direction
        )
        out[b, :, h] = numerator / (denominator + eps)
    return out, None if direction == "reverse" else (m, z)


def gates(rng, batch, heads, frames, tokens):
    return {
        "beta": rng.uniform(0.1, 1, (batch, heads, frames, tokens)).astype(np.float32),
        "decay": rng.uniform(0.8, 1, (batch, heads, frames)).astype(np.float32),
    }


def make_case(function, reference, make, sizes, labels, options, shared=()):
    traits = {name: options.pop(name, False) for name in ("transformed", "large")}
    name = "-".join(map(str, (*sizes, *labels, *options.values())))
    rounded = options.get("precision") == "fast"
    return Case(name, function, reference, make, options, shared, rounded=rounded, **traits)


def scan_case(sizes, dtype, *, state=False, **options):
    """`sizes` are B, H, D, F and S."""
    batch, heads, dim, frames, tokens = sizes

    def make(rng):
        q, k, v = normal(rng, (3, batch, heads, dim, frames * tokens))
        k /= np.sqrt(dim) + np.sqrt(tokens)  # P's norm is then near 1: large, but stable.
        arrays = {"q": q.astype(dtype), "k": k.astype(dtype), "v": v.astype(dtype)}
        arrays |= gates(rng, batch, heads, frames, tokens)
        return arrays | ({"state": normal(rng, (batch, heads, dim, dim))} if state else {})

    labels = [dtype] + ["state"] * state
    return make_case(nn.delta_scan, scan_reference, make, sizes, labels, options)


def net_case(sizes, dtype, *, tables="float32", state=False, **options):
    batch, heads, dim, frames, tokens = sizes

    def make(rng):
        # Mostly positive features keep the denominator away from zero, even in small heads.
        qkv = normal(rng, (batch, frames * tokens, 3, heads, dim))
        qkv[:, :, :2] += 4 / np.sqrt(dim)
        qkv *= rng.uniform(0.01, 3, (batch, frames * tokens, 3, 1, 1))
        arrays = {"qkv": qkv.astype(dtype)} | gates(rng, batch, heads, frames, tokens)
        for name in ("q_weight", "k_weight"):
            arrays[name] = 0.8 + 0.2 * normal(rng, heads * dim)
        if tables:
            angles = rng.uniform(-np.pi, np.pi, (frames * tokens, dim))
            arrays |= {"cos": np.cos(angles).astype(tables), "sin": np.sin(angles).astype(tables)}
        if state:
            z = rng.uniform(0.5, 1, (batch, heads, dim)).astype(np.float32)
            arrays["state"] = (normal(rng, (batch, heads, dim, dim)), z)
        return arrays

    labels = [dtype, f"{tables or 'no'}_tables"] + ["state"] * state
    shared = ("q_weight", "k_weight", *(("cos", "sin") if tables else ()))
    return make_case(nn.gated_delta_net, net_reference, make, sizes, labels, options, shared)


CASES = [
    scan_case((2, 1, 6, 2, 3), "float32", state=True, transformed=True),
    scan_case((1, 1, 128, 3, 20), "float32"),
    scan_case((1, 1, 2, 7, 1), "float32", direction="reverse"),
    scan_case((1, 1, 34, 2, 136), "bfloat16", direction="forward", state=True),
    scan_case((1, 1, 112, 2, 72), "bfloat16", precision="fast", state=True),
    scan_case((1, 2, 10, 2, 300), "float32", precision="fast", direction="forward"),
    scan_case((1, 1, 70, 3, 35), "bfloat16", precision="fast", direction="reverse"),
    scan_case((1, 1, 8, 1, 9), "float32", precision="fast", direction="reverse"),
    net_case((2, 2, 6, 2, 3), "float32", state=True, transformed=True, eps=0.1),
    net_case((1, 1, 128, 2, 19), "float32"),
    net_case((1, 1, 66, 2, 49), "float32", state=True),
    net_case((1, 1, 20, 1, 150), "float32", tables=None, direction="forward", k_scale=0.01),
    net_case((1, 2, 112, 2, 37), "bfloat16", state=True),
    net_case((1, 1, 16, 2, 300), "bfloat16", tables=None, direction="forward"),
    net_case((1, 3, 34, 3, 5), "bfloat16", tables="bfloat16", direction="reverse"),
    *(
        case
        for dtype in FLOATS
        for sizes in [(1, 20, 112, 3, 880), (2, 2, 128, 11, 881), (1, 2, 128, 121, 880)]
        for case in [
            scan_case(sizes, dtype, large=True),
            scan_case(sizes, dtype, large=True, precision="fast", state=True),
            net_case(sizes, dtype, large=True),
        ]
    ),
]
