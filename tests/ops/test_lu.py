"""LU's pivots and growth, singular matrices among sound ones, and the determinant's range."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from jaxlinalg._core import backends
from jaxlinalg._core.description import Spec
from jaxlinalg._ops import general
from jaxlinalg._ops.determinant import DET_FACTORED
from tests.ops.cases_lu import (
    DET,
    INV,
    LU_FACTOR,
    LU_SOLVE,
    LU_SOLVE_ADJOINT,
    SLOGDET,
    SOLVE,
    rows_in_order,
    triangles,
)
from tests.support.checks import assert_close, assert_no, assert_same_bits
from tests.support.smooth import gaussian

LARGE = 150  # Beyond the routes that the generic tests find.


def sides(backend, form, dtype):
    """One for each route, and one that ends in the middle of a large matrix's panel."""
    found = {min(shape) for shape in backend.routes(form, dtype).one_each()}
    return sorted(found | {3, 7, 37, LARGE})


def without_ties(batch, shape, dtype):
    """Shuffled rows of L U, where each pivot is twice any rival. Also L and U, packed."""
    rng, k = np.random.default_rng(shape), min(shape)
    packed = gaussian((batch, *shape), dtype, seed=k)
    packed /= 2 * np.sqrt(k) * abs(packed).max()
    packed += np.eye(*shape) * np.sign(packed.real)
    lower, upper = triangles(packed)
    return np.stack([rng.permutation(a) for a in lower @ upper]).astype(dtype), packed


def test_the_pivots_are_lapacks(backend, dtype):
    shapes = [(n, n) for n in sides(backend, LU_FACTOR, dtype)]
    for shape in [*shapes, (9, 4), (4, 9), (45, 20), (20, 45), (LARGE, 40), (40, LARGE)]:
        a, packed = without_ties(backend.affordable(shape, 19), shape, dtype)
        factor, pivots = backend.run(LU_FACTOR, a)
        assert_same_bits([pivots], LU_FACTOR.reference(a)[1:], shape)
        assert_close([factor[:, : min(shape)]], [packed[:, : min(shape)]], shape)


def test_the_first_of_equal_pivots_is_taken(backend, dtype):
    """Complex entries are compared by |re| + |im|, by which these two are equal."""
    first, rival = (1 + 1j, -2) if dtype.startswith("complex") else (2, -2)
    for n in sides(backend, LU_FACTOR, dtype):
        places = [(0, n - 1), (n // 2, n - 1), (1, 2), (n // 3, n // 2 + 1)]
        places = places[: backend.affordable((n, n), 4, effort=4)]
        a = gaussian((len(places), n, n), dtype) / 8
        for matrix, (i, j) in zip(a, places, strict=True):
            matrix[[i, j], 0] = first, rival
        assert backend.run(LU_FACTOR, a)[1][:, 0].tolist() == [i for i, _ in places], n


def test_wilkinsons_matrix_grows_exactly(forward_backend, dtype):
    """Every pivot is a tie, and the last column doubles at each step."""
    for n in {min(n, 120) for n in sides(forward_backend, LU_FACTOR, dtype)}:
        a = (np.eye(n) - np.tri(n, k=-1))[None].astype(dtype)
        a[..., -1] = 1
        factor, pivots = forward_backend.run(LU_FACTOR, a)
        assert pivots[0].tolist() == list(range(n))
        np.testing.assert_array_equal(factor[..., :-1], a[..., :-1])
        rounding = 0 if n < 24 else n * np.finfo(dtype).eps  # Blocked sums round.
        np.testing.assert_allclose(factor[0, :, -1], 2.0 ** np.arange(n), rtol=rounding)
        np.testing.assert_allclose(forward_backend.run(DET, a)[0], 2.0 ** (n - 1), rtol=rounding)


def test_growth_beyond_the_range_fails(forward_backend):
    a = np.float32(np.eye(20) - np.tri(20, k=-1))[None]
    a[..., -1] = 1e35
    assert np.isnan(forward_backend.run(LU_FACTOR, a)[0]).all()
    inverse, info = forward_backend.run(INV, a)
    assert np.isnan(inverse).all()
    assert info.tolist() == [20]


def test_a_zero_column_leaves_a_zero_pivot(forward_backend, dtype):
    for n in sides(forward_backend, LU_FACTOR, dtype):
        columns = [n // 2, 0, n - 1][: forward_backend.affordable((n, n), 3, effort=2)]
        a = gaussian((len(columns), n, n), dtype)
        a[range(len(a)), :, columns] = 0
        factor, pivots = forward_backend.run(LU_FACTOR, a)
        assert_no(LU_FACTOR.complaints([a], [factor, pivots]))
        assert np.argwhere(factor.diagonal(0, 1, 2) == 0)[:, 1].tolist() == columns
        assert pivots[range(len(a)), columns].tolist() == columns
        assert not forward_backend.run(DET, a)[0].any()
        sign, logarithm = forward_backend.run(SLOGDET, a)
        assert not sign.any()
        assert np.isneginf(logarithm).all()


def test_permutations_are_exact(forward_backend, dtype):
    run = forward_backend.run
    for n in sides(forward_backend, SOLVE, dtype):
        names = ["permutation"] * forward_backend.affordable((n, n), 19)
        a = DET.matrices(names, (n, n), dtype)
        b = gaussian((len(a), n, 2), dtype)
        factor, pivots = run(LU_FACTOR, a)
        assert (factor == np.eye(n)).all()
        np.testing.assert_array_equal(rows_in_order(pivots, n), a.real.argmax(1))
        np.testing.assert_array_equal(run(INV, a)[0], a.mT)
        np.testing.assert_array_equal(run(SOLVE, a, b)[0], a.mT @ b)
        np.testing.assert_array_equal(run(LU_SOLVE_ADJOINT, factor, pivots, b)[0], a @ b)
        np.testing.assert_array_equal(run(DET, a)[0], np.linalg.det(a))


@pytest.mark.parametrize("batch", [1, 2, 9, 33, 259])
@pytest.mark.parametrize("last", [0, np.nan, np.inf])
def test_one_bad_matrix_among_identities(forward_backend, batch, last):
    identities, bad = np.tile(np.eye(3, dtype="float32"), (batch, 1, 1)), 2 * batch // 3
    a, expected, is_bad = identities.copy(), identities.copy(), np.arange(batch) == bad
    a[bad, 2, 2], expected[bad] = last, np.nan
    for x, info in (forward_backend.run(INV, a), forward_backend.run(SOLVE, a, identities)):
        np.testing.assert_array_equal(x, expected)
        np.testing.assert_array_equal(info, 3 * is_bad)
    due = np.where(is_bad, np.nan if last else 0, 1)
    np.testing.assert_array_equal(forward_backend.run(DET, a)[0], due)
    sign, logarithm = forward_backend.run(SLOGDET, a)
    np.testing.assert_array_equal(sign, due)
    np.testing.assert_array_equal(logarithm, np.where(is_bad, np.nan if last else -np.inf, 0))


def test_a_solution_fails_vector_by_vector(forward_backend, dtype):
    for n in sides(forward_backend, SOLVE, dtype):
        a, b = replace(SOLVE, vectors=3).random(1, (n, n), dtype)
        spoiled = b.copy()
        spoiled[0, -1, 1] = np.inf
        for form, matrices in ((SOLVE, [a]), (LU_SOLVE, LU_FACTOR.reference(a))):
            (clean, *_), (x, *info) = (
                forward_backend.run(form, *matrices, y) for y in (b, spoiled)
            )
            assert np.isnan(x[..., 1]).all()
            assert not np.any(info)
            assert_same_bits([x[..., ::2]], [clean[..., ::2]], (form, n))


@pytest.mark.parametrize("form", [SOLVE, LU_SOLVE, LU_SOLVE_ADJOINT], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_any_number_of_right_hand_sides(forward_backend, form, dtype):
    complaints = []
    for n, vectors in [(1, 70), (4, 1), (4, 5), (4, 300), (20, 1), (20, 33), (40, 1), (40, 70)]:
        a = form.matrices(["random"] * forward_backend.affordable((n, n), 9), (n, n), dtype)
        complaints += forward_backend.complaints(replace(form, vectors=vectors), a)
    assert_no(complaints)


@pytest.mark.parametrize("form", [SOLVE, INV, LU_FACTOR, LU_SOLVE_ADJOINT, SLOGDET], ids=str)
def test_large_matrices_on_the_gpu(kernel_backend, form, dtype):
    names = ["rows_up", "random", "near_overflow", "near_underflow"]
    # Near n = 1000 LAPACK's own complex inverse crosses the bound, sooner or later by its BLAS.
    for n in (LARGE,) if kernel_backend.emulated else (LARGE, 352, 700 if form is INV else 1000):
        chosen = names[: kernel_backend.affordable((n, n), 4)]
        assert_no(kernel_backend.complaints(form, form.matrices(chosen, (n, n), dtype), chosen))


@pytest.mark.parametrize(
    "operation", [general.SOLVE_FACTORED, DET_FACTORED, general.SOLVE], ids=str
)
def test_scratch_with_any_right_hand_sides(kernel_backend, operation, dtype):
    """It is at most the input's size, and that of a factor that is not returned."""
    for n, vectors in itertools.product((3, 40, 97, 129, 1000, 32768), (1, 100_000)):
        specs = [Spec((n, n), dtype), Spec((n, vectors), dtype)][: len(operation.operands)]
        launch = backends.plan(operation, operation.check(specs, ("full",)), kernel_backend.device)
        entries = sum(math.prod(x.shape) for x in specs) + n * n * (operation is general.SOLVE)
        assert launch.workspace_per_matrix <= entries * np.dtype(dtype).itemsize, (n, vectors)


def test_a_determinant_that_a_closed_form_would_lose(forward_backend):
    a = np.where(np.eye(3), 41932.215, 41927.867).astype("float32")
    np.testing.assert_allclose(forward_backend.run(DET, a)[0], 2.378e6, rtol=0.01)


@pytest.mark.parametrize("padding", [0, 33, LARGE])
def test_no_partial_product_leaves_the_range(forward_backend, padding):
    diagonals = [[1e30, 1e30, 1e-30, 1e-30], [1e-30, -1e-30, 1e30, 1e30], [1e30, -1e30, 1, 1]]
    diagonals += [[1e-30, 1e-30, 1, 1], [1e30, 1e30, 1, 0]]
    a = np.float32([np.diag(diagonal + [1] * padding) for diagonal in diagonals])
    np.testing.assert_allclose(forward_backend.run(DET, a)[0], [1, -1, -np.inf, 0, 0], rtol=1e-6)
    sign, logarithm = forward_backend.run(SLOGDET, a)
    assert sign.tolist() == [1, -1, -1, 1, 0]
    due = np.log(10) * np.array([0, 0, 60, -60, -np.inf])
    np.testing.assert_allclose(logarithm, due, rtol=1e-6, atol=1e-5)
