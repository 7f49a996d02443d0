"""Hopper's fused blocks of reflectors, which float32 batches take once they fill the card."""

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from tests.support.checks import assert_no
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.guards import guarded_complaints
from tests.support.large import multiprocessors, repeated_complaints, sample

QR, EIGH = FORMS["qr"], FORMS["eigh"]


def filling(backend):
    """A batch that gives every multiprocessor the same number of strips."""
    return multiprocessors(backend.device) // (2 if backend.emulated else 1)


def complaints(backend, form, shape, names=("random",)):
    a = form.matrices(names, shape, "float32")
    return repeated_complaints(backend, form, a, max(len(a), filling(backend)), names)


@pytest.mark.parametrize("form", ["qr", "geqrf", "eigh", "svd"])
def test_such_a_batch_takes_them(gpu, form):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    a = torch.randn(filling(gpu), 384, 384, device="cuda")
    with profile(activities=[ProfilerActivity.CUDA]) as run:
        FORMS[form](a)
        torch.cuda.synchronize()
    assert any("reflect_by_blocks" in event.name for event in run.events())


# The last block has one reflector; the rows are whole tiles; more tiles than a warp keeps; and
# blocks before the last merge.
@pytest.mark.parametrize("n", [258, 321, 388, 450])
def test_back_transform(kernel_backend, n):
    assert_no(complaints(kernel_backend, EIGH, (n, n)))


def test_back_transform_of_singular_vectors(kernel_backend):
    assert_no(complaints(kernel_backend, FORMS["svd"], (263, 263)))


@pytest.mark.parametrize("n", [1027, 2049, 2050, 2400])
def test_the_longest_reflectors_are_left_to_products(gpu, n):
    assert_no(repeated_complaints(gpu, EIGH, EIGH.matrices(["random"], (n, n), "float32"), 14))


def test_factorization_and_q(kernel_backend):
    cases = [
        ("qr", (385, 385)),
        ("qr", (330, 530)),
        ("qr", (520, 450)),
        ("qr_complete", (450, 420)),
        ("geqrf", (400, 402)),
    ]
    for form, shape in sample(kernel_backend, cases, 2):
        assert_no(complaints(kernel_backend, FORMS[form], shape))


def test_every_family(kernel_backend):
    names = sample(kernel_backend, QR.families, 2)
    assert_no(complaints(kernel_backend, QR, (384, 384), names))


@pytest.mark.parametrize("n", [384, 1024, 2048])
def test_reflectors_whose_products_have_equal_terms(kernel_backend, n):
    if kernel_backend.emulated and n > 384:
        pytest.skip("too slow for the emulator")
    a = np.tril(np.ones((1, n, n), np.float32))
    assert_no(repeated_complaints(kernel_backend, QR, a, filling(kernel_backend)))


def test_fast_precision(gpu):
    assert_no(complaints(gpu, QR.fast, (1030, 1027), ["random", "columns_down", "singular"]))


def test_buffers_at_any_offset(kernel_backend):
    operands = QR.random(filling(kernel_backend), (340, 340), "float32")
    operands[0][1] = np.nan
    assert_no(guarded_complaints(kernel_backend.device, QR, operands))


@pytest.mark.parametrize("form", [QR, EIGH], ids=str)
def test_a_failure_stays_in_its_matrix(gpu, form):
    operands = form.random(filling(gpu), (340, 340), "float32")
    assert_no(plant(gpu, form, operands, [(0, (300, 200), np.nan, 1)]))
