"""Generate tokens with one small transformer block, in JAX and in PyTorch, from the same code.

The position is an array on the device, so one decode step is compiled or captured once, and then
replayed as the position advances, and as the ring cache wraps around. The weights are random.

Run it with `python examples/decode.py`. It uses the GPU if there is one.
"""

import sys
from typing import Any

import jax
import numpy as np
import torch
from common import choose_device

from jaxlinalg import nn

Arrays = dict[str, Any]

BATCH, STEPS, CAPACITY = 2, 40, 16
VOCABULARY, WIDTH, HIDDEN = 1000, 256, 512
Q_HEADS, KV_HEADS, HEAD_SIZE = 8, 2, 32


def decode_step(weights: Arrays, state: Arrays) -> Arrays:
    x = weights["embedding"][state["token"]][:, None]
    qkv = nn.rms_norm(x, weights["norm_1"]) @ weights["qkv"]
    q, k_cache, v_cache = nn.qkv_norm_rope_cache(
        qkv.reshape(BATCH, 1, -1, HEAD_SIZE),
        weights["q_norm"],
        weights["k_norm"],
        state["k_cache"],
        state["v_cache"],
        state["position"],
    )
    length = state["position"] + 1
    attended = nn.attention(q, k_cache, v_cache, length=length, causal=True)
    x = x + attended.reshape(BATCH, 1, -1) @ weights["out"]
    x = x + nn.gelu(nn.rms_norm(x, weights["norm_2"]) @ weights["up"], gated=True) @ weights["down"]
    logits = nn.rms_norm(x[:, 0]) @ weights["head"]
    token = nn.argmax(logits, banned=state["token"][:, None])  # Never the same token twice running.
    return {"token": token, "position": length, "k_cache": k_cache, "v_cache": v_cache}


def generate_in_jax(weights: Arrays, state: Arrays, device: str) -> list[list[int]]:
    weights, state = jax.device_put((weights, state), jax.devices(device)[0])
    with jax.default_matmul_precision("highest"):  # as PyTorch's is
        # Donation lets the kernel update the caches where they lie.
        step = jax.jit(decode_step, donate_argnums=1).lower(weights, state).compile()
    tokens = []
    for _ in range(STEPS):
        state = step(weights, state)
        tokens.append(state["token"].tolist())
    return tokens


def generate_in_torch(weights: Arrays, state: Arrays, device: str) -> list[list[int]]:
    weights, state = jax.tree.map(lambda x: torch.tensor(x, device=device), (weights, state))

    def step() -> None:
        after = decode_step(weights, state)  # The caches are updated in place.
        state["token"].copy_(after["token"])
        state["position"].copy_(after["position"])

    step()  # cuBLAS must have run once before a capture.
    tokens, replay = [state["token"].tolist()], step
    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        replay = graph.replay
    for _ in range(STEPS - 1):
        replay()
        tokens.append(state["token"].tolist())
    return tokens


def random_model() -> tuple[Arrays, Arrays]:
    rng = np.random.default_rng(0)
    sides = {
        "qkv": (WIDTH, (Q_HEADS + 2 * KV_HEADS) * HEAD_SIZE),
        "out": (Q_HEADS * HEAD_SIZE, WIDTH),
        "up": (WIDTH, 2 * HIDDEN),
        "down": (HIDDEN, WIDTH),
        "head": (WIDTH, VOCABULARY),
    }
    norms = {"norm_1": WIDTH, "norm_2": WIDTH, "q_norm": HEAD_SIZE, "k_norm": HEAD_SIZE}
    weights = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in sides.items()}
    weights |= {name: rng.normal(1, 0.1, size) for name, size in norms.items()}
    weights["embedding"] = rng.normal(0, 1, (VOCABULARY, WIDTH))
    cache = (BATCH, CAPACITY, KV_HEADS, HEAD_SIZE)
    state = {
        "token": np.arange(BATCH, dtype=np.int32),
        "position": np.zeros(BATCH, np.int32),
        # Slots that have not been written are never seen.
        "k_cache": np.full(cache, np.nan, np.float32),
        "v_cache": np.full(cache, np.nan, np.float32),
    }
    return {name: x.astype(np.float32) for name, x in weights.items()}, state


def main() -> int:
    found = []
    for name, generate, sees_gpu in [
        ("JAX", generate_in_jax, jax.default_backend() == "gpu"),
        ("PyTorch", generate_in_torch, torch.cuda.is_available()),
    ]:
        device = choose_device(sees_gpu)
        found.append(generate(*random_model(), device))
        print(f"{name:7} on {device}:", *(tokens[0] for tokens in found[-1]))
    same = found[0] == found[1]
    print(f"The tokens of all {BATCH} sequences are the same." if same else "The tokens differ.")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
