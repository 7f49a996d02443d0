"""The matrix product that the blocked factorizations share, entry by entry."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from benchmarks import product as benchmark
from benchmarks import residuals
from benchmarks.families import Draw
from tests.support.backends import BACKENDS, SMALL_CARD
from tests.support.checks import assert_same_bits
from tests.support.guards import NAN_BYTE, SENTINEL_BYTE, Guarded
from tests.support.large import multiprocessors
from tests.support.product import Factor, is_built, prepare

TRIANGLES = ["lower", "upper", "unit_lower"]
each_adjoint = pytest.mark.parametrize(
    "adjoints", [(False, False), (False, True), (True, False)], ids=["NN", "NH", "HN"]
)
each_tile_size = pytest.mark.parametrize("crowded", [False, True], ids=["small", "crowded"])


@pytest.fixture(autouse=True)
def development_build(request):
    if request.node.get_closest_marker("gpu") and not is_built("cuda"):
        pytest.skip("needs a build with JAXLINALG_EMULATOR=ON, which has the product kernel")


def inside(triangle, shape):
    rows, cols = np.indices(shape)
    masks = {"lower": rows >= cols, "upper": rows <= cols, "unit_lower": rows > cols}
    return masks.get(triangle, np.ones(shape, bool))


@dataclass
class Bench:
    """Random products on one back end, in guarded buffers, with NaN in all that is not read."""

    backend: object
    dtype: str
    margin: int = 4096
    crowded: bool = False  # whether to enlarge a batch that would get the fine tiles
    slack: int | None = None  # by how many bits the factors' bounds are too high, if they have any

    def __post_init__(self):
        self._draw = Draw(np.random.default_rng(0), 0, 0, np.dtype(self.dtype))
        self._inputs = []

    def guarded(self, values, byte):
        device = self.backend.device
        return Guarded(values.shape, self.dtype, byte, self.margin, device, values)

    def noise(self, *shape):
        return self._draw.noise(*shape).astype(self.dtype)

    def factor(self, shape, adjoint, triangle="full", triangle_cols=2**40, scale=1):
        """The kernel's factor, and the matrices that it stands for."""
        batch, *sides = shape
        sides = sides[::-1] if adjoint else sides
        values = scale * self.noise(batch, *sides)
        read = inside(triangle, sides) | (np.arange(sides[1]) >= triangle_cols)
        meant = np.where(read, values, np.eye(*sides) * (triangle == "unit_lower") * scale)
        self._inputs.append(self.guarded(np.where(read, values, np.nan), NAN_BYTE))
        bound = None if self.slack is None else math.frexp(abs(meant).max())[1] + self.slack
        factor = Factor(self._inputs[-1].tensor, adjoint, triangle, triangle_cols, bound)
        return factor, (residuals.adjoint(meant) if adjoint else meant) / scale

    def check(self, sizes, adjoints, left=(), right=(), scale=1, scratch=0, **options):
        """Assert that the product is right. Gives it, its worst error, and if scratch was used."""
        batch, rows, cols, depth = sizes
        if self.crowded:
            sides = (rows / 32, cols / 32, depth * np.dtype(self.dtype).itemsize / 256)
            steps = math.prod(map(math.ceil, sides))
            batch = max(batch, 8 * multiprocessors(self.backend.device) // steps + 1)
        left, x = self.factor((batch, rows, depth), adjoints[0], *left, scale=scale)
        right, y = self.factor((batch, depth, cols), adjoints[1], *right, scale=1 / scale)
        written = inside(options.get("written"), (rows, cols))
        start = self.noise(batch, rows, cols)
        before = start if options.get("accumulate") else np.where(written, np.nan, start)
        result = self.guarded(before, SENTINEL_BYTE)
        room = Guarded((batch, scratch), self.dtype, NAN_BYTE, 4096, self.backend.device)
        prepare(left, right, result.tensor, scratch=room.tensor if scratch else None, **options)()

        (got, _, intact), (_, unused, room_intact) = result.inspect(), room.inspect()
        assert intact and room_intact, f"{sizes}: wrote beyond a buffer"
        assert all(all(self._inputs.pop().inspect()[1:]) for _ in range(2)), "a factor changed"
        assert_same_bits([got[:, ~written]], [before[:, ~written]], sizes)

        alpha, wide = options.get("alpha", 1), np.result_type(x, np.float64)
        added = start.astype(wide) * options.get("accumulate", False)
        excess = residuals.product_minus(alpha * x, y, np.where(written, got, 0) - added)
        # Errors of random sign add as the terms do: in the root of the sum of their squares.
        size = np.sqrt(abs(alpha * x) ** 2 @ abs(y) ** 2 + abs(added) ** 2)
        error = (abs(excess) / np.maximum(size, 1e-30))[:, written].max()
        limits = np.finfo(self.dtype)
        allowed = residuals.bound(depth, depth) * limits.eps
        assert error <= allowed, f"{sizes}: {error / limits.eps:.1f} eps"
        return got, error, not unused


@each_tile_size
@each_adjoint
def test_sizes_around_a_tile(kernel_backend, dtype, adjoints, crowded):
    sizes = [(3, 1, 1, 1), (2, 5, 3, 7), (1, 64, 64, 32), (2, 65, 67, 37), (1, 32, 132, 100)]
    for each in sizes:
        Bench(kernel_backend, dtype, crowded=crowded).check(each, adjoints)


@each_tile_size
@each_adjoint
def test_alignment_changes_no_bit(kernel_backend, dtype, adjoints, crowded):
    benches = (Bench(kernel_backend, dtype, margin, crowded) for margin in (4096, 4097))
    aligned, shifted = (b.check((2, 36, 68, 40), adjoints, accumulate=True)[0] for b in benches)
    assert_same_bits([shifted], [aligned])


@each_tile_size
@each_adjoint
@pytest.mark.parametrize("triangle", TRIANGLES)
def test_triangular_factors(kernel_backend, dtype, adjoints, triangle, crowded):
    bench = Bench(kernel_backend, dtype, crowded=crowded)
    bench.check((1, 72, 20, 72), adjoints, left=[triangle])
    bench.check((1, 19, 70, 67), adjoints, right=[triangle])
    bench.check((1, 30, 44, 40), adjoints, left=[triangle, 13], right=[triangle, 32])


@each_tile_size
@pytest.mark.parametrize("written", ["full", "lower", "upper"])
@pytest.mark.parametrize("accumulate", [False, True])
def test_only_the_written_triangle_changes(kernel_backend, dtype, written, accumulate, crowded):
    options = {"written": written, "accumulate": accumulate, "alpha": -0.75}
    for sizes in [(1, 132, 132, 9), (2, 70, 37, 9)]:
        Bench(kernel_backend, dtype, crowded=crowded).check(sizes, (False, True), **options)


@each_tile_size
@pytest.mark.parametrize(
    "options",
    [{}, {"accumulate": True, "alpha": -1.0}, {"written": "lower"}, {"left": ["unit_lower"]}],
    ids=lambda options: "_".join(options) or "plain",
)
def test_a_deep_sum_is_split_as_far_as_scratch_allows(kernel_backend, dtype, options, crowded):
    one_part = 21 * 32  # Rows are padded to 16 bytes.
    for scratch, split in [(0, False), (one_part, False), (2 * one_part, True), (2**16, True)]:
        bench = Bench(kernel_backend, dtype, crowded=crowded)
        *_, used = bench.check((2, 21, 31, 450), (True, False), scratch=scratch, **options)
        assert used == split, scratch


@each_tile_size
def test_factors_far_beyond_the_range_of_halves(kernel_backend, dtype, crowded):
    bench = Bench(kernel_backend, dtype, crowded=crowded)
    bench.check((1, 20, 20, 40), (False, False), scale=2.0**80)


@each_tile_size
def test_both_thread_orders_give_the_same_bits(dtype, crowded):
    results = []
    for name in ("emulator", "emulator_reversed"):
        with BACKENDS[name].activated() as backend:
            bench = Bench(backend, dtype, crowded=crowded)
            results.append(bench.check((1, 40, 40, 330), (True, False), scratch=2**12)[:1])
    assert_same_bits(*results)


@pytest.mark.parametrize("adjoints", [(False, False), (True, False)], ids=["NN", "HN"])
class TestWarpgroups:
    """Hopper's kernel takes these float32 products once every size is at least 64, unless small."""

    @pytest.fixture(params=[None, 0], ids=["unbounded", "bounded"])
    def bench(self, kernel_backend, request):
        return Bench(kernel_backend, "float32", crowded=True, slack=request.param)

    @pytest.mark.parametrize(("scale", "slack"), [(2.0**40, 0), (2.0**-40, 0), (1, 10)])
    def test_bounded_factors_are_scaled_into_halves(self, kernel_backend, adjoints, scale, slack):
        halves, plain = (
            Bench(kernel_backend, "float32", crowded=True, slack=each).check(
                (2, 64, 72, 96), adjoints, scale=scale
            )[0]
            for each in (slack, None)
        )
        assert not np.array_equal(halves, plain)

    @pytest.mark.parametrize("accumulate", [False, True])
    def test_sizes_around_a_tile(self, bench, adjoints, accumulate):
        for sizes in [(1, 128, 128, 128), (2, 131, 257, 67), (5, 64, 68, 64), (1, 196, 132, 100)]:
            bench.check(sizes, adjoints, accumulate=accumulate, alpha=-0.75)

    def test_alignment_changes_no_bit(self, kernel_backend, adjoints):
        benches = (
            Bench(kernel_backend, "float32", margin, crowded=True) for margin in (4096, 4097)
        )
        assert_same_bits(
            *(b.check((1, 72, 136, 68), adjoints, accumulate=True)[:1] for b in benches)
        )

    @pytest.mark.parametrize("triangle", TRIANGLES)
    def test_triangular_factors(self, bench, adjoints, triangle):
        bench.check((1, 200, 64, 172), adjoints, left=[triangle])
        bench.check((1, 64, 141, 170), adjoints, right=[triangle])
        bench.check((1, 70, 76, 67), adjoints, left=[triangle], right=[triangle])
        bench.check((1, 132, 140, 136), adjoints, left=[triangle, 45], right=[triangle, 32])

    @pytest.mark.parametrize("triangle", ["upper", "unit_lower"])
    def test_far_from_the_diagonal(self, kernel_backend, adjoints, triangle):
        bench = Bench(kernel_backend, "float32", crowded=True, slack=0)
        bench.check((1, 450, 64, 64), adjoints, left=[triangle])
        bench.check((1, 64, 64, 420), adjoints, left=[triangle], right=[triangle])

    @pytest.mark.parametrize("written", ["lower", "upper"])
    @pytest.mark.parametrize("scratch", [0, 2**16])
    def test_only_the_written_triangle_changes(self, bench, adjoints, written, scratch):
        for sizes, accumulate in [((1, 128, 128, 330), False), ((2, 70, 101, 321), True)]:
            options = {"written": written, "accumulate": accumulate, "scratch": scratch}
            assert bench.check(sizes, adjoints, left=["unit_lower"], **options)[2] == bool(scratch)

    def test_beside_the_portable_kernel(self, adjoints):
        results = []
        for card in (BACKENDS["emulator"], BACKENDS["emulator_reversed"], SMALL_CARD):
            with card.activated() as backend:
                options = {"scale": 2.0**80, "accumulate": True}
                results.append(
                    Bench(backend, "float32").check((5, 64, 64, 96), adjoints, **options)
                )
        (got, error, _), (reverse, *_), (portable, portable_error, _) = results
        assert_same_bits([reverse], [got])
        assert not np.array_equal(got, portable)
        assert error < 2 * portable_error


@pytest.mark.parametrize("dtype", ["float64", "complex64", "complex128"])
class TestPersistent:
    """The kernel for wide scalars takes whole turns of tiles of 128x64, or 64x64 if complex128."""

    @pytest.fixture
    def check(self, kernel_backend, dtype):
        def run(rows, cols, depth, *arguments, margin=4096, **options):
            sizes = multiprocessors(kernel_backend.device), rows, cols, depth
            return Bench(kernel_backend, dtype, margin).check(sizes, *arguments, **options)[0]

        return run

    @each_adjoint
    def test_whole_and_ragged_tiles(self, check, adjoints):
        check(128, 64, 64, adjoints)
        check(125, 126, 67, adjoints, accumulate=True, alpha=-0.75)

    def test_a_deep_sum_at_any_alignment(self, check):
        aligned, shifted = (
            check(128, 64, 270, (True, False), accumulate=True, margin=margin)
            for margin in (4096, 4097)
        )
        assert_same_bits([shifted], [aligned])

    @pytest.mark.parametrize("written", ["lower", "upper"])
    def test_triangles(self, check, written):
        check(256, 192, 64, (False, False), left=["unit_lower"], written=written, accumulate=True)


@each_adjoint
def test_more_tiles_than_the_gpu_holds(gpu, dtype, adjoints):
    Bench(gpu, dtype).check((44, 250, 260, 130), adjoints, accumulate=True)


@pytest.mark.parametrize(("dtype", "run"), [("float64", 64), ("complex128", 32)])
@pytest.mark.parametrize("rows", [32, 128])
def test_equal_terms_in_double_precision_go_by_runs(kernel_backend, dtype, run, rows):
    def product(depth):
        batch = 128 // rows * multiprocessors(kernel_backend.device)
        options = {"dtype": getattr(torch, dtype), "device": kernel_backend.device}
        left = torch.full((batch, depth, rows), 0.1, **options)
        right = torch.full((batch, depth, 64), 0.7, **options)
        result = left.new_empty(batch, rows, 64)
        prepare(Factor(left, True), Factor(right), result)()
        return result

    assert abs(product(4 * run) / product(run) - 4).max() <= 8 * np.finfo(dtype).eps


def test_a_deep_sum_is_split_even_in_a_batch_that_fills_the_card(gpu):
    """Equal terms would all be rounded the same way. In complex64, 64 runs have 4096."""

    def product(depth):
        batch = multiprocessors("cuda")
        left = torch.full((batch, 128, depth), 0.1 + 0.3j, device="cuda")
        right = torch.full((batch, depth, 64), 0.7 - 0.2j, device="cuda")
        result = left.new_empty(batch, 128, 64)
        prepare(Factor(left), Factor(right), result, scratch=left.new_empty(batch, 2 * 128 * 64))()
        return result

    assert torch.equal(product(8192), 2 * product(4096))


def test_two_adjoint_factors_are_refused(kernel_backend):
    with pytest.raises(NotImplementedError, match="at most one factor"):
        Bench(kernel_backend, "float32").check((1, 4, 4, 4), (True, True))


def test_refusals(cpu):
    square, flat = torch.ones(1, 2, 2), torch.ones(1, 1, 2)
    with pytest.raises(ValueError, match=r"\(1, 1, 2\) is not \(1, 2, 2\)"):
        prepare(Factor(square), Factor(flat), square)
    with pytest.raises(ValueError, match="positive"):
        prepare(Factor(square[:0]), Factor(square[:0]), square[:0])
    with pytest.raises(ValueError, match="written must be"):
        prepare(Factor(square), Factor(square), square, written="unit_lower")
    with pytest.raises(NotImplementedError, match="no kernel called product"):
        prepare(Factor(square), Factor(square), square)


def test_the_benchmark(kernel_backend, capsys):
    shapes = [benchmark.Shape(2, 16, 24, 32, left_adjoint=True)]
    benchmark.report(shapes, ["complex64"], kernel_backend.device)
    (row,) = (line.split("|")[3:-1] for line in capsys.readouterr().out.splitlines()[2:])
    assert all(float(cell) > 0 for cell in row)
    assert float(row[1]) < 10
