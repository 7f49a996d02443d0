"""eigh and eigvalsh beyond the small kernels."""

import numpy as np
import pytest

from benchmarks.families import Draw
from tests.ops import cases_eigh
from tests.support.backends import run_in_both_orders
from tests.support.checks import assert_no, assert_same_bits
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.guards import guarded_complaints
from tests.support.large import repeated_complaints, sample
from tests.support.shapes import SMALL
from tests.support.tridiagonals import hard_tridiagonals

EIGH, EIGVALSH = FORMS["eigh"], FORMS["eigvalsh"]
each_form = pytest.mark.parametrize("form", cases_eigh.FORMS, ids=str)
with_and_without_vectors = pytest.mark.parametrize("form", [EIGH, EIGVALSH], ids=str)
ODD = SMALL + 3


def lapack_families(d):
    """The kinds of matrix with which LAPACK tests its symmetric eigensolvers."""
    n, limits = d.rows, np.finfo(d.dtype)
    signs = d.rng.choice([-1.0, 1.0], n)
    spectra = {
        "even": signs * np.linspace(1, d.eps, n),
        "geometric": signs * np.geomspace(1, d.eps, n),
        "one_large": signs * np.where(np.arange(n) == 0, 1, d.eps),
        "one_small": signs * np.where(np.arange(n) == 0, d.eps, 1),
    }
    dense = {name: d.with_spectrum(values) for name, values in spectra.items()}
    return dense | {
        "identity": np.eye(n),
        "geometric_diagonal": np.diag(spectra["geometric"]),
        "even_huge": dense["even"] * np.sqrt(float(limits.max)),
        "even_tiny": dense["even"] * np.sqrt(float(limits.tiny)),
        "band": np.triu(d.noise(), -5),
    }


def tridiagonal_families(d):
    return hard_tridiagonals(d.rows, d.dtype, d.rng)


def draw(families, n, dtype):
    """The names, and the Hermitian matrices that have the families' lower triangles."""
    drawn = families(Draw(np.random.default_rng(n), n, n, np.dtype(dtype)))
    a = np.stack(list(drawn.values())).astype(dtype)
    below = np.tril(a, -1)
    return list(drawn), below + below.conj().mT + a.real * np.eye(n, dtype=dtype)


@each_form
def test_hard_families(kernel_backend, form, dtype):
    sides = [SMALL + 1, SMALL + 4] if kernel_backend.emulated else [SMALL + 1, 192]
    for n in sample(kernel_backend, sides, 1, form, dtype):
        families = ["random", "graded_up", "arrow"] if form.upper else form.families
        names = sample(kernel_backend, families, 1, form, dtype)
        assert_no(kernel_backend.complaints(form, form.matrices(names, (n, n), dtype), names))


@with_and_without_vectors
def test_lapacks_families(gpu, form, dtype):
    names, a = draw(lapack_families, 259, dtype)
    assert_no(gpu.complaints(form, a, names))


@pytest.mark.parametrize("form", [EIGH, EIGH.fast, EIGVALSH], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hard_tridiagonals(gpu, form, dtype):
    names, a = draw(tridiagonal_families, 525, dtype)
    assert_no(gpu.complaints(form, a, names))


@pytest.mark.parametrize("form", [EIGH, EIGH.fast], ids=str)
def test_beyond_a_thousand(gpu, form):
    assert_no(gpu.complaints(form, form.matrices(["random"], (1030, 1030), "float32")))


@pytest.mark.parametrize(("name", "dtype"), [("eigh", "float64"), ("svd", "float32")])
def test_reflectors_below_the_last_tear_go_first(kernel_backend, name, dtype):
    """At this order, a batch that fills the card applies those from 256 on to half the vectors."""
    form, batch = FORMS[name], 1 if kernel_backend.emulated else 40
    a = form.matrices(["random"], (387, 387), dtype)
    assert_no(repeated_complaints(kernel_backend, form, a, batch))


@with_and_without_vectors
def test_a_batch_that_fills_the_gpu(gpu, form, dtype):
    names = ["random", "clustered", "near_overflow"]
    a = form.matrices(names, (ODD, ODD), dtype)
    assert_no(repeated_complaints(gpu, form, a, 300, names))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("n", [259, 333, 400, 520])
def test_equal_entries(gpu, dtype, n):
    """Their reflectors are nearly parallel, and all of a sum's roundings fall the same way."""
    a = EIGH.matrices(["ones"], (n, n), dtype)
    for batch in (1, 8, 20, 40, 140):
        assert_no(repeated_complaints(gpu, EIGH, a, batch, ["ones"]))


@pytest.mark.parametrize("form", [EIGH, FORMS["eigvalsh_upper"]], ids=str)
class TestOneMatrixAtATime:
    def test_failure_stays_in_its_matrix(self, kernel_backend, form, dtype):
        corner = (0, ODD - 1) if form.upper else (ODD - 1, 0)
        faults = [(0, corner, np.nan, 1), (0, (ODD - 1, ODD - 1), np.inf, 1)]
        faults = sample(kernel_backend, faults, 1, form, dtype)
        assert_no(
            plant(kernel_backend, form, form.random(2 * len(faults), (ODD, ODD), dtype), faults)
        )

    def test_buffers_at_any_offset(self, kernel_backend, form, dtype):
        assert_no(
            guarded_complaints(kernel_backend.device, form, form.random(1, (ODD, ODD), dtype))
        )

    def test_what_is_not_read_does_not_matter(self, kernel_backend, form, dtype):
        (a,) = form.random(1, (ODD, ODD), dtype)
        spoiled = np.where(form.reads((ODD, ODD)), a, np.nan)
        if a.dtype.kind == "c":
            np.fill_diagonal(spoiled[0].imag, np.nan)
        assert_same_bits(kernel_backend.run(form, spoiled), kernel_backend.run(form, a))


def test_both_thread_orders_give_the_same_bits():
    run_in_both_orders(EIGH, EIGH.random(1, (ODD, ODD), "float32"))
