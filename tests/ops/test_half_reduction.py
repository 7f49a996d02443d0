"""eigh's fast reduction, with a float16 image. The emulator prefers it here, at any size."""

import contextlib
import dataclasses

import numpy as np
import pytest
import torch

import jaxlinalg
from jaxlinalg._core.description import Spec
from jaxlinalg._core.registry import PUBLIC
from tests.ops.test_large_eigh import draw, lapack_families, tridiagonal_families
from tests.support.backends import BACKENDS
from tests.support.checks import assert_no, assert_same_bits, same_bits
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.guards import guarded_complaints
from tests.support.large import multiprocessors, repeated_complaints, sample

EIGH, EIGVALSH = FORMS["eigh"].fast, FORMS["eigvalsh"].fast
ROUTE, LEAST_ORDER = "float16 image", 640
HALF_EPS = float(np.finfo(np.float16).eps)
WORST_ROUNDED = 1 + 0.49 * HALF_EPS


@contextlib.contextmanager
def card(name="emulator", **changes):
    with dataclasses.replace(BACKENDS[name], preferred_route=ROUTE, **changes).activated() as own:
        yield own


def assert_within_a_rounding(backend, a):
    """Tighter than the bound of "fast", and cheaper to emulate than the vectors."""
    (operand,) = EIGVALSH.operands(a)
    (values,) = backend.run(EIGVALSH, operand)
    expected = np.linalg.eigvalsh(a.astype(np.float64))
    assert (abs(values - expected).max(-1) <= HALF_EPS * abs(expected).max(-1)).all()
    return values


def hard_to_round(d):
    """Equal entries have equal errors, and a sparse matrix has a small 1-norm to hide them in."""
    n = d.rows
    eye, late, signs = np.eye(n), np.arange(n) >= n // 2, d.rng.choice([-1.0, 1.0], n)
    exact = {
        "ones": np.ones((n, n)),
        "signs": np.outer(signs, signs),
        "bipartite": late[:, None] != late,
        "blocks": np.where(late[:, None] & late, -1, 1),
        "ring": np.roll(eye, 1, 0) + np.roll(eye, -1, 0),
        "pairs": np.diag(np.arange(1, n) % 2, -1) + 1e-6 * d.noise(),
        "reversal": eye[::-1] + 1e-7 * d.noise(),
        "nearly_diagonal": np.diag(signs) + 1e-6 * d.noise(),
    }
    return {name: WORST_ROUNDED * a for name, a in exact.items()}


def batch_that_takes_it(n):
    return next(
        batch
        for batch in range(1, 2 * multiprocessors("cuda"))
        if EIGH.route((batch, n, n), "float32", "cuda") == ROUTE
    )


@pytest.mark.parametrize("n", [34, 64, 65, 131])
@pytest.mark.parametrize("name", ["emulator", "emulator_reversed"])
def test_one_panel(name, n):
    with card(name) as backend:
        names = ["random", *sample(backend, EIGH.families, 3, n)]
        a = EIGH.matrices(names, (n, n), "float32")
        assert_within_a_rounding(backend, a)
        assert_no(backend.complaints(EIGH, a[:1]))


@pytest.mark.parametrize(
    "changes",
    [{"multiprocessors": 2, "shared_bytes": 150 << 10}, {"multiprocessors": 16}],
    ids=["streamed", "a large cluster"],
)
def test_panels_in_turn_give_the_same_bits_in_both_thread_orders(changes):
    a, results = EIGH.matrices(["random"], (547, 547), "float32"), []
    for name in ("emulator", "emulator_reversed"):
        with card(name, **changes) as backend:
            results.append(assert_within_a_rounding(backend, a))
    assert_same_bits(results[:1], results[1:])
    exact = np.linalg.eigvalsh(a.astype(np.float64))
    assert abs(results[0] - exact).max() > HALF_EPS / 200 * abs(exact).max(), "nothing was rounded"


def test_the_least_order_that_takes_it():
    operands = EIGH.random(1, (LEAST_ORDER, LEAST_ORDER), "float32")
    with dataclasses.replace(BACKENDS["emulator"], multiprocessors=2).activated() as backend:
        results = backend.run(EIGH, *operands)
    assert_no(EIGH.complaints(operands, results))
    (error,), _ = EIGH.errors(operands, results)
    assert HALF_EPS / 16 < error * np.finfo(np.float32).eps < HALF_EPS


def test_a_card_without_clusters_reduces_in_float32():
    with card(capability=80) as backend:
        operands = EIGH.random(1, (70, 70), "float32")
        assert_no(FORMS["eigh"].complaints(operands, backend.run(EIGH, *operands)))


def test_equal_entries_do_not_round_alike():
    n = 160
    a = np.full((1, n, n), WORST_ROUNDED, np.float32)
    with card() as backend:
        (values,) = backend.run(EIGVALSH, a)
    assert abs(values[0, -1] / n - WORST_ROUNDED) < HALF_EPS / 16


def test_failure_stays_in_its_matrix():
    with card() as backend:
        faults = [(0, (69, 0), np.nan, 1), (0, (40, 39), np.inf, 1)]
        assert_no(plant(backend, EIGH, EIGH.random(4, (70, 70), "float32"), faults))


def test_buffers_at_any_offset():
    with card():
        assert_no(guarded_complaints("cpu", EIGH, EIGH.random(1, (97, 97), "float32")))


@pytest.mark.parametrize("n", [LEAST_ORDER, 1025, 4096])
def test_it_takes_no_more_workspace(n):
    """So a program that was exported without it takes it too."""
    with dataclasses.replace(BACKENDS["emulator"], multiprocessors=132).activated():
        fast, full = (
            f.plan([Spec((64, n, n), "float32")], "cpu")[1] for f in (EIGH, FORMS["eigh"])
        )
    assert (fast.route, fast.workspace_per_matrix) == (ROUTE, full.workspace_per_matrix)


@pytest.mark.parametrize(
    ("function", "changes"),
    [
        (jaxlinalg.eigh, True),
        (lambda a, **options: jaxlinalg.eigh(a.requires_grad_(), **options), False),
        (jaxlinalg.eigvalsh, False),
        (lambda a, **options: jaxlinalg.eigvalsh(a.requires_grad_(), **options), False),
        (lambda a, **options: jaxlinalg.eigh(a, torch.eye(a.shape[-1]).cuda(), **options), False),
        (lambda a, **options: jaxlinalg.matrix_function(a, torch.sin, **options), False),
    ],
    ids=[
        "eigh",
        "differentiated",
        "eigvalsh",
        "differentiated eigvalsh",
        "generalized",
        "matrix_function",
    ],
)
def test_only_what_has_a_bound_for_it_is_changed(gpu, function, changes):
    (a,) = EIGH.random(batch_that_takes_it(LEAST_ORDER), (LEAST_ORDER, LEAST_ORDER), "float32")
    fast, full = (gpu.run(function, a, precision=precision) for precision in ("fast", "full"))
    assert same_bits(fast[:1], full[:1]) != changes


@pytest.mark.parametrize("name", ["eigh", "eigh_ex", "eigvalsh"])
def test_a_derivative_is_taken_at_full_precision(name):
    """Or tied eigenvectors would get a finite one."""
    _, options, _ = PUBLIC[name][1].differentiated(("U", "fast"))
    assert options == ("U", "full")


@pytest.mark.parametrize("n", [LEAST_ORDER, 705, 1030])
@pytest.mark.parametrize("families", [lapack_families, tridiagonal_families, hard_to_round])
def test_hard_matrices_on_a_card(gpu, families, n):
    names, a = draw(families, n, "float32")
    assert_no(repeated_complaints(gpu, EIGH, a, max(len(a), batch_that_takes_it(n)), names))


def test_every_family_in_a_batch_of_several_turns(gpu):
    a = EIGH.matrices(EIGH.families, (LEAST_ORDER + 3,) * 2, "float32")
    assert_no(repeated_complaints(gpu, EIGH, a, 2 * multiprocessors("cuda"), EIGH.families))


@pytest.mark.parametrize("n", [1700, 2051])
def test_large_clusters_and_streamed_tiles(gpu, n):
    a = EIGH.matrices(["random"], (n, n), "float32")
    assert_no(repeated_complaints(gpu, EIGH, a, batch_that_takes_it(n)))


def test_a_failure_stays_in_its_cluster(gpu):
    n = LEAST_ORDER
    faults = [(0, (n - 1, 3), np.nan, 1)] * batch_that_takes_it(n)
    assert_no(plant(gpu, EIGH, EIGH.random(2 * len(faults), (n, n), "float32"), faults))
