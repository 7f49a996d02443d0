"""Cholesky beyond the small kernels: each tiled route, forced or reached by its size."""

import dataclasses

import numpy as np
import pytest
import torch

from benchmarks import residuals
from tests.support.backends import BACKENDS, CARDS
from tests.support.checks import assert_no, assert_same_bits, same_bits
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.guards import guarded_complaints
from tests.support.large import (
    fullest_route,
    large_routes,
    multiprocessors,
    repeated_complaints,
    sample,
)

LOWER, UPPER = FORMS["cholesky"], FORMS["cholesky_upper"]
both_triangles = pytest.mark.parametrize("form", [LOWER, UPPER], ids=str)

# Each tiled route's dtype and name, and the side of its tiles.
TILES = {
    ("float32", "warpgroups, one product"): 128,
    ("float32", "warpgroups"): 128,
    ("float32", "tiles, one product"): 64,
    ("float32", "tiles for few"): 64,
    ("float32", "tiles"): 64,
    ("float64", "tiles for few"): 64,
    ("float64", "tiles"): 64,
    ("complex64", "tiles for few"): 64,
    ("complex64", "tiles"): 64,
    ("complex128", "tiles"): 64,
}
each_route = pytest.mark.parametrize(("dtype", "route"), TILES)

# Those that only cards other than Hopper take.
PORTABLE = {key for key in TILES if key[0] == "float32" and key[1].startswith("tiles")}

# The largest side that stays in one block's shared memory, whatever the batch.
RESIDENT = {"float32": 128, "float64": 144, "complex64": 144, "complex128": 128}

# The least side at which a single product of halves is allowed.
FAST_FROM = 512


def forcing(route, name="emulator"):
    return dataclasses.replace(BACKENDS[name], preferred_route=route).activated()


def reached(form, dtype, backend, route):
    """The form, batch and side that take the route."""
    routes = large_routes(form, dtype, backend.device)
    if route not in routes:
        pytest.skip("a route for other cards")
    return routes[route]


def equilibrated_condition(a):
    root = np.sqrt(a.diagonal().real.astype(float))
    return np.linalg.cond(a / root / root[:, None])


def test_the_tables_above_are_complete(kernel_backend, dtype):
    device, n = kernel_backend.device, RESIDENT[dtype]
    resident = LOWER.route((n, n), dtype, device)
    assert resident == f"{'one tile' if dtype == 'float32' else 'resident'} {n}x{n}"
    tiled = set(large_routes(LOWER, dtype, device)) - {resident}
    tiled -= {"warpgroups 224x224", "resident 224x224"}  # which have a test of their own
    assert tiled == {route for each, route in TILES.keys() - PORTABLE if each == dtype}


def assert_sound_in_a_batch(backend, form, batch, n):
    names = sample(backend, form.families, 4, form, n)
    a = form.matrices(names, (n, n), "float32")
    assert_no(repeated_complaints(backend, form, a, batch, names))
    faults = [(0, (n - 1, n - 1), -1.0, n)] * (batch // 2 + 1)
    assert_no(plant(backend, form, form.random(2 * len(faults), (n, n), "float32"), faults))


@both_triangles
@pytest.mark.parametrize("n", [129, 135, 224])
def test_a_large_batch_stays_resident_for_longer(kernel_backend, form, n):
    batch = multiprocessors(kernel_backend.device) + 1
    routes = [form.route((b, n, n), "float32", kernel_backend.device) for b in (batch - 1, batch)]
    assert routes == ["warpgroups 224x224", "resident 224x224"]
    assert_sound_in_a_batch(kernel_backend, form, batch, n)


def test_a_large_resident_batch_at_any_offset(kernel_backend):
    operands = LOWER.random(multiprocessors(kernel_backend.device) + 1, (131, 131), "float32")
    operands[0][1] = np.nan
    assert_no(guarded_complaints(kernel_backend.device, LOWER, operands))


@both_triangles
@pytest.mark.parametrize(("n", "size"), [(33, 64), (64, 64), (65, 104), (104, 104)])
def test_a_large_batch_gives_a_matrix_fewer_warps(kernel_backend, form, n, size):
    batch = 2 * multiprocessors(kernel_backend.device) + 1
    routes = [form.route((b, n, n), "float32", kernel_backend.device) for b in (batch - 1, batch)]
    assert routes == [
        "resident 80x80" if n <= 80 else "one tile 128x128",
        f"resident {size}x{size}",
    ]
    assert_sound_in_a_batch(kernel_backend, form, batch, n)


@both_triangles
@pytest.mark.parametrize(("each", "n"), [(1, 81), (1, 128), (2, 105), (2, 112), (2, 113), (2, 128)])
def test_one_tile_in_a_large_batch(kernel_backend, form, each, n):
    batch = each * multiprocessors(kernel_backend.device) + 1
    assert form.route((batch, n, n), "float32", kernel_backend.device) == "one tile 128x128"
    assert_sound_in_a_batch(kernel_backend, form, batch, n)


@both_triangles
@pytest.mark.parametrize("n", [81, 87, 88, 89, 96, 113, 122, 128])
def test_one_tile_fails_at_any_column_of_its_last_warps(kernel_backend, form, n):
    """A warp has 16 rows, and eliminates them by slabs of eight and by pairs of columns."""
    assert form.route((n, n), "float32", kernel_backend.device) == "one tile 128x128"
    rows = sample(kernel_backend, range(n - 18, n - 1), 3, form, n)
    faults = [(0, (row, row), value, row + 1) for row in [*rows, n - 1] for value in (-1.0, np.inf)]
    assert_no(plant(kernel_backend, form, form.random(2 * len(faults), (n, n), "float32"), faults))


@pytest.mark.parametrize(("n", "jitter"), [(64, 1e-6), (128, 4e-6), (260, 8e-6)])
def test_a_smooth_kernel_needs_little_jitter(kernel_backend, n, jitter):
    rng = np.random.default_rng(n)
    x, amplitudes = rng.random((4, n, 1)), 4 ** rng.random((4, 1, 1))
    a = amplitudes * (np.exp(-((x - x.mT) ** 2) / 18) + jitter * np.eye(n))
    assert_no(kernel_backend.complaints(LOWER, a.astype("float32")))


@pytest.mark.parametrize("sm", [80, 100])
def test_other_cards_take_the_portable_routes(sm):
    with CARDS[sm].activated() as backend:
        routes = set(large_routes(LOWER, "float32", backend.device))
    assert routes - {"resident 224x224"} == {route for _, route in PORTABLE}


@both_triangles
def test_hard_families(kernel_backend, form, dtype):
    sides, complaints = [RESIDENT[dtype], RESIDENT[dtype] + 1], []
    if dtype == "float32":
        sides += [80, 81]  # where one tile takes over
    for n in sides if kernel_backend.emulated else [*sides, 320]:
        names = sample(kernel_backend, form.families, 2, form, dtype, n)
        complaints += kernel_backend.complaints(form, form.matrices(names, (n, n), dtype), names)
    assert_no(complaints)


@both_triangles
def test_what_is_not_read_does_not_matter(kernel_backend, form, dtype):
    n = RESIDENT[dtype] + 3
    (a,) = form.random(1, (n, n), dtype)
    spoiled = np.where(form.reads((n, n)), a, np.nan)
    if a.dtype.kind == "c":
        np.fill_diagonal(spoiled[0].imag, np.nan)
    assert_same_bits(kernel_backend.run(form, spoiled), kernel_backend.run(form, a))


@both_triangles
def test_buffers_at_any_offset(kernel_backend, form, dtype):
    for n in sample(kernel_backend, [RESIDENT[dtype] + 3, RESIDENT[dtype] + 4], 1, form, dtype):
        operands = form.random(2, (n, n), dtype)
        operands[0][1] = np.nan
        assert_no(guarded_complaints(kernel_backend.device, form, operands))


def faults_in_every_tile(form, n, tile):
    """For each tile that is read, a fault at a place of its own."""
    rng, faults = np.random.default_rng(n), []
    for top in range(0, n, tile):
        for left in range(0, top + 1, tile):
            row = int(rng.integers(top, min(top + tile, n)))
            col = row if left == top else int(rng.integers(left, left + tile))
            value = rng.choice([-1.0, 0.0, np.nan] if row == col else [np.nan, np.inf, 1e30])
            faults.append((0, (col, row) if form.upper else (row, col), value, row + 1))
    return faults


@each_route
class TestForcedInTheEmulator:
    def test_accuracy_in_both_thread_orders(self, dtype, route):
        tile = TILES[dtype, route]
        for form, n, name in [(LOWER, 2 * tile + 7, "graded_up"), (UPPER, 2 * tile, "random")]:
            a, results = form.matrices([name], (n, n), dtype), []
            for order in ("emulator", "emulator_reversed"):
                with forcing(route, order) as backend:
                    assert form.route(a.shape, dtype, backend.device) == route
                    results.append(backend.run(form, a))
            assert_same_bits(*results, n)
            errors, allowed = form.errors([a], results[0])
            assert errors <= (20 * FAST_FROM if "one product" in route else allowed), n

    def test_info_is_exact_and_failure_stays_in_its_matrix(self, dtype, route):
        n = 2 * TILES[dtype, route] + 7
        with forcing(route) as backend:
            (form,) = sample(backend, [LOWER, UPPER], 1, dtype, route)
            faults = faults_in_every_tile(form, n, TILES[dtype, route])
            faults = sample(backend, faults, 1, dtype, route)
            assert_no(plant(backend, form, form.random(2 * len(faults), (n, n), dtype), faults))


@both_triangles
@pytest.mark.parametrize(
    ("dtype", "route"), [key for key in TILES if key[1] in ("tiles", "warpgroups")]
)
def test_a_failure_in_any_tile(kernel_backend, form, dtype, route):
    tile = TILES[dtype, route]
    n = 2 * tile + 7 if kernel_backend.emulated else 299
    faults = faults_in_every_tile(form, n, tile)
    # The first failure counts, whichever block meets its own first.
    a = np.repeat(form.random(1, (n, n), dtype)[0], len(faults), axis=0)
    a[:, -1, -1] = -1
    for matrix, (_, place, value, _) in zip(a, faults, strict=True):
        matrix[place] = value
    with forcing(route) if kernel_backend.emulated else kernel_backend.activated() as backend:
        factor, info = backend.run(form, a)
    assert info.tolist() == [order for *_, order in faults]
    assert np.isnan(factor).all()


@pytest.mark.parametrize("n", [228, 257, 264, 289, 644])
def test_ragged_steps_and_sums_in_pieces(kernel_backend, n):
    """Hopper's kernel works by 8, 32 and 128 columns, and subtracts a sum after 512."""
    a = LOWER.matrices(["random"], (n, n), "float32")
    assert_no(kernel_backend.complaints(LOWER, a))


@both_triangles
@pytest.mark.parametrize("n", [230, 391])
def test_polled_steps_are_those_that_a_counter_announces(kernel_backend, form, n):
    """Hopper's kernel hands over by polling while it has a multiprocessor for each row of tiles."""
    most = multiprocessors(kernel_backend.device) // -(-n // 128)
    a = np.repeat(form.matrices(["graded_up"], (n, n), "float32"), most + 1, axis=0)
    with (
        forcing("warpgroups") if kernel_backend.emulated else kernel_backend.activated() as backend
    ):
        polled, counted = backend.run(form, a[:most]), backend.run(form, a)
    assert_same_bits(polled, [x[:most] for x in counted])
    assert_no(form.complaints([a[:most]], polled))


def test_columns_of_tiles_that_go_in_fours(gpu):
    n = 12301
    x = torch.randn(n, n, dtype=torch.float64, generator=torch.Generator("cuda"), device="cuda")
    a = x @ x.mT
    a.diagonal().add_(1)
    factor, info = LOWER(a)
    assert info == 0
    error = (factor @ factor.mT - a).norm() / a.norm()
    assert error <= residuals.bound(n, n) * np.finfo(float).eps


def test_a_batch_of_several_cohorts(kernel_backend):
    a = LOWER.matrices(["random", "graded_up"], (228, 228), "float32")
    batch = multiprocessors(kernel_backend.device) + 1
    assert_no(repeated_complaints(kernel_backend, LOWER, a, batch, ["random", "graded_up"]))


@each_route
@both_triangles
def test_each_route_at_a_size_that_takes_it(gpu, form, dtype, route):
    form, batch, n = reached(form, dtype, gpu, route)
    assert form.route((batch + 1, n, n), dtype, gpu.device) == route
    assert_sound_around_a_failure(gpu, form, dtype, batch, n)


@pytest.mark.parametrize("form", [LOWER, UPPER, LOWER.fast], ids=["lower", "upper", "fast"])
def test_columns_that_go_in_pairs(gpu, form):
    assert_sound_around_a_failure(gpu, form, "float32", 2, 6180)


def assert_sound_around_a_failure(gpu, form, dtype, batch, n):
    """Made and judged on the GPU, since n may be in the thousands."""
    narrow, generator = getattr(torch, dtype), torch.Generator(gpu.device).manual_seed(n)
    wide = torch.promote_types(narrow, torch.float64)
    x = torch.randn(n, 2 * n, dtype=wide, device=gpu.device, generator=generator)
    a = (x @ x.mH / (2 * n)).to(narrow).repeat(batch + 1, 1, 1)
    row, col = n - 70, 30
    a[1, row, col] = a[1, col, row] = torch.nan

    factors, info = form(a)
    assert info.tolist() == [0, row + 1] + [0] * (batch - 1)
    assert factors[1].isnan().all()
    assert (factors[2:] == factors[0]).all()
    lower, whole = (factors[0].mH if form.upper else factors[0]).to(wide), a[0].to(wide)
    assert not lower.triu(1).any()
    order, allowed = (1, 20 * n) if form.precision == "fast" else ("fro", residuals.bound(n, n))
    residual, size = (torch.linalg.matrix_norm(x, order) for x in (lower @ lower.mH - whole, whole))
    assert residual / size <= allowed * torch.finfo(narrow).eps


def test_hard_families_in_a_batch_that_fills_the_gpu(gpu, dtype):
    form, batch, n = fullest_route(LOWER, dtype, gpu.device)
    a = form.matrices(form.families, (n, n), dtype)
    assert_no(repeated_complaints(gpu, form, a, max(batch, len(a)), form.families))


def test_a_fast_factor_is_right_or_an_ill_conditioned_failure(gpu):
    form, batch, n = fullest_route(LOWER, "float32", gpu.device, ", one product")
    names = np.array(form.families)
    a = form.matrices(form.families, (n, n), "float32")
    factor, info = (x[: len(a)] for x in gpu.run(form, np.resize(a, (max(batch, len(a)), n, n))))
    sound = info == 0
    assert_no(form.complaints([a[sound]], [factor[sound], info[sound]], names[sound]))
    assert np.isnan(factor[~sound]).all()
    assert all(equilibrated_condition(matrix) > 1e3 for matrix in a[~sound]), names[~sound]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_fast_means_full_in_double_precision(gpu, dtype):
    a = np.repeat(LOWER.random(1, (FAST_FROM, FAST_FROM), dtype)[0], 3, axis=0)
    assert same_bits(gpu.run(LOWER.fast, a), gpu.run(LOWER, a))
