"""The SVD's kernels on each route and in each layout, and what the back ends build on them."""

import dataclasses

import numpy as np
import pytest

from tests.support.backends import BACKENDS, SMALL_CARD
from tests.support.bidiagonals import hard_bidiagonals
from tests.support.checks import assert_same_bits
from tests.support.kernels import allowance, gaussian, launch, norm, wide
from tests.support.large import sample


def svd(backend, a, full=False, **options):
    (m, n), k = a.shape[1:], min(a.shape[1:])
    u, vh = ((m, m), (n, n)) if full else ((m, k), (k, n))
    results = [(u, a.dtype), ((k,), a.real.dtype), (vh, a.dtype), ((), "int32")]
    return launch(backend, "svd", {"a": a}, results, {"full_matrices": full, **options})


def svdvals(backend, a):
    return launch(backend, "svdvals", {"a": a}, [((min(a.shape[1:]),), a.real.dtype)], {})[0]


def lstsq(backend, a, b, rtol=None, **options):
    results = [((a.shape[2], b.shape[2]), a.dtype), ((), "int32")]
    return launch(backend, "lstsq", {"a": a, "b": b}, results, {"rtol": rtol, **options})


def check_svd(a, u, s, vh, info):
    k, bound = s.shape[1], allowance(max(a.shape[1:]), a.dtype)
    assert not info.any() and (s >= 0).all() and (np.diff(s) <= 0).all()
    for q in wide(u), wide(vh).conj().mT:
        eye = np.eye(q.shape[-1])
        assert (norm(q.conj().mT @ q - eye) <= bound * norm(eye)).all()
    unit = np.where(s[:, :1, None] > 0, wide(s[:, :1, None]), 1)
    residual = (u[..., :k] * (s[:, None] / unit)) @ vh[:, :k] - a / unit
    assert (norm(residual) <= bound * norm(a / unit)).all()


def check_values(a, s):
    expected = np.linalg.svd(wide(a), compute_uv=False)
    assert (abs(s - expected) <= allowance(max(a.shape[1:]), a.dtype) * expected[:, :1]).all()


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65])
def test_squares_on_both_sides_of_each_tile(kernel_backend, n, dtype):
    backend = kernel_backend
    a = gaussian((backend.affordable((4 * n, 4 * n), 37), n, n), dtype)
    check_svd(a, *svd(backend, a))
    if n % 2 or not backend.emulated:
        check_values(a, svdvals(backend, a))


@pytest.mark.parametrize("shape", [(4, 3), (5, 1), (40, 6), (15, 9), (100, 35), (90, 67)])
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_rectangles_in_both_forms_and_layouts(forward_backend, shape, flat, dtype):
    backend = forward_backend
    a = gaussian((backend.affordable(shape, 3), *shape[:: -1 if flat else 1]), dtype)
    forms = [(full, column_major) for full in (False, True) for column_major in (False, True)]
    for full, column_major in sample(backend, forms, 1 if shape[1] > 32 else 4, shape, flat, dtype):
        check_svd(a, *svd(backend, a, full, column_major=column_major))


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (12, 12), (50, 20), (35, 35), (34, 40)])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_shorter_vectors_start_with_a_real_entry(forward_backend, shape, dtype):
    """Forward derivatives follow that convention."""
    u, _, vh, _ = svd(forward_backend, gaussian((1, *shape), dtype))
    first = u[:, 0] if shape[0] < shape[1] else vh[..., 0]
    assert (abs(first.imag) <= 2 * np.finfo(dtype).eps * abs(first)).all()


@pytest.mark.parametrize("n", [3, 12, 66])
def test_a_matrix_does_not_depend_on_its_neighbours(forward_backend, n):
    """They take other numbers of sweeps, or fail."""
    a = gaussian((3, n, n), "float32")
    a[1] = np.triu(a[1]) * (np.arange(n) % 2)  # Zeros show a sign that is turned.
    expected = svd(forward_backend, a)
    a[0], a[2, -1, 0] = np.eye(n), np.inf
    *results, info = svd(forward_backend, a)
    assert_same_bits([x[1] for x in results], [x[1] for x in expected[:3]])
    assert info.tolist() == [0, 0, 1] and all(np.isnan(x[2]).all() for x in results)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [4, 21, 70, 700])
def test_hard_bidiagonals(kernel_backend, n, dtype):
    if kernel_backend.emulated and (n > 100 or (dtype == "float64" and n > 4)):
        pytest.skip("too slow for the emulator")
    a = np.stack([*hard_bidiagonals(n, dtype, np.random.default_rng(n)).values()])
    check_svd(a, *svd(kernel_backend, a))


@pytest.mark.parametrize("n", [40, 257, 520])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_singular_values_that_repeat_beside_zeros(kernel_backend, n, dtype):
    """Deflation then rotates poles that are nearly zero, and must keep them from going below it."""
    if kernel_backend.emulated and n > 40:
        pytest.skip("too slow for the emulator")
    count = kernel_backend.affordable((n, n), 48)
    u, v = (np.linalg.qr(wide(gaussian((count, n, n), dtype, seed))).Q for seed in (0, 1))
    a = ((u * (np.arange(n) % 3)) @ v).astype(dtype)
    check_svd(a, *svd(kernel_backend, a))


@pytest.mark.parametrize("shape", [(3, 3), (20, 20), (50, 20), (66, 66)])
def test_low_ranks_and_extreme_scales(forward_backend, shape):
    general = gaussian(shape, "float32")
    a = np.stack([0 * general, 1 + 0 * general, general * 1e-36, general * 1e36])
    check_svd(a, *svd(forward_backend, a))


@pytest.mark.parametrize("shape", [(2, 2), (4, 3), (20, 20), (66, 66)])
def test_a_matrix_whose_norm_overflows_fails_whole(kernel_backend, shape):
    a = np.full((1, *shape), 6e38 / np.sqrt(np.prod(shape)), "float32")
    *results, info = svd(kernel_backend, a)
    x, rank = lstsq(kernel_backend, a, a[..., :1])
    assert all(np.isnan(y).all() for y in (*results, x)) and (info, rank) == (1, 0)


def test_a_reduction_whose_vectors_do_not_fit_in_shared_memory():
    """A real card takes this way from an order of some thousands."""
    a = gaussian((1, 460, 460), "complex128")
    with dataclasses.replace(
        SMALL_CARD, shared_bytes=46 << 10, multiprocessors=2
    ).activated() as card:
        check_values(a, svdvals(card, a))


EMULATOR = BACKENDS["emulator"]
# A card, and a batch and an order with which its first launch takes this way, in complex128.
REDUCTIONS = {
    "cooperative, in turns": (dataclasses.replace(SMALL_CARD, multiprocessors=3), 2, 83),
    "cluster": (dataclasses.replace(EMULATOR, cooperative_launches=False), 1, 117),
    "partly in memory": (dataclasses.replace(SMALL_CARD, cooperative_launches=False), 1, 83),
}


@pytest.mark.parametrize("reverse_order", [False, True])
@pytest.mark.parametrize("way", REDUCTIONS)
def test_each_way_to_share_a_reduction(way, reverse_order):
    card, batch, n = REDUCTIONS[way]
    a = gaussian((batch, n, n), "complex128")
    with dataclasses.replace(card, reverse_order=reverse_order).activated() as backend:
        if reverse_order:
            check_values(a, svdvals(backend, a))
        else:
            check_svd(a, *svd(backend, a))


@pytest.mark.parametrize(("batch", "n"), [(300, 130), (1, 261), (70, 300), (3, 1030), (1, 3500)])
def test_each_way_to_share_a_reduction_on_a_card(gpu, batch, n, dtype):
    a = gaussian((batch, n, n), dtype)
    check_svd(a, *svd(gpu, a))


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (40, 20), (20, 40), (600, 4)])
@pytest.mark.parametrize(("a_scale", "b_scale"), [(1, 1), (1e-36, 1e-36), (1, 1e-34), (1e36, 1e36)])
def test_least_squares_at_any_rank_and_scale(forward_backend, shape, a_scale, b_scale):
    a, b = gaussian((2, *shape), "complex64"), gaussian((2, shape[0], 3), "complex64", 1)
    a[1, :, 0], a[1, 0] = a[1, :, 1], 0
    a[1, 1] = 0 if shape[0] < shape[1] else a[1, 1]
    a, b = a * np.float32(a_scale), b * np.float32(b_scale)
    b[0, -1, 2] = np.inf
    x, rank = lstsq(forward_backend, a, b, rtol=1e-4)
    assert rank.tolist() == np.linalg.matrix_rank(wide(a), rtol=1e-4).tolist()
    assert rank[1] < rank[0] and np.isnan(x[0, :, 2]).all()
    expected = np.linalg.pinv(wide(a), rtol=1e-4) @ wide(b[..., :2])
    assert (norm(x[..., :2] - expected) <= allowance(max(shape), "float32") * norm(expected)).all()


@pytest.mark.parametrize(("shape", "vectors"), [((12, 7), 1), ((30, 12), 40), ((45, 36), 2)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_rank_that_no_pivot_shows(forward_backend, shape, vectors, dtype):
    """These triangles have a unit diagonal. Substitution may solve only the first."""
    (m, n), rtol = shape, 1e-4
    steepness = np.array([0.01, 10 ** (6 / (n - 1)) - 1])[:, None, None]
    r = np.eye(n) - steepness * np.triu(np.ones((n, n)), 1)
    a = (np.linalg.qr(gaussian((2, m, n), dtype)).Q @ r).astype(dtype)
    b = gaussian((2, m, vectors), dtype, 1)
    x, rank = lstsq(forward_backend, a, b, rtol)
    assert rank.tolist() == [n, n - 1]
    expected = np.linalg.pinv(wide(a), rtol=rtol) @ wide(b)
    condition = np.linalg.norm(a, 2, (1, 2)) / np.linalg.svdvals(a)[[0, 1], rank - 1]
    assert (norm(x - expected) <= allowance(m, dtype) * condition * norm(expected)).all()


@pytest.mark.parametrize("rtol", [None, 0])
def test_least_squares_beside_zero_columns(kernel_backend, rtol, dtype):
    """R then has more rows than can be made orthogonal."""
    a, b = gaussian((3, 32, 32), dtype), gaussian((3, 32, 1), dtype)
    a[..., :16] = 0
    x, rank = lstsq(kernel_backend, a, b, rtol)
    expected = np.linalg.pinv(wide(a)) @ b
    assert (rank == 16).all()
    assert (norm(x - expected) <= 4 * allowance(32, dtype) * norm(expected)).all()


@pytest.mark.parametrize("shape", [(8, 8), (40, 40), (130, 5), (8, 12), (3, 4)])
def test_a_right_hand_side_whose_norm_overflows(forward_backend, shape):
    a = (1e3 * (1 + np.eye(*shape)))[None].astype("float32")
    b = np.ones((1, shape[0], 2), "float32") * np.float32([2e38, 1e-30])
    x, expected = lstsq(forward_backend, a, b)[0], np.linalg.pinv(wide(a)) @ b
    missed, size = (np.linalg.norm(y, axis=1) for y in (x - expected, expected))
    assert (missed <= allowance(max(shape), "float32") * np.linalg.cond(a) * size).all()


@pytest.mark.parametrize("n", [4, 20, 36])
def test_the_cutoff_is_the_larger_tolerance_and_drops_what_equals_it(forward_backend, n):
    values = 2.0 ** -np.arange(n, dtype="float32")
    a, b = np.diag(8 * values)[None], np.ones((1, n, 1), "float32")
    for rtol, atol, kept in (0.25, 0, 2), (0, 1, 3), (0.5, 1, 1), (0, 0, n), (1, 0, 0):
        x, rank = lstsq(forward_backend, a, b, rtol, atol=atol)
        assert rank == kept
        np.testing.assert_allclose(x[0, :, 0], (np.arange(n) < kept) / (8 * values), rtol=1e-6)


@pytest.mark.parametrize("n", [3, 20, 35])
@pytest.mark.parametrize("scale", [1, 1e-36])
def test_a_proper_polar_factor_is_the_nearest_rotation(forward_backend, n, scale):
    a = gaussian((1, n, n), "float32") * np.float32(scale)
    a = np.concatenate([a, a * np.where(np.arange(n), 1, -1).astype(a.dtype)])
    u, p = launch(forward_backend, "polar", {"a": a}, [((n, n), a.dtype)] * 2, {"proper": True})
    bound = allowance(n, a.dtype)
    np.testing.assert_array_equal(p, p.mT)
    np.testing.assert_allclose(np.linalg.det(wide(u)), 1, rtol=n * bound)
    assert (norm(wide(u) @ p - a) <= bound * norm(wide(a))).all()
    values = np.linalg.svd(wide(a), compute_uv=False)
    values[:, -1] *= np.linalg.slogdet(wide(a)).sign
    assert (abs(np.linalg.eigvalsh(wide(p))[:, ::-1] - values) <= bound * values[:, :1]).all()
