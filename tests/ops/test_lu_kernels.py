"""LU's kernels on each route and in each layout, and each way in which the GPU factors a panel."""

import dataclasses
import itertools

import numpy as np
import pytest
import scipy.linalg

from tests.support.backends import BACKENDS, SMALL_CARD
from tests.support.checks import assert_same_bits
from tests.support.forms import FORMS
from tests.support.kernels import allowance, gaussian, norm, wide
from tests.support.lu_kernels import LuKernels

# On both sides of where a team, a pack or a panel ends.
SIDES = 1, 3, 4, 7, 8, 13, 16, 17, 32, 33, 48, 63, 66, 96, 101, 128, 131


def check_factor(a, factor, pivots, info, permutation):
    """Small multipliers and a small residual leave no room for a wrong pivot."""
    batch, rows, cols = a.shape
    k = min(rows, cols)
    assert not info.any()
    for i in range(batch):
        order = np.arange(rows)
        for step, other in enumerate(pivots[i]):
            assert step <= other < rows
            order[[step, other]] = order[[other, step]]
        np.testing.assert_array_equal(permutation[i], order)
    lower, upper = np.tril(wide(factor), -1)[..., :k], np.triu(wide(factor))[:, :k]
    pivot = np.diagonal(upper, 0, 1, 2)[:, None]
    size = lambda x: abs(x.real) + abs(x.imag)  # noqa: E731
    assert (size(lower * pivot) <= size(pivot) * (1 + 8 * np.finfo(a.dtype).eps)).all()
    lower += np.eye(rows, k)
    residual = lower @ upper - np.take_along_axis(a, permutation[..., None], 1)
    assert (norm(residual) <= 4 * np.finfo(a.dtype).eps * norm(abs(lower) @ abs(upper))).all()


def check_solution(a, x, b):
    n = a.shape[-1]
    size = norm(wide(a)) * norm(wide(x)) / np.sqrt(n) + norm(wide(b))
    assert (norm(wide(a) @ x - b) <= allowance(n, a.dtype) * size).all()


def batch_for(backend, n):
    return backend.affordable((n, n), 19 if n <= 32 else 3)


@pytest.mark.parametrize("n", SIDES)
def test_every_goal_at_every_size(backend, n, dtype):
    kernels = LuKernels(backend)
    a = gaussian((batch_for(backend, n), n, n), dtype) / np.sqrt(n / np.e).item()
    b = gaussian((len(a), n, 2), dtype, 1)
    factor, pivots, *rest = kernels.factor(a)
    check_factor(a, factor, pivots, *rest)
    x, info, *kept = kernels.solve(a, b, keep=True)
    check_solution(a, x, b)
    assert not info.any()
    assert_same_bits(kept, [factor, pivots])
    check_solution(a.conj().mT, kernels.lu_solve(factor, pivots, b, adjoint=True), b)
    if n <= 33 or not backend.emulated:
        check_solution(a, kernels.inv(a)[0], np.eye(n))
        check_solution(a, kernels.lu_solve(factor, pivots, b), b)

    diagonal = np.diagonal(wide(factor), 0, 1, 2) * np.where(pivots == np.arange(n), 1, -1)
    expected, close = diagonal.prod(1), allowance(n, dtype)
    np.testing.assert_allclose(kernels.det(a)[0], expected, rtol=close)
    sign, logarithm = kernels.slogdet(a)
    np.testing.assert_allclose(sign, expected / abs(expected), rtol=close * ("complex" in dtype))
    np.testing.assert_allclose(logarithm, np.log(abs(expected)), rtol=close, atol=close)


@pytest.mark.parametrize("n", [3, 4, 7, 13, 16, 29, 32])
def test_a_batch_that_gives_each_lane_several_rows(kernel_backend, n):
    def route(batch):
        return FORMS["solve"].route((batch, n, n), "float32", kernel_backend.device)

    batch = next(2**i + 1 for i in range(20) if "for many" in route(2**i + 1))
    kernels, a = LuKernels(kernel_backend), gaussian((5, n, n), "float32")
    b = gaussian((5, n, 2), "float32", 1)
    a[1, :, n // 2], a[3, -1, 0] = 0, np.nan
    copies = np.arange(batch) % 5
    x, info, *kept = kernels.solve(a[copies], b[copies], keep=True)
    assert info[:5].tolist() == kernels.solve(a, b)[1].tolist() and np.isnan(x[[1, 3]]).all()
    assert_same_bits([x], [x[copies]])
    check_solution(a[::2], x[:5:2], b[::2])
    factors = kernels.factor(a[copies])
    check_factor(a[::2], *(each[:5:2] for each in factors))
    assert_same_bits(kept, factors[:2])


@pytest.mark.parametrize(
    "shape", [(2, 1), (1, 4), (7, 3), (6, 30), (31, 9), (45, 2), (5, 47), (200, 70), (70, 200)]
)
def test_rectangles_in_both_layouts(backend, shape, dtype):
    kernels, a = LuKernels(backend), gaussian((2, *shape), dtype)
    factor, pivots, info, permutation = kernels.factor(a)
    check_factor(a, factor, pivots, info, permutation)
    assert_same_bits(
        kernels.factor(a, transposed_a=True, column_major=True, as_lapack=True),
        [factor, pivots + 1, info, permutation],
    )


@pytest.mark.parametrize(("n", "vectors"), [(3, 1), (4, 9), (8, 8), (5, 70), (37, 3), (130, 2)])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_solves_in_every_layout(forward_backend, n, vectors, dtype):
    kernels = LuKernels(forward_backend)
    a = gaussian((batch_for(forward_backend, n), n, n), dtype)
    b = gaussian((len(a), n, vectors), dtype, 1)
    factor, pivots, *_ = kernels.factor(a)
    choices = [*itertools.product([False, True], repeat=3)][:: 3 if n > 100 else 1]
    for first, transposed_b, column_major in choices:
        flags = {"transposed_b": transposed_b, "column_major": column_major, "as_lapack": first}
        x, _, *kept = kernels.solve(a, b, keep=True, transposed_a=first, **flags)
        check_solution(a, x, b)
        assert_same_bits(kept, [factor, pivots + first])
        for adjoint in (False, True):
            x = kernels.lu_solve(factor, pivots + first, b, adjoint, **flags)
            check_solution(a.conj().mT if adjoint else a, x, b)
    check_solution(a, kernels.inv(a, column_major=True, transposed_a=True)[0], np.eye(n))


@pytest.mark.parametrize("n", [3, 20, 40, 130])
@pytest.mark.parametrize("adjoint", [False, True])
def test_a_pivot_that_names_no_row_spoils_only_its_matrix(forward_backend, n, adjoint):
    kernels = LuKernels(forward_backend)
    a, b = gaussian((5, n, n), "float32"), gaussian((5, n, 2), "float32")
    factor, pivots = (np.stack(x) for x in zip(*map(scipy.linalg.lu_factor, a), strict=True))
    pivots = pivots.astype(np.int32)
    sound = kernels.lu_solve(factor, pivots, b, adjoint)
    pivots[0, 0], pivots[2, -1], pivots[3, n // 2] = -1, n, -(2**31)
    x = kernels.lu_solve(factor, pivots, b, adjoint)
    assert np.isnan(x[[0, 2, 3]]).all()
    assert_same_bits([x[[1, 4]]], [sound[[1, 4]]])


@pytest.mark.parametrize("n", [4, 20, 40, 130])
def test_tiny_columns_lose_nothing(forward_backend, n, dtype):
    """Scaling a column by a power of two scales only that column of U."""
    kernels, a = LuKernels(forward_backend), gaussian((1, n, n), dtype)
    scales = np.where(np.arange(n) % 3, np.finfo(dtype).tiny * 2**10, 1).astype(a.real.dtype)
    factor, *rest = kernels.factor(a * scales)
    check_factor(a, np.tril(factor, -1) + np.triu(wide(factor)) / scales, *rest)


@pytest.mark.parametrize("n", [3, 20, 40])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_term_that_overflows_spoils_no_solution(forward_backend, n, dtype):
    kernels, unit = LuKernels(forward_backend), 1j if dtype == "complex64" else 1
    a, b = np.eye(n, dtype=dtype)[None], np.zeros((1, n, 1), dtype)
    a[0, :2, :2], b[0, 1] = [[2.0**80, unit * 2.0**80], [0, 2.0**-80]], 1
    expected = np.zeros_like(b)
    expected[0, :2, 0] = -unit * 2.0**80, 2.0**80
    np.testing.assert_array_equal(kernels.solve(a[:, ::-1], b[:, ::-1])[0], expected)

    pivots = np.arange(n, dtype=np.int32)[None]
    pivots[0, 0] = 2
    a[0, :2, :2], b[0, :2, 0] = [[2.0**-80, unit * 2.0**80], [0, 2.0**80]], [1, 0]
    expected[0, :3, 0] = 0, -np.conj(unit) * 2.0**80, 2.0**80
    np.testing.assert_array_equal(kernels.lu_solve(a, pivots, b, adjoint=True), expected)


@pytest.mark.parametrize("n", [2, 40])
def test_a_solution_near_the_largest_number(forward_backend, n):
    a, b = 0.75 * np.eye(n, dtype="float32")[None], np.full((1, n, 1), 2e38, "float32")
    np.testing.assert_allclose(LuKernels(forward_backend).solve(a, b)[0], b / 0.75, rtol=2e-7)


EMULATOR = BACKENDS["emulator"]
# A card, and rows with which it takes this way. A block holds 512 rows, or 320 in 99 KB.
PANELS = {
    "one block": (EMULATOR, 512),
    "cluster": (EMULATOR, 700),
    "cooperative": (dataclasses.replace(SMALL_CARD, multiprocessors=3), 800),
    "streamed": (dataclasses.replace(SMALL_CARD, cooperative_launches=False), 600),
}


def check_tall(backend, batch, rows, dtype):
    """With ties between distant rows, a column of zeros, and a NaN in the last matrix."""
    kernels, cols = LuKernels(backend), 256 // np.dtype(dtype).itemsize + 5
    a = gaussian((batch, rows, cols), dtype)
    a[:, [rows // 2, rows - 1], 0] = 9, -9
    factor, pivots, *rest = kernels.factor(a)
    check_factor(a, factor, pivots, *rest)
    assert (pivots[:, 0] == rows // 2).all()

    a[0, :, 2], a[-1, rows - 2, 5] = 0, np.nan
    spoiled, pivots, info, _ = kernels.factor(a)
    assert (info[0], info[-1]) == (3, 6)
    assert pivots[0, 2] == 2 and np.isfinite(spoiled[0]).all() and np.isnan(spoiled[-1]).all()
    assert ((np.arange(cols) <= pivots) & (pivots < rows)).all()
    assert_same_bits([spoiled[1:-1]], [factor[1:-1]])


@pytest.mark.parametrize("reverse_order", [False, True])
@pytest.mark.parametrize("way", PANELS)
def test_each_way_to_factor_a_panel(way, reverse_order, dtype):
    card, rows = PANELS[way]
    with dataclasses.replace(card, reverse_order=reverse_order).activated() as backend:
        check_tall(backend, 2, rows, dtype)


@pytest.mark.parametrize(
    ("batch", "rows"), [(300, 512), (3, 700), (70, 1500), (3, 8192), (9, 8193), (3, 32768)]
)
def test_each_way_to_factor_a_panel_on_a_card(gpu, batch, rows, dtype):
    check_tall(gpu, batch, rows, dtype)


@pytest.mark.parametrize("shape", [(1100, 1100), (2050, 1300), (700, 2500)])
def test_several_of_the_widest_blocks(real_backend, shape, dtype):
    a = gaussian((2, *shape), dtype)
    check_factor(a, *LuKernels(real_backend).factor(a))
