"""Pass a batch from PyTorch to JAX, factor it there, and pass the factors back, with no copy.

Both frameworks then see the same memory, and JAX takes its arrays never to change: write to neither
tensor while JAX holds it.
"""

import jax
import numpy as np
import torch
from common import choose_device, print_gain, wait_for_torch

import jaxlinalg

BATCH, SIZE = 4096, 32

factor_in_jax = jax.jit(jaxlinalg.cholesky)


def shared(a: torch.Tensor) -> torch.Tensor:
    return jaxlinalg.to_torch(factor_in_jax(jaxlinalg.to_jax(a)))


def copied(a: torch.Tensor) -> torch.Tensor:
    there = jax.device_put(a.cpu().numpy().copy(), jax.devices(a.device.type)[0])
    return torch.from_numpy(np.array(factor_in_jax(there))).to(a.device)


def main() -> None:
    device = choose_device(torch.cuda.is_available() and jax.default_backend() == "gpu")
    torch.manual_seed(0)
    samples = torch.randn(BATCH, SIZE, 2 * SIZE, device=device)
    a = samples @ samples.mT

    in_jax = jaxlinalg.to_jax(a)
    factor = factor_in_jax(in_jax)
    back = jaxlinalg.to_torch(factor)

    print(f"{BATCH} matrices of {SIZE}x{SIZE}, {a.nbytes / 2**20:.0f} MiB")
    print(f"  input:  {a.data_ptr():#x} in PyTorch, {in_jax.unsafe_buffer_pointer():#x} in JAX")
    print(f"  factor: {back.data_ptr():#x} in PyTorch, {factor.unsafe_buffer_pointer():#x} in JAX")
    same = torch.equal(back, jaxlinalg.cholesky(a))
    print(f"  a call from PyTorch gives {'the same' if same else 'different'} bits")
    ways = {"to_jax and to_torch": lambda: shared(a), "copies through NumPy": lambda: copied(a)}
    print_gain("There, Cholesky, and back", device, wait_for_torch, ways)


if __name__ == "__main__":
    main()
