"""Blocked QR: every form and shape, and LAPACK's conventions."""

import numpy as np
import pytest
import torch

from benchmarks import residuals
from tests.ops import cases_qr
from tests.support.backends import Backend
from tests.support.checks import assert_close, assert_no
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.guards import guarded_complaints
from tests.support.large import panel_regimes, sample

QR, GEQRF, PRODUCT = FORMS["qr"], FORMS["geqrf"], FORMS["householder_product"]
each_form = pytest.mark.parametrize("form", cases_qr.FORMS, ids=str)

# Blocks of reflectors have 128 columns, or 64 in complex128.
TALL, WIDE, TWO_BLOCKS = (131, 37), (37, 131), (141, 133)


def blocked(shape, dtype):
    """The shape, lengthened in float32, where a few matrices stay in registers up to 192."""
    if dtype == "float32" and shape[0] > 128 and shape[1] <= 128:  # Tall ones do up to 256.
        return shape[0] + 128 * (shape[0] <= 256), shape[1]
    return tuple(n + 64 * (dtype == "float32" and n == max(shape) <= 192) for n in shape)


def some(backend, shapes, count, dtype, *labels):
    return [blocked(shape, dtype) for shape in sample(backend, shapes, count, *labels, dtype)]


@each_form
def test_shapes(kernel_backend, form, dtype):
    thin, complaints = [(129, 1), (1, 129), (132, 64), (32, 132), TALL, WIDE], []
    # A copy aligns the rows from 256 on, and sums are split from 320.
    full = [(129, 129), (132, 160)] if kernel_backend.emulated else [(160, 256), (330, 135)]
    shapes = some(kernel_backend, thin, 3, dtype, form)
    for shape in shapes + some(kernel_backend, full, 1, dtype, form):
        assert form.route(shape, dtype, kernel_backend.device) == "blocked"
        names = kernel_backend.rng(form, dtype, shape).choice(form.families, 1).tolist()
        complaints += kernel_backend.complaints(form, form.matrices(names, shape, dtype), names)
    assert_no(complaints)


def test_every_family_in_one_batch(kernel_backend, dtype):
    tall = blocked(TALL, dtype)
    for shape in [tall] if kernel_backend.emulated else [tall, (150, 270), (270, 261)]:
        # The emulator is slowest in complex64.
        names = sample(kernel_backend, QR.families, 4 if dtype == "complex64" else 16, shape)
        assert_no(kernel_backend.complaints(QR, QR.matrices(names, shape, dtype), names))


def test_many_blocks_of_reflectors(gpu):
    names = ["random", "columns_down", "singular"]
    assert_no(gpu.complaints(QR, QR.matrices(names, (1030, 1027), "float32"), names))


def test_fast_precision_in_every_dtype(kernel_backend, dtype):
    a = QR.matrices(["random"], blocked(WIDE, dtype), dtype)
    assert_no(kernel_backend.complaints(QR.fast, a))


def test_fast_precision_on_a_sparse_matrix(kernel_backend):
    """Its 1-norm is small, and that of an error which fills its columns is not."""
    eye, rng = np.eye(1024, dtype="float32"), np.random.default_rng(0)
    a = (rng.permutation(eye) + 0.7 * rng.permutation(eye) + 0.3 * eye[::-1])[None]
    assert_no(kernel_backend.complaints(FORMS["geqrf"].fast, a))


@each_form
def test_a_non_finite_entry_fails_only_its_matrix(kernel_backend, form, dtype):
    several_blocks = (panel_regimes(dtype, kernel_backend.device)["cluster"][0], 3)
    shapes = [TALL, WIDE] if form is FORMS["qr_complete"] else [TALL, WIDE, several_blocks]
    for rows, cols in some(kernel_backend, shapes, 1, dtype, form):
        last = (rows - 1, min(rows - 2, cols - 1) if form is PRODUCT else cols - 1)
        faults = [(0, last, np.nan, 1), (0, (1, 0), np.inf, 1)]
        faults += [(1, -1, np.nan, 1)] * (form is PRODUCT)
        operands = form.random(2 * len(faults), (rows, cols), dtype)
        assert_no(plant(kernel_backend, form, operands, faults))


def test_every_row_of_a_very_tall_matrix_is_measured(kernel_backend):
    """A thread then takes 64 rows, 16 at a time. An entry that it missed would overflow."""
    rows = 32768 + 53
    (a,) = GEQRF.random(1, (rows, 5), "float32")
    a[0, [64 + 15, 128 + 16, 512 + 47, 1024 + 63, rows - 1], range(5)] = 1e30
    assert_no(kernel_backend.complaints(GEQRF, a))


@each_form
def test_buffers_at_any_offset(kernel_backend, form, dtype):
    for shape in some(kernel_backend, [TALL, WIDE, (132, 36)], 1, dtype, form):
        operands = form.random(2, shape, dtype)
        operands[0][1] = np.nan
        assert_no(guarded_complaints(kernel_backend.device, form, operands))


def test_signs_and_tau_are_lapacks(kernel_backend, dtype):
    for shape in some(kernel_backend, [TALL, WIDE, TWO_BLOCKS], 2, dtype):
        a = cases_qr.well_conditioned(shape, dtype)
        assert_close(kernel_backend.run(GEQRF, a), GEQRF.reference(a), shape)


def test_columns_with_nothing_to_eliminate_are_not_reflected(kernel_backend, dtype):
    for shape in some(kernel_backend, [TALL, WIDE], 1, dtype):
        a = GEQRF.matrices(["triangular", "zero", "zero"], shape, dtype).real.astype(dtype)
        a[2] = np.eye(*shape)
        h, tau = kernel_backend.run(GEQRF, a)
        np.testing.assert_array_equal(tau, 0)
        np.testing.assert_array_equal(h, a)
        q, _ = kernel_backend.run(QR, a)
        assert (q == np.eye(*q.shape[1:])).all()


def test_a_zero_column_gets_a_zero_tau(kernel_backend, dtype):
    a = GEQRF.matrices(["missing_columns"], blocked(TALL, dtype), dtype)
    _, tau = kernel_backend.run(GEQRF, a)
    np.testing.assert_array_equal(tau[0] == 0, np.arange(TALL[1]) % 3 == 0)


def test_the_compact_form_serves_householder_product_and_ormqr(kernel_backend, dtype):
    a = GEQRF.matrices(["random"], blocked(TWO_BLOCKS, dtype), dtype)
    assert GEQRF.route(a.shape, dtype, kernel_backend.device) == "blocked"
    h, tau = kernel_backend.run(GEQRF, a)
    r, (q,) = np.triu(h), kernel_backend.run(PRODUCT, h, tau)
    assert_no(QR.complaints([a], [q, r[:, : tau.shape[1]]]))
    rebuilt = torch.ormqr(*map(torch.from_numpy, (h, tau, r))).numpy()
    error = np.linalg.norm(rebuilt - a) / np.linalg.norm(a)
    assert error <= residuals.bound(*a.shape[1:]) * np.finfo(dtype).eps


@pytest.mark.parametrize("count", [0, 1, 65, 129])
def test_householder_product_with_fewer_reflectors(kernel_backend, dtype, count):
    shape = blocked(TWO_BLOCKS, dtype)
    h, tau = PRODUCT.random(1, shape, dtype)
    read = PRODUCT.reads(shape) & (np.arange(shape[1]) < count)
    q = kernel_backend.run(PRODUCT, np.where(read, h, np.nan), tau[:, :count])
    assert_no(PRODUCT.complaints([h, tau[:, :count]], q))


def assert_orthogonal_despite_equal_terms(device, batch, rows, dtype):
    """Measured in long double, since those terms would bias the check's own sums too."""
    a = torch.ones(batch, rows, 128, dtype=getattr(torch, dtype), device=device).tril_()
    q = QR(a)[0][-1].cpu().numpy().astype(np.promote_types(dtype, np.longdouble))
    error = np.linalg.norm(q.conj().T @ q - np.eye(128)) / 128**0.5
    assert error <= residuals.bound(rows, 128) * np.finfo(dtype).eps


@pytest.mark.parametrize("rows", [257, 320, 600, 1020])
def test_reflectors_whose_products_have_equal_terms(kernel_backend, dtype, rows):
    for batch in [1] if kernel_backend.emulated else [1, 8, 200]:
        assert_orthogonal_despite_equal_terms(kernel_backend.device, batch, rows, dtype)


def test_equal_terms_on_the_finest_tiles(dtype):
    with Backend("H100", emulated=True, multiprocessors=132).activated() as backend:
        assert_orthogonal_despite_equal_terms(backend.device, 1, 768, dtype)


@pytest.mark.parametrize("rows", [2300, 4096, 9000])
def test_equal_terms_in_tall_batches(gpu, dtype, rows):
    for batch in (1, 140):
        assert_orthogonal_despite_equal_terms("cuda", batch, rows, dtype)


def test_long_reflectors_with_a_tiny_tau(kernel_backend):
    h = np.tril(np.random.default_rng(0).normal(size=(1, 300, 32)), -1).astype("float32") * 4e17
    tau = (2 / (1 + (h.astype("float64") ** 2).sum(1))).astype("float32")
    assert_no(PRODUCT.complaints([h, tau], kernel_backend.run(PRODUCT, h, tau)))
