"""The solves' kernels: residuals on both sides of each route boundary, failures and sentinels."""

import dataclasses
import itertools

import numpy as np
import pytest
from torch.utils.dlpack import to_dlpack

import jaxlinalg
from benchmarks.residuals import bound
from jaxlinalg._core import backends
from jaxlinalg._core.description import Spec
from jaxlinalg._core.registry import PUBLIC
from tests.ops.cases_triangular import SIZES_OF_EACH_ROUTE, SOLVES, SolveUnitTriangular
from tests.support.checks import assert_no, same_bits
from tests.support.guards import NAN_BYTE, SENTINEL_BYTE, Guarded
from tests.support.large import multiprocessors


def test_sizes_cover_the_routes(kernel_backend, dtype):
    def route(n):
        return jaxlinalg.route("cho_solve", (2, n, n), dtype, device=kernel_backend.device)

    assert {route(n) for n in SIZES_OF_EACH_ROUTE} == {route(n) for n in range(1, 600)}


def test_residuals(backend, dtype):
    sizes = [1, 2, 4, 5, 8, 9, 16, 17, 32, 33, 48, 128, 129, 256, 257, 530]
    cases = list(itertools.product(SOLVES, (1, 4, 17, 33, 140)))
    complaints = []
    for n in sizes[:-1] if backend.emulated else sizes:
        rng = backend.rng(dtype, n)
        count = 12 if backend.device == "cuda" else 8 if n <= 48 else 1
        for solve, vectors in (cases[i] for i in rng.permutation(len(cases))[:count]):
            batch = backend.affordable((n, max(n, vectors)), 11)
            a, b = solve.system(batch, n, vectors, dtype)
            (x,) = backend.run(solve, a, b)
            if not (error := solve.entry_errors(a, b, x).max()) <= bound(n, n):
                complaints.append(f"{solve} {a.shape} {b.shape}: {error:.3g} eps")
    assert_no(complaints)


@pytest.mark.parametrize("solve", SOLVES, ids=str)
def test_each_way_from_block_to_block(kernel_backend, solve):
    """Up to four vectors pass through a pipeline of blocks, and more take products."""
    for vectors in (4, 5):
        a, b = solve.system(1, 259, vectors, "complex128")
        assert solve.entry_errors(a, b, *kernel_backend.run(solve, a, b)).max() <= bound(259, 259)


@pytest.mark.parametrize(
    ("solve", "dtype"),
    [*itertools.product(SOLVES, ["float64"]), (SOLVES[0], "complex128")],
    ids=str,
)
def test_many_vectors_go_by_groups_of_blocks(kernel_backend, solve, dtype):
    """One group closes, and the next is left open. The card takes one more."""
    n, vectors = (1290, 12) if kernel_backend.emulated else (2100, 12 * multiprocessors("cuda"))
    with dataclasses.replace(kernel_backend, multiprocessors=1).activated() as backend:
        a, b = solve.system(1, n, vectors, dtype)
        assert solve.entry_errors(a, b, *backend.run(solve, a, b)).max() <= bound(n, n)


@pytest.mark.parametrize("solve", SOLVES[::3], ids=str)
def test_a_pipeline_of_more_blocks_than_the_card_holds(gpu, solve, dtype):
    a, b = solve.system(24, 1030, 3, dtype)
    assert solve.entry_errors(a, b, *gpu.run(solve, a, b)).max() <= bound(1030, 1030)


@pytest.mark.parametrize("solve", SOLVES[2:], ids=str)
def test_a_unit_diagonal_is_not_read(forward_backend, solve):
    solve = SolveUnitTriangular(solve.name, solve.options | {"unit_diagonal": True})
    for n, scale in itertools.product(
        (1, 7, 40, 140), (1, 1e280)
    ):  # The second takes the slow path.
        a, b = solve.system(1, n, 2, "complex128")
        (x,) = forward_backend.run(solve, a, b * scale)
        assert solve.entry_errors(a, b * scale, x).max() <= bound(n, n)


@pytest.mark.parametrize("solve", SOLVES[::3], ids=str)
def test_more_vectors_than_blas_gets_at_once(solve):
    a, b = solve.system(2, 3, 2**16 + 5, "float32")
    assert solve.entry_errors(a, b, *solve(a, b)).max() <= bound(3, 3)


@pytest.mark.parametrize("solve", SOLVES[::3], ids=str)
def test_rows_of_any_scale(forward_backend, solve):
    for n in (7, 40):
        a, b = solve.system(3, n, 5, "float32")
        scales = np.logspace(-12, 12, n, dtype="float32")
        a = a * (scales if solve.options["upper"] else scales[:, None])
        (x,) = forward_backend.run(solve, a, b)
        assert solve.entry_errors(a, b, x).max() <= bound(n, n)


@pytest.mark.parametrize("solve", SOLVES, ids=str)
def test_diagonal_entries_near_overflow(forward_backend, solve, dtype):
    n, huge, limits = 6, [1, 4], np.finfo(dtype)
    a, b = solve.system(2, n, 3, dtype)
    a[0, huge, huge] = 0.9 * limits.max * (1 - 1j if "complex" in dtype else 1)
    solve.columns(b)[0, huge] *= limits.max / 8
    expected = solve.columns(b).astype(np.clongdouble)
    for factor in solve.factors(a.astype(np.clongdouble)):
        given, diagonal = expected, factor.diagonal(0, 1, 2)[..., None]
        for _ in range(n):  # Each pass settles one more row.
            expected = (given - (factor * (1 - np.eye(n))) @ expected) / diagonal
    (x,) = forward_backend.run(solve, a, b)
    assert abs(solve.columns(x) - expected).max() <= bound(n, n) * limits.eps * abs(expected).max()


@pytest.mark.parametrize("solve", SOLVES[::3], ids=str)
@pytest.mark.parametrize("n", [6, 40, 260])
def test_failures_stay_in_their_vectors(forward_backend, solve, n):
    a, b = solve.system(5, n, 3, "float32")
    (sound,) = forward_backend.run(solve, a, b)
    a[0, n // 2, n // 2], a[1, 1, 1] = 0, np.inf
    a[(2, 1, 4) if solve.options["upper"] else (2, 4, 1)] = np.inf
    solve.columns(b)[3, n // 2, 1] = np.inf
    (x,) = forward_backend.run(solve, a, b)

    failed = np.zeros(b.shape, bool)
    failed[:3] = solve.columns(failed)[3, :, 1] = True
    assert np.array_equal(np.isnan(x), failed)
    assert same_bits([x[~failed]], [sound[~failed]])


@pytest.mark.parametrize("solve", SOLVES[::3], ids=str)
def test_sentinels_and_alignment(forward_backend, solve):
    device, operation = forward_backend.device, PUBLIC[solve.function][1]
    for n, vectors in ((3, 2), (8, 1), (31, 130), (36, 1), (37, 34), (260, 2)):
        operands = solve.system(3 if n < 100 else 1, n, vectors, "float32")
        options = tuple(solve.options.get(o.name, o.values[0]) for o in operation.options)
        signature = operation.check([Spec(x.shape, "float32") for x in operands], options)
        found = []
        for margin in (4096, 4097):
            arrays = [Guarded(x.shape, x.dtype, NAN_BYTE, margin, device, x) for x in operands]
            arrays.append(Guarded(operands[1].shape, "float32", SENTINEL_BYTE, margin, device))
            launch = backends.plan(operation, signature, device)
            if size := len(operands[0]) * launch.workspace_per_matrix:
                arrays.append(Guarded((size,), "uint8", NAN_BYTE, 4096, device))
            launch.run([to_dlpack(x.tensor) for x in arrays], 0)
            values, unchanged, intact = zip(*(x.inspect() for x in arrays), strict=True)
            assert all(intact)
            assert all(unchanged[:2])
            found.append(values[2])
        assert same_bits(found[:1], found[1:])
        assert solve.entry_errors(*operands, found[0]).max() <= bound(n, n)
