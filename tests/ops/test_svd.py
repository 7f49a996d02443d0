"""The SVD family on every back end: reported cases, cutoffs, rotations and phases."""

import numpy as np
import pytest
import torch

import jaxlinalg
from jaxlinalg._core.dispatch import call
from jaxlinalg._ops.least_squares import PINV_ATOL
from tests.ops.cases_svd import PROPER, REDUCED, SVD, full_rank_bound
from tests.support.checks import assert_close, assert_no
from tests.support.smooth import gaussian


def test_least_squares_at_a_deficient_rank(forward_backend, dtype):
    a = np.arange(1, 10).reshape(3, 3).astype(dtype)
    x, rank = forward_backend.run(jaxlinalg.lstsq, a, a)
    expected = np.array([[5, 2, -1], [2, 2, 2], [-1, 2, 5]]) / 6
    np.testing.assert_allclose(x, expected, atol=100 * np.finfo(dtype).eps)
    assert rank == 2


@pytest.mark.parametrize("n", [3, 40, 300])
def test_the_vectors_of_ones_and_of_zeros_are_orthonormal(forward_backend, n):
    names, n = ["ones", "zero"], min(n, 70) if forward_backend.emulated else n
    assert_no(forward_backend.complaints(SVD, SVD.matrices(names, (n, n), "float32"), names))


def test_the_rotation_nearest_to_a_reflection(forward_backend):
    a = np.diag(np.float32([3, 2, -1]))
    np.testing.assert_allclose(forward_backend.run(PROPER, a), [np.eye(3), a], atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nearest_rotations(forward_backend, dtype):
    complaints = []
    for n in (1, 2, 3, 4, 9, 20) if forward_backend.emulated else (1, 2, 3, 4, 9, 33, 70):
        families = forward_backend.rng(dtype, n).permutation(PROPER.families).tolist()
        names = families[: forward_backend.affordable((n, n), len(families))]
        a = PROPER.matrices(names, (n, n), dtype)
        reflected = a * np.where(np.arange(n) == 0, -1, 1).astype(dtype)
        complaints += forward_backend.complaints(PROPER, np.concat([a, reflected]), names)
    assert_no(complaints)


def test_a_value_at_the_cutoff_counts_as_zero(forward_backend):
    a, b = np.diag(np.float32([1, 8, 2, 0])), np.ones(4, "float32")
    for rtol, rank in ((None, 3), (0, 3), (0.12, 3), (0.125, 2), (0.25, 1), (1, 0)):
        expected = np.where([rank > 2, rank > 0, rank > 1, False], [1, 1 / 8, 1 / 2, 0], 0)

        def both(a, b, rtol=rtol):
            return jaxlinalg.pinv(a, rtol=rtol), *jaxlinalg.lstsq(a, b, rtol=rtol)

        inverse, x, found = forward_backend.run(both, a, b)
        np.testing.assert_allclose([*inverse, x], [*np.diag(expected), expected], atol=1e-6)
        assert found == rank


def test_the_default_cutoff_is_the_longer_side_times_eps(forward_backend, dtype):
    eps = np.finfo(dtype).eps
    a = (np.eye(12, 3) * [1, 14 * eps, 10 * eps]).astype(dtype)
    for x in (a, a.T.copy()):
        assert forward_backend.run(jaxlinalg.lstsq, x, x)[1] == 2


@pytest.mark.parametrize("shape", [(30, 30), (60, 60), (60, 59), (59, 60)])
def test_lstsq_has_a_lower_bar_for_a_full_rank(forward_backend, shape, dtype):
    k, bound = min(shape), full_rank_bound(shape) * np.finfo(dtype).eps
    tails = [(1.5, 1.1), (1.5, 0.9), (1.5, 0), (1e4, 0.9)]
    copies = 1 if forward_backend.emulated else 4  # for the CPU's vectorised route
    values = np.array([[*np.ones(k - 2), *np.multiply(tail, bound)] for tail in tails] * copies)
    a, b = np.zeros((len(values), *shape), dtype), np.ones(shape[0], dtype)
    a[:, range(k), range(k)] = values
    x, rank = forward_backend.run(jaxlinalg.lstsq, a, b)
    assert rank.tolist() == [k, k - 2, k - 2, k - 1] * copies
    kept = np.arange(k) < rank[:, None]
    np.testing.assert_allclose(x[:, :k] * np.where(kept, values, 1), kept, atol=1e-5)


def test_a_large_square_below_the_cutoff_of_pinv_is_solved(cpu):
    u, _, vh = np.linalg.svd(gaussian((500, 500), "float64"))
    values = np.append(np.linspace(1, 0.01, 499), 40 * np.finfo("float32").eps)
    a, b = (u * values @ vh).astype("float32"), (u[:, 0] + u[:, -1]).astype("float32")
    x, rank = cpu.run(jaxlinalg.lstsq, a, b)
    assert rank == 500
    assert np.linalg.norm(a.astype("float64") @ x - b) < 0.1


def test_centring_makes_no_rank(forward_backend):
    wide, celsius = 100 + gaussian((20, 1000), "float32"), 15 + 2 * gaussian((1000,), "float32")
    tall = np.stack([celsius, celsius + np.float32(273.15)], 1)
    for a in (wide, tall):
        a = a - a.mean(0)
        assert forward_backend.run(jaxlinalg.lstsq, a, a[:, 0])[1] == min(a.shape) - 1


@pytest.mark.parametrize("shape", [(3, 1000), (64, 64), (130, 130)])
def test_equal_rounding_errors_make_no_rank(forward_backend, shape, dtype):
    a = (np.ones(shape) * np.linspace(0.51, 0.99, 3)[:, None, None]).astype(dtype)
    assert forward_backend.run(jaxlinalg.lstsq, a, a[0, :, 0])[1].tolist() == [1, 1, 1]


def test_the_larger_of_the_two_cutoffs_counts(forward_backend):
    a = np.diag(np.float32([100, 10, 1]))
    for atol, rtol, rank in ((5, 0, 2), (5, 0.5, 1), (50, 0.05, 1)):

        def count(a, options=(atol, rtol, "full")):
            return call(PINV_ATOL, (a,), options)[1:]

        assert forward_backend.run(count, a)[0] == rank


@pytest.mark.parametrize("shape", [(3, 3), (40, 5), (5, 40), (70, 66)])
def test_a_vector_that_is_not_finite_fails_alone(forward_backend, shape):
    a, b = gaussian(shape, "float32"), gaussian((shape[0], 4), "float32", seed=1)
    clean, _ = forward_backend.run(jaxlinalg.lstsq, a, b)
    b[0, 1], b[-1, 3] = np.inf, np.nan
    x, rank = forward_backend.run(jaxlinalg.lstsq, a, b)
    assert np.isnan(x[:, 1::2]).all()
    assert_close([x[:, ::2]], [clean[:, ::2]], shape)
    assert rank == min(shape)


def test_a_matrix_that_failed_has_rank_zero(forward_backend):
    a = np.float32([np.eye(2), [[1, 0], [np.nan, 1]]])
    assert forward_backend.run(jaxlinalg.lstsq, a, a[0])[1].tolist() == [2, 0]


@pytest.mark.parametrize("shape", [(3, 3), (9, 5), (5, 9), (70, 4), (34, 33), (33, 34)])
def test_the_shorter_vectors_start_with_a_real_entry(cpu, shape):
    """Forward mode relies on it."""
    u, _, vh, _ = cpu.run(REDUCED, gaussian(shape, "complex128"))
    assert abs((vh[:, 0] if shape[0] >= shape[1] else u[0]).imag).max() < 1e-14


def test_rules_on_each_back_ends_results(forward_backend):
    a, da = (gaussian((2, 5, 3), "complex128", seed) for seed in (0, 1))

    def function(a):
        u, s, vh = jaxlinalg.svd(a)
        x = jaxlinalg.lstsq(a, a.conj(), rtol=0.5).solution
        return (u[..., :3] * s[:, None] ** 2) @ vh, *jaxlinalg.polar(a), jaxlinalg.pinv(a), x

    got = forward_backend.run(lambda a, da: torch.func.jvp(function, (a,), (da,))[1], a, da)
    low, high = (forward_backend.run(function, a + t * da) for t in (-1e-6, 1e-6))
    for change, x, y in zip(got, low, high, strict=True):
        np.testing.assert_allclose(change, (y - x) / 2e-6, atol=1e-7)
