"""A call of a jaxlinalg.nn function on NumPy arrays, with its reference in float64."""

import importlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch

import jaxlinalg

BFLOAT16 = np.dtype(jnp.bfloat16)
FLOATS = ("float32", "bfloat16")
LOWEST, HIGHEST = -(2**31), 2**31 - 1


@dataclass(frozen=True)
class Case:
    """`function(**arrays, **options)` must give what `reference` gives for the same arguments.

    The reference gets copies of the arrays, the floating-point ones in float64. An argument or a
    result may be a tuple of arrays.
    """

    name: str
    function: Callable
    reference: Callable
    make: Callable[[np.random.Generator], dict]  # the arrays, by name, the batch's leader first
    options: dict = field(default_factory=dict)
    shared: tuple[str, ...] = ()  # arrays that lack the batch's first dimension
    updated: tuple[str, ...] = ()  # arrays that are updated in place: the last results
    rounded: bool = False  # whether bfloat16 is involved, though no array has that dtype
    # Whether it also goes through every transform. It then needs an even first batch dimension.
    transformed: bool = False
    differentiable: bool = True
    large: bool = False  # too slow for the emulator

    def __str__(self):
        return f"{self.function.__name__}-{self.name}"

    def arrays(self, seed=0):
        return self.make(np.random.default_rng([zlib.crc32(str(self).encode()), seed]))

    def __call__(self, arrays):
        return flatten(self.function(**arrays, **self.options))

    def expected(self, arrays):
        return flatten(self.reference(**jax.tree.map(widen, arrays), **self.options))

    def run(self, framework, device, arrays):
        return fetch(self(place(framework, device, arrays)))

    def check(self, arrays, results):
        rounded = self.rounded or any(
            x.dtype == BFLOAT16 for x in jax.tree.leaves([arrays, results])
        )
        for got, wanted in zip(results, self.expected(arrays), strict=True):
            assert_close(got, wanted, 1e-2 if rounded else 1e-5)


def all_cases():
    paths = sorted(Path(__file__).parent.glob("cases_*.py"))
    return [
        case for path in paths for case in importlib.import_module(f"tests.nn.{path.stem}").CASES
    ]


def flatten(results):
    """As `jax.tree.leaves`, which torch.compile cannot trace."""
    if isinstance(results, (tuple, list)):
        return [x for result in results for x in flatten(result)]
    return [] if results is None else [results]


def label(*parts):
    return "-".join(str(part) for part in parts if part not in (None, ""))


def pick(shared, index, rank=0):
    """The item of a shared operand that serves this index of the batch."""
    return shared[index[: shared.ndim - rank]]


def normal(rng, shape, dtype="float32"):
    return rng.standard_normal(shape, np.float32).astype(dtype)


def is_floating(x):
    return x.dtype.kind not in "iub"


def widen(x):
    return x.astype(np.float64 if is_floating(x) else x.dtype)


def place(framework, device, arrays):
    """Copies of the NumPy arrays in a tree, as arrays of `framework` on `device`."""

    def one(x):
        x = np.array(x)
        if framework == "jax":
            return jax.device_put(x, jax.devices(device)[0])
        return jaxlinalg.to_torch(x).to(device) if framework == "torch" else x

    return jax.tree.map(one, arrays)


def fetch(arrays):
    def one(x):
        if not isinstance(x, torch.Tensor):
            return np.array(x)
        if x.dtype == torch.bfloat16:
            return np.array(x.detach().view(torch.int16).numpy(force=True)).view(BFLOAT16)
        return np.array(x.numpy(force=True))

    return jax.tree.map(one, arrays)


def assert_close(got, wanted, tolerance):
    """Integers must be equal. Floats must be NaN in the same places, and close in relative L2."""
    assert got.shape == wanted.shape
    if not is_floating(got):
        np.testing.assert_array_equal(got, wanted)
        return
    got, wanted = widen(got), widen(wanted)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(wanted))
    known = ~np.isnan(wanted)
    error, size = np.linalg.norm((got - wanted)[known]), np.linalg.norm(wanted[known])
    assert error <= tolerance * size, f"an error of {error:.3g} in a norm of {size:.3g}"


def assert_same_bits(got, wanted):
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        assert x.tobytes() == y.tobytes()
