"""Hopper's fused blocks of reflectors, which float32 batches take once they fill the card."""

import numpy as np
import pytest
import torch

from jaxlinalg._core import backends
from tests.support.checks import assert_no
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.guards import guarded_complaints
from tests.support.large import multiprocessors, repeated_complaints, sample

QR, EIGH = FORMS["qr"], FORMS["eigh"]


def filling(backend):
    """A batch that leaves no room for look-ahead."""
    return multiprocessors(backend.device) - 1


@pytest.fixture
def hopper(kernel_backend):
    if not kernel_backend.emulated and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    return kernel_backend


def assert_accurate(backend, form, a, names=("random",)):
    with backend.expecting("reflect_by_blocks"):
        assert_no(repeated_complaints(backend, form, a, max(len(a), filling(backend)), names))


def assert_accurate_on(backend, form, shape, names=("random",)):
    assert_accurate(backend, form, form.matrices(names, shape, "float32"), names)


# The last block has one reflector; the rows are whole tiles; more tiles than a warp keeps; and
# four blocks.
@pytest.mark.parametrize("n", [258, 321, 388, 450])
def test_back_transform(hopper, n):
    assert_accurate_on(hopper, EIGH, (n, n))


def test_back_transform_of_singular_vectors(hopper):
    assert_accurate_on(hopper, FORMS["svd"], (263, 263))


@pytest.mark.parametrize("n", [2049, 2050, 2400])
def test_either_side_of_the_most_rows(gpu, n):
    assert_no(repeated_complaints(gpu, EIGH, EIGH.matrices(["random"], (n, n), "float32"), 14))


def test_factorization_and_q(hopper):
    cases = [
        ("qr", (385, 385)),
        ("qr", (330, 530)),
        ("qr", (520, 450)),
        ("qr_complete", (450, 420)),
        ("geqrf", (400, 402)),
    ]
    for form, shape in sample(hopper, cases, 2):
        assert_accurate_on(hopper, FORMS[form], shape)


def test_every_family(hopper):
    names = sample(hopper, QR.families, 2)
    assert_accurate_on(hopper, QR, (384, 384), names)


@pytest.mark.parametrize("shape", [(384, 384), (390, 387)], ids=str)
def test_the_first_block_scales_its_columns(hopper, shape):
    """Their largest entries grow from run to run of rows, or leap from zero across the range."""
    names = ["rows_up", "extreme_columns", "near_overflow", "near_underflow", "random"]
    a = QR.matrices(names, shape, "float32")
    a[-1, :40], a[-1, 40:200], a[-1, 200:] = 0, a[-1, 40:200] * 2.0**-140, a[-1, 200:] * 2.0**100
    assert_accurate(hopper, FORMS["geqrf"], a, names)


def test_the_first_block_finds_failures(hopper):
    form = FORMS["geqrf"]
    operands = form.random(max(4, filling(hopper)), (340, 340), "float32")
    faults = [(0, (339, 339), np.inf, 1), (0, (0, 128), np.nan, 1)]
    with hopper.expecting("reflect_by_blocks"):
        assert_no(plant(hopper, form, operands, faults))


def equal_terms(n):
    return np.stack([np.tril(np.ones((n, n))), 0.7 * (np.minimum(*np.indices((n, n))) + 1)]).astype(
        "f"
    )


def test_reflectors_whose_products_have_equal_terms(hopper):
    for n in [384] if hopper.emulated else [384, 1024, 2048]:
        assert_accurate(hopper, QR, equal_terms(n), ["ones", "minimum"])


def test_the_first_short_block(hopper):
    """Of 256 rows, in a batch too large for the last two blocks to be one panel."""
    a = QR.matrices(["random"], (384, 384), "float32")
    for form in (QR, FORMS["geqrf"]):
        assert_no(repeated_complaints(hopper, form, a, 3 * filling(hopper) // 2))


def test_the_first_short_block_is_a_fused_one(emulator):
    form, launches = FORMS["geqrf"], backends.load("cpu").launches
    before = launches("reflect_by_blocks")
    emulator.run(form, *form.random(3 * filling(emulator) // 2, (384, 384), "float32"))
    assert launches("reflect_by_blocks") - before == 2


def test_many_blocks(gpu):
    names = ["random", "columns_down", "singular"]
    a = QR.matrices(names, (1030, 1027), "float32")
    assert_no(repeated_complaints(gpu, QR, a, filling(gpu), names))


def test_buffers_at_any_offset(hopper):
    operands = QR.random(filling(hopper), (340, 340), "float32")
    operands[0][1] = np.nan
    with hopper.expecting("reflect_by_blocks"):
        assert_no(guarded_complaints(hopper.device, QR, operands))


@pytest.mark.parametrize("form", [QR, EIGH], ids=str)
def test_a_failure_stays_in_its_matrix(gpu, form):
    operands = form.random(filling(gpu), (340, 340), "float32")
    assert_no(plant(gpu, form, operands, [(0, (300, 200), np.nan, 1)]))
