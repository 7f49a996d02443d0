"""The reductions that keep a matrix in the registers of a grid of blocks, which trade vectors."""

import dataclasses

import pytest
import torch

from tests.support.backends import BACKENDS
from tests.support.checks import assert_no, assert_same_bits
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.large import repeated_complaints

each_reduction = pytest.mark.parametrize("form", [FORMS["eigvalsh"], FORMS["svdvals"]], ids=str)
WITH_VECTORS = [FORMS["eigh"], FORMS["svd_reduced"]]


def card(**changes):
    return dataclasses.replace(BACKENDS["emulator"], multiprocessors=8, **changes).activated()


@each_reduction
@pytest.mark.parametrize(("dtype", "n"), [("float32", 333), ("complex128", 165)])
def test_both_thread_orders_give_the_same_bits(form, dtype, n):
    operands, results = form.random(1, (n, n), dtype), []
    for reverse_order in (False, True):
        with card(reverse_order=reverse_order) as backend:
            results.append(backend.run(form, *operands))
    assert_same_bits(*results)
    assert_no(form.complaints(operands, results[0]))


@each_reduction
def test_a_failed_matrix_keeps_no_block_waiting(form):
    n, faults = 165, [(0, (164, 0), float("nan"), 1)]
    with card() as backend:
        assert_no(plant(backend, form, form.random(2, (n, n), "complex128"), faults))


@pytest.mark.parametrize("form", WITH_VECTORS, ids=str)
@pytest.mark.parametrize(("batch", "n"), [(3, 301), (7, 523), (50, 389), (3, 900)])
def test_on_a_card(gpu, form, batch, n, dtype):
    """From grids that share the card between a few matrices, to those that take them in turns."""
    names = ["random", "clustered"]
    assert_no(repeated_complaints(gpu, form, form.matrices(names, (n, n), dtype), batch, names))


@pytest.mark.parametrize("form", WITH_VECTORS, ids=str)
def test_grids_on_several_streams_and_in_a_graph(gpu, form):
    """Each wants the whole card. A replay finds the last run's tags in the workspace."""
    (a,) = (torch.from_numpy(x).cuda() for x in form.random(1, (1500, 1500), "float32"))
    expected, found = form(a), []
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream() for _ in range(4)]:
        with torch.cuda.stream(stream):
            found.append(form(a))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found.append(form(a))
    graph.replay()
    graph.replay()
    torch.cuda.synchronize()
    assert all(all(map(torch.equal, results, expected)) for results in found)
