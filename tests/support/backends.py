"""The places where a factorization can run, behind one interface of NumPy arrays."""

import contextlib
import importlib.util
import zlib
from dataclasses import dataclass, replace

import jax
import numpy as np
import pytest
import torch

from jaxlinalg._core import backends
from tests.support.checks import assert_same_bits, to_numpy
from tests.support.shapes import Routes

# The emulator is slow, so it gets about this many entries in a call where others get a full batch.
_EMULATED_ENTRIES = 4096

_routes = {}


@contextlib.contextmanager
def emulated():
    """Serve host arrays, in every thread, with the emulated CUDA kernels."""

    def swap(module):
        previous, backends._modules["cpu"] = backends._modules["cpu"], module
        for clear in backends.cache_clearers:
            clear()
        return previous

    emulator = importlib.import_module("jaxlinalg._emulator")
    previous = swap(emulator.__name__)
    try:
        yield emulator
    finally:
        swap(previous)


def require_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if not backends.is_built("cuda"):
        pytest.skip("needs a build with CUDA")


def require_torchscript():
    if not hasattr(torch.jit, "script"):
        pytest.skip("needs TorchScript, which this PyTorch no longer has")


def place(framework, device, a):
    """The NumPy array `a`, as an array of `framework` on `device`."""
    if framework == "jax":
        return jax.device_put(a, jax.devices(device)[0])
    return torch.from_numpy(a).to(device) if framework == "torch" else a


def upload(operands, device="cuda"):
    return [torch.from_numpy(x).to(device) for x in operands]


@dataclass(frozen=True)
class Backend:
    name: str
    device: str = "cpu"
    emulated: bool = False
    reverse_order: bool = False
    capability: int = 90
    shared_bytes: int = 0  # in place of that card's
    preferred_route: str = ""
    multiprocessors: int = 4
    cooperative_launches: bool = True
    thorough: bool = False

    @contextlib.contextmanager
    def activated(self):
        if not self.emulated:
            yield self
            return
        if not importlib.util.find_spec("jaxlinalg._emulator"):
            pytest.skip("needs a build with the emulator")
        with emulated():
            self.configure()
            yield self

    def configure(self):
        """Change the emulator's card, and keep what has been planned or compiled."""
        backends.load("cpu").configure(
            self.reverse_order,
            self.capability,
            self.shared_bytes,
            self.preferred_route,
            self.multiprocessors,
            self.cooperative_launches,
        )

    def block_barriers(self):
        """How many the emulator's blocks have passed so far."""
        return backends.load("cpu").block_barriers()

    @contextlib.contextmanager
    def expecting(self, kernel):
        """Fails unless a kernel whose name contains this is launched meanwhile."""
        if self.emulated:
            before = backends.load("cpu").launches(kernel)
            yield
            assert backends.load("cpu").launches(kernel) > before, f"{kernel} did not run"
            return
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as run:
            yield
        assert any(kernel in event.name for event in run.events()), f"{kernel} did not run"

    @property
    def frameworks(self):
        return ("torch", "jax") if self.device == "cuda" else ("torch", "jax", "numpy")

    def run(self, function, *operands, framework="torch", **options):
        with jax.enable_x64(True):
            placed = [place(framework, self.device, x) for x in operands]
            return to_numpy(function(*placed, **options))

    def complaints(self, form, a, names=("random",)):
        """A line for each matrix of `a` that this back end factors less well than promised."""
        operands = form.operands(a)
        lines = form.complaints(operands, self.run(form, *operands), names)
        return [f"{line} [{form.route(a.shape, a.dtype, self.device)}]" for line in lines]

    def routes(self, form, dtype):
        key = (self.name, form.op, dtype)
        if key not in _routes:
            _routes[key] = Routes(form, dtype, self.device)
        return _routes[key]

    def affordable(self, shape, wanted, effort=1):
        """How many of `wanted` matrices of this shape a test should run: at least one."""
        if self.thorough or not self.emulated:
            return wanted
        return min(wanted, max(1, effort * _EMULATED_ENTRIES // max(shape) ** 2))

    def rng(self, *labels):
        """Seeded by the back end too, so that the two thread orders draw different samples."""
        return np.random.default_rng(zlib.crc32(" ".join(map(str, (self.name, *labels))).encode()))


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("cpu"),
        Backend("emulator", emulated=True),
        Backend("emulator_reversed", emulated=True, reverse_order=True),
        Backend("cuda", device="cuda"),
    )
}

# Those of cuda/common/cards.h that differ in their limits.
CARDS = {sm: Backend(f"emulator_sm{sm}", emulated=True, capability=sm) for sm in (80, 89, 100, 120)}
SMALL_CARD = CARDS[89]  # 99 KB of shared memory, and no clusters


def run_in_both_orders(form, operands, **card):
    """The emulator's results, which must have the same bits in either order of the threads."""
    results = []
    for name in ("emulator", "emulator_reversed"):
        with replace(BACKENDS[name], **card).activated() as backend:
            results.append(backend.run(form, *operands))
    assert_same_bits(*results, operands[0].shape)
    return results[0]
