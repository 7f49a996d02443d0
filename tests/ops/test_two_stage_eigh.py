"""eigh by way of a band. Only large matrices take that route, so the emulator prefers it here."""

import contextlib
import dataclasses
import itertools

import numpy as np
import pytest
import torch

from jaxlinalg._core.description import Spec
from tests.ops import cases_eigh
from tests.ops.test_large_eigh import draw, lapack_families, tridiagonal_families
from tests.ops.test_symmetrize import lopsided
from tests.support.backends import BACKENDS, SMALL_CARD
from tests.support.checks import assert_no, assert_same_bits
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.guards import guarded_complaints
from tests.support.kernels import allowance, gaussian
from tests.support.large import repeated_complaints, sample
from tests.support.variants import from_column_major, switched_on

EIGH, EIGVALSH = FORMS["eigh"], FORMS["eigvalsh"]


@contextlib.contextmanager
def card(base=BACKENDS["emulator"], **changes):
    with dataclasses.replace(base, preferred_route="two-stage", **changes).activated() as backend:
        assert EIGH.route((1, 70, 70), "float32", "cpu") == "two-stage"
        yield backend


def band(dtype):
    return 32 if dtype == "complex128" else 64


@pytest.fixture(params=["emulator", "emulator_reversed"])
def two_stage(request):
    with card(BACKENDS[request.param], thorough=request.config.getoption("thorough")) as backend:
        yield backend


def assert_solves(backend, form, n, dtype, names=("random",)):
    assert_no(backend.complaints(form, form.matrices(names, (n, n), dtype), names))


def workspace(form, n, dtype):
    return form.plan([Spec((1, n, n), dtype)], "cpu")[1].workspace_per_matrix


def test_sizes_around_the_band(two_stage, dtype):
    """With no panel at all, with one row or two below the band, and with whole panels."""
    b = band(dtype)
    for n in [b + 1, *sample(two_stage, [9, b, b + 2, 2 * b - 1, 2 * b, 2 * b + 1], 2, dtype)]:
        assert_solves(two_stage, EIGH, n, dtype)


def test_hard_families(two_stage, dtype):
    for form in sample(two_stage, cases_eigh.FORMS, 2, dtype):
        names = sample(two_stage, form.families, 1, form, dtype)
        assert_solves(two_stage, form, 2 * band(dtype) + 7, dtype, names)


@pytest.mark.parametrize("families", [lapack_families, tridiagonal_families])
def test_hard_spectra(two_stage, families, dtype):
    names, a = draw(families, band(dtype) + 21, dtype)
    chosen = sample(two_stage, range(len(names)), 1, dtype)
    assert_no(two_stage.complaints(EIGH, a[chosen], [names[i] for i in chosen]))


def test_more_positions_than_a_block_has_warps(two_stage):
    """The vectors then take two passes, and each panel is factored beside an update."""
    assert_solves(two_stage, EIGH, 9 * 32 + 3, "complex128")


@pytest.mark.parametrize(
    "changes",
    [
        {"multiprocessors": 1},
        {"multiprocessors": 2},
        {"multiprocessors": 16},
        {"cooperative_launches": False},
        {"base": SMALL_CARD},
        {"base": SMALL_CARD, "cooperative_launches": False},
    ],
    ids=["one block", "two blocks", "spare blocks", "a cluster", "99 KB", "99 KB and one block"],
)
@pytest.mark.parametrize("reverse_order", [False, True])
def test_on_any_card(changes, reverse_order):
    """A block has one window or several, in shared memory or, if they do not fit, in global."""
    with card(**changes, reverse_order=reverse_order) as backend:
        assert_solves(backend, EIGVALSH, 133, "float32" if reverse_order else "complex128")


def test_narrow_panels_of_several_blocks():
    with card(SMALL_CARD) as backend:
        assert_solves(backend, EIGVALSH, 9 * 32 + 3, "complex128")


def test_a_batch_that_takes_the_taller_panels():
    """Its clusters would need too many turns of the card."""
    a = EIGVALSH.matrices(["random"], (163, 163), "complex128")
    with card(multiprocessors=2) as backend:
        assert_no(repeated_complaints(backend, EIGVALSH, a, 3))


@pytest.mark.parametrize(("form", "dtype"), [(EIGH, "float32"), (EIGVALSH, "complex128")], ids=str)
def test_failure_stays_in_its_matrix(form, dtype):
    n = band(dtype) + 5
    with card() as backend:
        faults = [(0, (n - 1, 0), np.nan, 1)]
        assert_no(plant(backend, form, form.random(2, (n, n), dtype), faults))


@pytest.mark.parametrize(
    ("form", "dtype"), [(EIGH, "float32"), (EIGH, "complex128"), (EIGVALSH, "float64")], ids=str
)
def test_buffers_at_any_offset(form, dtype):
    n = band(dtype) + 5
    with card():
        assert_no(guarded_complaints("cpu", form, form.random(1, (n, n), dtype)))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_options_that_only_kernels_know(dtype):
    mean, a = lopsided(1, band(dtype) + 5, dtype)
    with card() as backend:
        expected = backend.run(EIGH, mean)
        assert_same_bits(backend.run(switched_on(EIGH, "symmetrize"), a), expected)
        values, vectors, info = backend.run(switched_on(EIGH, "column_major"), mean)
        assert_same_bits([values, from_column_major(vectors), info], expected)


def test_both_thread_orders_give_the_same_bits():
    operands, results = EIGH.random(1, (133, 133), "float32"), []
    for reverse_order in (False, True):
        with card(reverse_order=reverse_order) as backend:
            results.append(backend.run(EIGH, *operands))
    assert_same_bits(*results)


def test_scratch_is_bounded_by_the_input(dtype):
    limit, first = EIGH.scratch
    with card():
        for form, n in itertools.product([EIGH, EIGVALSH], [*range(first, 1100), 2050, 16384]):
            assert workspace(form, n, dtype) <= limit * n * n * np.dtype(dtype).itemsize, (form, n)


def test_only_a_few_large_matrices_take_it(dtype):
    with dataclasses.replace(BACKENDS["emulator"], multiprocessors=132).activated():
        routes = [EIGH.route((b, n, n), dtype, "cpu") for b, n in [(1, 2048), (1, 8192), (9, 8192)]]
    assert routes == ["blocked", "two-stage", "blocked"]


def test_on_a_card(gpu, dtype):
    """At the first order that takes it. The card checks the results too, in double precision."""
    n = next(
        n for n in range(3075, 9000, 256) if EIGH.route((1, n, n), dtype, "cuda") == "two-stage"
    )
    a = torch.from_numpy(gaussian((n, n), dtype)).cuda()
    a = torch.stack([a + a.mH, a[:, :9] @ a[:, :9].mH])
    for matrix in a.to(torch.promote_types(a.dtype, torch.float64)):
        values, vectors = (x.to(matrix.dtype) for x in EIGH(matrix.to(a.dtype))[:2])
        allowed = allowance(n, dtype)
        assert (matrix @ vectors - vectors * values).norm() <= allowed * matrix.norm()
        assert (vectors.mH @ vectors - torch.eye(n, device="cuda")).norm() <= allowed * n**0.5
        assert (values.real.diff() >= 0).all()
