"""QR of a few matrices, whose updates and Q run on a second stream beside the next block."""

import pytest

from tests.support.backends import run_in_both_orders
from tests.support.checks import assert_no
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.large import repeated_complaints

QR = FORMS["qr"]


def assert_either_order(form, dtype, shape, **card):
    operands = form.random(1, shape, dtype)
    assert_no(form.complaints(operands, run_in_both_orders(form, operands, **card)))


@pytest.mark.parametrize(
    ("form", "dtype", "shape"),
    [
        ("qr", "float32", (133, 600)),
        ("qr_complete", "complex128", (101, 70)),
        ("geqrf", "complex128", (130, 300)),
        ("geqrf", "complex128", (310, 250)),
        ("geqrf", "float32", (270, 700)),  # The last two blocks are one panel.
        ("geqrf", "float32", (300, 1100)),  # Scaled ahead.
    ],
)
def test_either_stream_may_go_first(form, dtype, shape):
    assert_either_order(FORMS[form], dtype, shape)


@pytest.mark.parametrize("cols", [1400, 2150], ids=["beside the panel", "and after it"])
def test_the_subtraction_alone_goes_ahead(cols):
    assert_either_order(FORMS["geqrf"], "float32", (300, cols), multiprocessors=2)


@pytest.mark.parametrize(
    ("form", "shape"),
    [("qr", (515, 515)), ("qr_complete", (400, 270)), ("qr", (200, 2600)), ("geqrf", (200, 2600))],
)
def test_q_alongside_and_far_columns(gpu, dtype, form, shape):
    form, names = FORMS[form], ["random", "singular"]
    assert_no(gpu.complaints(form, form.matrices(names, shape, dtype), names))


@pytest.mark.parametrize(("batch", "n"), [(16, 512), (16, 1024), (3, 1500)])
def test_the_last_two_blocks_as_one_panel(gpu, dtype, batch, n):
    assert_no(repeated_complaints(gpu, QR, QR.matrices(["random"], (n, n), dtype), batch))


def test_a_subtraction_that_outlasts_the_panel(gpu, dtype):
    a = QR.matrices(["random"], (1100, 4300), dtype)
    assert_no(repeated_complaints(gpu, QR, a, 8))


def test_a_failure_stays_in_its_matrix(gpu):
    faults = [(0, (150, 3), float("nan"), 1)]
    assert_no(plant(gpu, QR, QR.random(2, (200, 2600), "float32"), faults))
