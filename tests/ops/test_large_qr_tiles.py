"""The float32 register tiles beyond a side of 128, which only some shapes and batches take."""

import numpy as np
import pytest

from tests.ops import cases_qr
from tests.support.backends import SMALL_CARD
from tests.support.checks import assert_close, assert_no
from tests.support.faults import non_finite_faults, plant
from tests.support.forms import FORMS
from tests.support.guards import guarded_complaints
from tests.support.large import multiprocessors, repeated_complaints, sample

DTYPE, QR, GEQRF = "float32", FORMS["qr"], FORMS["geqrf"]
each_form = pytest.mark.parametrize("form", cases_qr.FORMS, ids=str)
each_side = pytest.mark.parametrize("side", [192, 224])


def least_batch(backend):
    return multiprocessors(backend.device) // 2 + 1


def narrowest(side):
    return 2 * side // 3 + 1


def test_the_routes_around_them(kernel_backend):
    count = multiprocessors(kernel_backend.device)
    expected = {
        (count, 129, 33): "registers 192x192",
        (count + 1, 129, 33): "blocked",
        (1, 192, 192): "registers 192x192",
        (count + 1, 129, 192): "registers 192x192",
        (count + 1, 128, 192): "blocked",
        (count + 1, 127, 192): "registers 192x192",
        (count + 1, 96, 191): "registers 192x192",
        (count + 1, 95, 191): "blocked",
        (count // 2, 193, 193): "blocked",
        (count // 2 + 1, 193, 193): "registers 224x224",
        (count, 152, 224): "registers 224x224",
        (count, 148, 224): "blocked",
        (count, 224, 225): "blocked",
    }
    assert {shape: QR.route(shape, DTYPE, kernel_backend.device) for shape in expected} == expected


@each_form
@each_side
def test_the_corners_of_each(kernel_backend, form, side):
    least = 129 if side == 192 else 193
    corners = [(least, least), (side, side), (side, narrowest(side)), (narrowest(least), least)]
    corners += [(narrowest(side), side), (side - 17, side - 30)]
    corners += [(129, 1), (1, 192), (131, 37), (37, 131)] * (side == 192)
    for shape in sample(kernel_backend, corners, 1, form, side):
        names = sample(kernel_backend, form.families, 1, form, shape)
        a, batch = form.matrices(names, shape, DTYPE), least_batch(kernel_backend)
        assert_no(repeated_complaints(kernel_backend, form, a, max(batch, len(a)), names))


@each_side
def test_signs_and_tau_are_lapacks(kernel_backend, side):
    a = cases_qr.well_conditioned((side - 5, narrowest(side)), DTYPE)
    h, tau = kernel_backend.run(GEQRF, np.repeat(a, least_batch(kernel_backend), axis=0))
    assert_close((h[-1:], tau[-1:]), FORMS["geqrf"].reference(a), side)


@each_form
@each_side
def test_a_non_finite_entry_fails_only_its_matrix(kernel_backend, form, side):
    shape = (side - 3, narrowest(side))
    faults = sample(kernel_backend, non_finite_faults(form, shape, DTYPE), 1, form, side)
    operands = form.random(max(2 * len(faults), least_batch(kernel_backend)), shape, DTYPE)
    assert_no(plant(kernel_backend, form, operands, faults))


@each_side
def test_householder_product_with_fewer_reflectors(kernel_backend, side):
    form, shape, count = FORMS["householder_product"], (side, side - 20), narrowest(side)
    h, tau = form.random(least_batch(kernel_backend), shape, DTYPE)
    read = form.reads(shape) & (np.arange(shape[1]) < count)
    q = kernel_backend.run(form, np.where(read, h, np.nan), tau[:, :count])
    assert_no(form.complaints([h, tau[:, :count]], q))


@each_side
def test_buffers_at_any_offset(kernel_backend, side):
    batch = max(2, least_batch(kernel_backend))
    operands = QR.random(batch, (side - 1, narrowest(side)), DTYPE)
    operands[0][1] = np.nan
    assert_no(guarded_complaints(kernel_backend.device, QR, operands))


def test_a_card_that_cannot_hold_them_takes_the_blocked_route():
    with SMALL_CARD.activated() as backend:
        assert QR.route((1, 129, 129), DTYPE, backend.device) == "blocked"
        assert_no(backend.complaints(QR, QR.matrices(["random"], (129, 129), DTYPE)))
