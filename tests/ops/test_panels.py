"""QR's panels: each way to factor one, and columns whose Gram matrix says too little."""

import numpy as np
import pytest

from tests.support.backends import BACKENDS, CARDS, SMALL_CARD, run_in_both_orders
from tests.support.checks import assert_no
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.large import (
    multiprocessors,
    narrow_panel_regimes,
    panel_block_rows,
    panel_regimes,
    repeated_complaints,
    sample,
)

QR, GEQRF = FORMS["qr"], FORMS["geqrf"]
SLOW_IN_FLOAT64 = CARDS[120]
HARD = ["extreme_columns", "missing_columns"]


def test_each_way(kernel_backend, dtype):
    for rows, batch in panel_regimes(dtype, kernel_backend.device).values():
        a = QR.matrices(HARD, (rows, 35), dtype)
        assert_no(repeated_complaints(kernel_backend, QR, a, batch, HARD))


@pytest.mark.parametrize("regime", ["one block", "several blocks", "streaming"])
def test_narrow_panels(dtype, regime):
    rows, batch = narrow_panel_regimes(dtype, "cpu")[regime]
    shape = (rows, 5 if regime == "streaming" else 35)
    with SMALL_CARD.activated() as backend:
        assert_no(repeated_complaints(backend, QR, QR.matrices(HARD, shape, dtype), batch, HARD))
        faults = [(0, (rows - 1, 2), np.nan, 1)]
        assert_no(plant(backend, QR, QR.random(2, (rows, 5), dtype), faults))


def test_both_sides_of_each_change_of_narrow_panel(dtype):
    """The second panel is 32 rows shorter, so one matrix meets both sides."""
    block = panel_block_rows(dtype)
    with SMALL_CARD.activated() as backend:
        sides = [block + 32, block + 1, block * multiprocessors(backend.device) + 32]
        for rows in sample(backend, sides, 1, dtype):
            assert_no(
                repeated_complaints(backend, QR, QR.matrices(["random"], (rows, 34), dtype), 2)
            )


def test_a_non_finite_entry_in_a_cluster_fails_only_its_matrix(kernel_backend, dtype):
    rows, batch = panel_regimes(dtype, kernel_backend.device)["cluster"]
    faults = [(0, (rows - 1, 2), np.nan, 1)]
    assert_no(plant(kernel_backend, QR, QR.random(batch, (rows, 35), dtype), faults))


def test_heights_from_one_block_to_beyond_a_cluster(kernel_backend, dtype):
    """On the way the panel is cut into two parts, and then four."""
    heights = np.geomspace(270, 20 * panel_block_rows(dtype), 24).astype(int).tolist()
    for rows in sample(kernel_backend, heights, 1, dtype):
        shape = (rows, 35 if kernel_backend.emulated else 131)
        names = sample(kernel_backend, ["extreme_columns", "singular"], 1, dtype)
        assert_no(kernel_backend.complaints(QR, QR.matrices(names, shape, dtype), names))


@pytest.mark.parametrize("rows", [513, 1024, 1025, 2048, 2049, 4096, 4097])
def test_any_row_sets_its_columns_scale(kernel_backend, dtype, rows):
    """The taller the matrix, the fewer columns a block scales."""
    (a,), cols = GEQRF.random(2, (rows, 9), dtype), np.arange(9)
    a[:, np.linspace(rows - 1, 0, 9).astype(int), cols] = np.finfo(dtype).max ** (0.6 + cols / 30)
    assert_no(kernel_backend.complaints(GEQRF, a, ["huge entries"] * 2))
    assert_no(plant(kernel_backend, GEQRF, [a], [(0, (rows - 1, 8), np.inf, 1)]))


def test_a_large_batch_takes_a_panel_by_halves(kernel_backend, dtype):
    shape = (panel_block_rows(dtype) // 2, 70 if dtype == "complex128" else 120)
    a, batch = QR.matrices(["random"], shape, dtype), multiprocessors(kernel_backend.device) + 1
    assert_no(repeated_complaints(kernel_backend, GEQRF, a, batch))


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_thin_batches_on_both_sides_of_the_choice_of_narrow_panels(kernel_backend, dtype):
    """A wide panel of these rows needs a cluster, and a narrow one only a block."""
    a = QR.matrices(HARD, (panel_block_rows(dtype), 64), dtype)
    count = multiprocessors(kernel_backend.device)
    for batch in (count // 2, count):
        assert_no(repeated_complaints(kernel_backend, QR, a, batch, HARD))


def test_float32_batches_on_both_sides_of_a_nearly_empty_second_turn(kernel_backend):
    """Two wide panels of these share a multiprocessor. Narrow ones take the first batch."""
    a, turn = QR.matrices(HARD, (130, 230), "float32"), 2 * multiprocessors(kernel_backend.device)
    for batch in (turn + 1, turn * 5 // 4 + 1):
        assert_no(repeated_complaints(kernel_backend, GEQRF, a, batch, HARD))


def test_both_thread_orders_give_the_same_bits(dtype):
    wide = [(261, 37), (panel_regimes(dtype, "cpu")["cluster"][0], 35)]
    # Three columns take a narrow panel on any card.
    narrow = [(rows, 3) for rows, _ in narrow_panel_regimes(dtype, "cpu").values()]
    for shape in [*wide, (300, 3), *narrow]:
        run_in_both_orders(QR, QR.random(1, shape, dtype))


def cancelling(shape, dtype):
    """Matrices in which a combination of adjacent columns is far shorter than its terms."""
    rng, (i, j) = np.random.default_rng(0), np.indices(shape)
    g = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    g = g if np.dtype(dtype).kind == "c" else g.real
    info = np.finfo(dtype)
    short = g * ((i < 7) | (j == 0))
    return {
        "random walk": g.cumsum(1),
        "smooth": g.cumsum(1).cumsum(1).cumsum(1),
        "Gaussian kernel": np.exp(-((i / 3 - j / 2) ** 2) / 4),
        "exponential kernel": np.exp(-abs(i * shape[1] / shape[0] - j) / 30),
        "graded walk": g.cumsum(1)
        * info.tiny ** (0.7 * (j % 3 == 1))
        * 10.0 ** (-6 * i / shape[0]),
        "walk with a zero column": g.cumsum(1) * (j % 7 != 3),
        "pairs": g[i, j - j % 2],
        "nearly pairs": g[i, j - j % 2] + info.eps**0.5 * g,
        "ones": np.ones(shape),
        "banded Toeplitz and a constant": g[abs(i - j), 0] * (abs(i - j) < 6) + 0.3,
        "Hilbert": 1 / (i + j + 1),
        "Vandermonde": (i / shape[0]) ** j,
        # The tails cancel beside large pivots, so that a Gram matrix may take them for zero.
        "parallel tails": (i == j) * 30 + (i <= j) * 30 + g[:, :1] + info.eps**0.55 * g,
        # Both gain multiples of the first column's tail, which then cancel each other.
        "one tail": short,
        "one tail and a near pair": short
        + (j == 2) * (short[:, 1:2] - (1 - info.eps**0.5) * short),
        "block diagonal": g * (i // 3 == j // 3),
        # Every other pivot is so small beside its column that its tail's squares underflow.
        "tiny pivots": np.where(
            (j % 2 == 1) & (i >= j), info.tiny**0.75 * g, g * (i <= j + 20 * (j % 2 == 0))
        ),
    }


@pytest.mark.parametrize("rows", [261, 1100])
def test_columns_that_cancel(kernel_backend, dtype, rows):
    cols = 40 if kernel_backend.emulated else 200
    matrices = cancelling((rows, cols), dtype)
    names = sample(kernel_backend, matrices, len(matrices) if rows < 1000 else 2, dtype)
    a = np.stack([matrices[name] for name in names]).astype(dtype)
    assert_no(kernel_backend.complaints(QR, a, names))


def test_columns_that_cancel_without_a_wider_gram_matrix(dtype):
    matrices = cancelling((261, 40), dtype)
    a = np.stack(list(matrices.values())).astype(dtype)
    with SLOW_IN_FLOAT64.activated() as backend:
        assert_no(backend.complaints(QR, a, list(matrices)))


@pytest.mark.parametrize(
    ("card", "dtype", "passes"),
    [
        (BACKENDS["emulator"], "float32", 2),
        (BACKENDS["emulator"], "complex64", 2),
        (BACKENDS["emulator"], "float64", 2),
        (SLOW_IN_FLOAT64, "float32", 3),
    ],
)
def test_columns_that_cancel_take_few_rounds(card, dtype, passes):
    """A pass has three barriers, and so has a refusal, of which a panel may have two."""
    g = np.random.default_rng(0).normal(size=(270, 48))
    i, j = np.indices(g.shape)
    hard = {width: np.exp(-((i - j) ** 2) / width) for width in (4, 8, 12, 50)}
    hard |= {"pairs": g[i, j - j % 2], "random walk": g.cumsum(1)}
    windows = 3 if dtype == "float32" else 6
    with card.activated() as backend:

        def barriers(a):
            before = backend.block_barriers()
            backend.run(GEQRF, np.repeat(a[None], 4, 0).astype(dtype))  # one block for each
            return (backend.block_barriers() - before) / 4

        easy = barriers(g)
        rounds = {name: (barriers(a) - easy) / 3 for name, a in hard.items()}
    assert 0 < min(rounds.values()) <= max(rounds.values()) <= passes * windows + 2, rounds


def test_pivots_that_outweigh_their_tails(kernel_backend, dtype):
    """A reconstruction knows a tail's square only as a difference, and must refuse a small one."""
    rng, (rows, cols), eps = np.random.default_rng(0), (270, 40), np.finfo(dtype).eps
    tails = [0, *np.geomspace(eps, 1, 12 if kernel_backend.emulated else 200)]
    pivots = np.eye(rows, cols) * rng.uniform(1, 2, cols) * rng.choice([-1, 1], cols)
    a = np.stack([pivots + x * rng.normal(size=(rows, cols)) / rows**0.5 for x in tails])
    a = a.astype(dtype)
    assert_no(kernel_backend.complaints(QR, a, list(map(str, tails))))
    # With LAPACK's signs, a reflector turns its pivot over unless there is no tail.
    diagonals = kernel_backend.run(GEQRF, a)[0].diagonal(0, 1, 2).real
    np.testing.assert_array_equal(diagonals[0], a[0].diagonal().real)
    assert (diagonals[1:, 0] * pivots[0, 0] < 0).all()


def test_hard_windows_after_easy_ones(kernel_backend, dtype):
    """Every window's method is guessed from the last one's."""
    shape, count = (270, 96), 6 if kernel_backend.emulated else 300
    rng = np.random.default_rng(0)
    kinds = np.stack([rng.normal(size=shape), np.zeros(shape), *cancelling(shape, dtype).values()])
    chosen = rng.integers(len(kinds), size=(count, 6)) * rng.integers(2, size=(count, 6))
    a = kinds[chosen.repeat(16, 1), :, np.arange(96)].swapaxes(1, 2)
    assert_no(kernel_backend.complaints(QR, a.astype(dtype), list(map(str, chosen))))


def test_sparse_matrices_with_a_few_long_columns_and_near_pairs(kernel_backend, dtype):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    count, rows, cols = 6 if kernel_backend.emulated else 600, 270, 40
    heights = np.where(rng.random((count, 1, cols)) < 0.2, rows, np.arange(cols) + 4)
    density = rng.uniform(0.1, 1, (count, 1, 1))
    present = (np.arange(rows)[:, None] < heights) & (rng.random((count, rows, cols)) < density)
    a = rng.normal(size=present.shape) * present
    for j in range(1, cols):
        paired = a[..., j - 1] + eps ** rng.random((count, 1)) * a[..., j]
        a[..., j] = np.where(rng.random((count, 1)) < 0.2, paired, a[..., j])
    assert_no(kernel_backend.complaints(QR, a.astype(dtype), ["sparse"] * count))


def test_a_conditioned_window_with_a_tail_whose_squares_underflow(kernel_backend, dtype):
    info, (rows, cols), k = np.finfo(dtype), (270, 40), 16
    powers = np.linspace(0.66, 1, 12 if kernel_backend.emulated else 200)
    a = np.random.default_rng(0).normal(size=(len(powers), rows, cols)).cumsum(2).cumsum(2)
    a[..., :k] = np.eye(rows, k)
    a[:, k:, k] *= info.tiny ** powers[:, None]
    assert_no(kernel_backend.complaints(QR, a.astype(dtype), list(map(str, powers))))
