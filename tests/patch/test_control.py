"""Starting, stopping, precision, the report, and `python -m jaxlinalg run`."""

import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import pytest
import torch

import jaxlinalg
from jaxlinalg._core import backends
from jaxlinalg._core.description import Spec
from jaxlinalg._core.serving import SLOWER, refusal
from jaxlinalg._ops.cholesky import CHOLESKY
from jaxlinalg._ops.triangular import TRSM
from tests.support.programs import ROOT


def state():
    lowered = jax.jit(jnp.linalg.cholesky).lower(jnp.eye(16)).as_text()
    kernels = torch._C._dispatch_dump("aten::linalg_qr")
    return "jaxlinalg_" in lowered, kernels, list(sys.meta_path)


def test_stopping_restores_everything_in_any_order_and_from_any_thread():
    before, first, second = state(), jaxlinalg.patch(), jaxlinalg.patch()
    first.stop()  # It has not started, so this does nothing.
    first.start()
    with pytest.raises(KeyError), first:
        raise KeyError
    second.start()
    first.stop()
    assert all(x != y for x, y in zip(state(), before, strict=True))
    thread = threading.Thread(target=second.stop)
    thread.start()
    thread.join()
    assert state() == before


def test_stopping_works_after_the_import_hooks_were_reset():
    before = state()
    with jaxlinalg.patch():
        sys.meta_path[:] = before[2]
    assert state() == before


def test_the_patch_that_started_last_sets_the_precision(monkeypatch):
    seen, plan = [], backends.plan

    def spy(operation, signature, device):
        seen.append(signature.options["precision"])
        return plan(operation, signature, device)

    def precisions():
        seen.clear()
        jnp.linalg.cholesky(jnp.eye(17))
        torch.linalg.qr(torch.ones(7, next(sides), 2))
        return set(seen)

    sides = iter(range(21, 29))  # New ones, so that each is planned.
    monkeypatch.setattr(backends, "plan", spy)
    with jaxlinalg.patch(precision="fast"):
        assert precisions() == {1}
        with jaxlinalg.patch():
            assert precisions() == {0}
        assert precisions() == {1}
    with pytest.raises(ValueError, match=r"patch: precision.*'best'"):
        jaxlinalg.patch(precision="best")


def test_each_patch_reports_the_calls_of_its_own_time():
    with jaxlinalg.patch() as outer:
        torch.linalg.cholesky(torch.eye(2))
        with jaxlinalg.patch() as inner:
            torch.linalg.cholesky(torch.eye(5))
        torch.linalg.eigvalsh(torch.eye(200))
    with jaxlinalg.patch():
        torch.linalg.cholesky(torch.eye(2))
    assert [row.calls for row in inner.report().rows] == [1]
    assert [" ".join(line.split()) for line in str(outer.report()).splitlines()[:3]] == [
        "jaxlinalg served 2 of 3 calls",
        "torch linalg_cholesky_ex cpu float32 2x2 to 5x5 2 served",
        "torch linalg_eigh cpu float32 200x200 1 not served: the original is as fast at this size",
    ]


def test_a_card_that_cannot_run_the_kernels_is_left_to_the_original(monkeypatch):
    if not backends.is_built("cuda"):
        pytest.skip("needs a build with CUDA")
    monkeypatch.setattr(backends.load("cuda"), "unusable", lambda _: "the driver is too old")
    with jaxlinalg.patch() as patch:
        traced = jax.jit(jnp.linalg.cholesky).trace(jnp.eye(2))
        assert "jaxlinalg_" not in traced.lower(lowering_platforms=("cuda",)).as_text()
    assert [row.refusal for row in patch.report().rows] == ["the driver is too old"]


def test_what_the_vendor_does_faster_is_left_to_it(kernel_backend):
    def refused(operation, *shapes, dtype="float32"):
        options = tuple(option.values[-1] for option in operation.options)
        arrays = [Spec(shape, dtype) for shape in shapes]
        return refusal(operation, arrays, options, kernel_backend.device, -1)

    assert refused(CHOLESKY, (20000, 20000), dtype="float64") == SLOWER
    assert refused(TRSM, (4096, 4096), (4096, 1), dtype="complex64") == SLOWER
    assert not refused(CHOLESKY, (10000, 10000))
    assert not refused(TRSM, (4096, 4096), (4096, 1))
    assert "at most 32768" in refused(CHOLESKY, (40000, 40000))


SCRIPT = """
import atexit, os, pickle, sys
assert __name__ == "__main__" and not {"jax", "numpy", "torch"} & set(sys.modules)
os.environ.update(JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu")
import beside, jax.numpy as jnp, torch
print(jnp.linalg.cholesky(jnp.eye(16)).dtype, torch.linalg.qr(torch.eye(3)).R.shape, sys.argv[1:])
class Checkpoint: ...
atexit.register(lambda: pickle.dumps(Checkpoint()) and torch.linalg.qr(torch.eye(3)))
sys.exit(3)
"""


def test_a_script_runs_as_it_would_alone(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").touch()
    command = [sys.executable, "-m", "jaxlinalg", "run", tmp_path / "script.py", "--", "-h"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "float64 torch.Size([3, 3]) ['--', '-h']\n", done.stderr
    assert done.returncode == 3
    assert "jaxlinalg served 3 of 3 calls" in done.stderr
    (tmp_path / "script.py").write_text("1 / 0")
    failed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (failed.returncode, failed.stderr.count("File ")) == (1, 1)
    missing = subprocess.run([*command[:4], "none.py"], cwd=ROOT, capture_output=True, text=True)
    assert "there is no file 'none.py'" in missing.stderr
