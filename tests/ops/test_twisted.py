"""Bisection and twisted factorizations, for single-precision eigh on cards with fast float64."""

import numpy as np
import pytest
import torch

from tests.support.backends import SMALL_CARD
from tests.support.checks import assert_no, assert_same_bits
from tests.support.forms import FORMS
from tests.support.large import repeated_complaints
from tests.support.shapes import SMALL
from tests.support.tridiagonals import equal_wells, hard_tridiagonals

EIGH, EIGVALSH = FORMS["eigh"], FORMS["eigvalsh"]
EPS = np.finfo("float32").eps
FAST_FLOAT64 = [(8, 0), (9, 0), (10, 0)]


@pytest.fixture
def twisting(kernel_backend):
    if not kernel_backend.emulated and torch.cuda.get_device_capability() not in FAST_FLOAT64:
        pytest.skip("needs fast float64")
    with kernel_backend.expecting("bisect_values"):
        kernel_backend.run(EIGVALSH, np.eye(SMALL + 1, dtype="f"))
    return kernel_backend


def hard(n):
    families = hard_tridiagonals(n, "float32", np.random.default_rng(n))
    return list(families), np.stack(list(families.values()))


def assert_nearly_exact(backend, a, names):
    """Nothing but the tridiagonal solver rounds, so the bounds do not grow with the order."""
    values, vectors, _ = (x.astype("d") for x in backend.run(EIGH, a))
    skew = np.abs(vectors.mT @ vectors - np.eye(a.shape[-1])).max((1, 2))
    residual = np.linalg.norm(a @ vectors - vectors * values[:, None], axis=1).max(1)
    good = (skew <= 32 * EPS) & (residual <= 2 * EPS * np.abs(values).max(1))
    good &= (np.diff(values) >= 0).all(1)
    assert [name for name, passed in zip(names, good, strict=True) if not passed] == []
    return vectors


def test_hard_tridiagonals(twisting):
    """The last chunk of 16 rows has one, or all."""
    for n in [SMALL + 1 + 15 * twisting.reverse_order] if twisting.emulated else [129, 528, 2049]:
        names, a = hard(n)
        assert_nearly_exact(twisting, a, names)


def test_a_batch_that_gives_each_lane_an_eigenvalue(twisting):
    names, a = hard(SMALL + 3)
    assert_no(repeated_complaints(twisting, EIGH, a[:4], 4 if twisting.emulated else 200, names))


def test_eigenvalues_that_double_cannot_tell_apart(twisting):
    """It takes the second try."""
    a = equal_wells(161 if twisting.emulated else 1601)
    assert_nearly_exact(twisting, a[None].astype("f"), ["wells"])


def test_tuning_an_entry_does_not_undo_the_perturbation(twisting):
    """Against a fixed one, bisection on a coupling would make two eigenvalues cross."""
    low, high = 2.0**-13, 2.0**-11
    a = np.zeros((1, SMALL + 1, SMALL + 1), "f")
    for _ in range(20):
        couplings = [(low + high) / 2, 2.0**-24, 2.0**-12]
        a[0, 14:18, 14:18] = np.diag([1, 0, 0, 1]) + np.diag(couplings, 1) + np.diag(couplings, -1)
        first, last = np.abs(assert_nearly_exact(twisting, a, ["crossing"])[0, [14, 17], -1])
        low, high = (low, couplings[0]) if first > last else (couplings[0], high)
        assert min(first, last) < 0.01


def test_a_diagonal_matrix_is_solved_exactly(twisting):
    rng = np.random.default_rng(0)
    d = rng.choice([-3, 0, 1, 1e-20, 0.1], SMALL + 9).astype("f")
    values, vectors, _ = twisting.run(EIGH, np.diag(d))
    order = np.argsort(d, kind="stable")
    assert np.array_equal(values, d[order])
    assert np.array_equal(vectors, np.eye(len(d))[:, order])


@pytest.mark.parametrize("scale", [1e-3, 1e-7, 1e-8, 1e-12])
def test_a_block_that_is_apart_has_its_own_accuracy(twisting, scale):
    """As in LAPACK, which solves each unreduced block at its own scale."""
    rng, half = np.random.default_rng(1), 70
    blocks = rng.standard_normal((2, half, half))
    blocks = ((blocks + blocks.mT + 100 * np.eye(half)) * [[[scale]], [[1]]]).astype("f")
    a = np.zeros((2 * half, 2 * half), "f")
    a[:half, :half], a[half:, half:] = blocks
    (values,) = twisting.run(EIGVALSH, a)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(blocks.astype("d")).ravel(), 16 * EPS)


def test_values_are_the_same_without_vectors(twisting):
    (a,) = EIGH.random(1, (SMALL + 2,) * 2, "complex64")
    assert_same_bits(twisting.run(EIGVALSH, a), twisting.run(EIGH, a)[:1])


def test_a_card_with_slow_float64_divides_and_conquers():
    names, a = hard(SMALL + 1)
    with SMALL_CARD.activated() as backend, backend.expecting("solve_leaves"):
        assert_no(backend.complaints(EIGH, a, names))
