"""The promised backward error, for every form of call, dtype and route."""

import itertools

import numpy as np
import pytest

from tests.ops import cases_qr
from tests.support.checks import assert_no, assert_same_bits
from tests.support.forms import FORMS, MAIN_FORMS, PLAIN_FORMS
from tests.support.large import multiprocessors, repeated_complaints, sample

# Up to 128 matrices share a thread block: this fills two blocks and starts a third.
SEVERAL_BLOCKS = 2 * 128 + 3


def sweep(backend, form, dtype, shapes):
    """Give each shape every family or, where that takes too long, the next few in turn."""
    families = form.families
    turns = itertools.cycle(backend.rng(form, dtype).permutation(families).tolist())
    complaints = []
    for shape in shapes:
        names = list(itertools.islice(turns, backend.affordable(shape, len(families))))
        complaints += backend.complaints(form, form.matrices(names, shape, dtype), names)
    assert_no(complaints)


def test_both_sides_of_every_route_boundary(backend, form, dtype):
    sweep(backend, form, dtype, backend.routes(form, dtype).boundaries())


def test_sizes_that_leave_tiles_partly_empty(forward_backend, form, dtype):
    sizes = [2, 3, 5, 7, 12, 23, 31, 50, 77]
    shapes = [(n, n) for n in sizes]
    if not form.square:
        shapes += [(2, 1), (1, 2), (5, 3), (3, 7), (30, 11), (13, 29), (90, 20), (20, 90)]
    sweep(forward_backend, form, dtype, shapes)


@pytest.mark.parametrize("form", MAIN_FORMS, ids=str)
def test_every_family_on_every_route(forward_backend, form, dtype):
    complaints = []
    for shape in forward_backend.routes(form, dtype).one_each():
        a = form.matrices(form.families, shape, dtype, seed=1)
        complaints += forward_backend.complaints(form, a, form.families)
    assert_no(complaints)


@pytest.mark.parametrize("form", PLAIN_FORMS, ids=str)
def test_lone_matrices_and_batches_of_several_blocks(forward_backend, form, dtype):
    complaints = []
    for shape in forward_backend.routes(form, dtype).one_each():
        most = SEVERAL_BLOCKS if max(shape) <= 20 else 19
        for batch in {1, forward_backend.affordable(shape, most, effort=8)}:
            a = form.matrices(["random"] * batch, shape, dtype)
            complaints += forward_backend.complaints(form, a)
    assert_no(complaints)


@pytest.mark.parametrize("form", PLAIN_FORMS, ids=str)
def test_large_matrices_on_the_cpu(cpu, form, dtype):
    names = ["random", "near_overflow", "near_underflow"]
    shapes = [(161, 161)] if form.square else [(170, 140), (140, 170), (2000, 3)]
    for shape in shapes:
        assert_no(cpu.complaints(form, form.matrices(names, shape, dtype), names))


@pytest.mark.parametrize("form", PLAIN_FORMS, ids=str)
def test_fast_precision(forward_backend, form, dtype):
    for shape in [(3, 3), (40, 40)]:
        operands = form.random(2, shape, dtype)
        fast = forward_backend.run(form, *operands, precision="fast")
        if np.finfo(dtype).bits == 64:
            assert_same_bits(fast, forward_backend.run(form, *operands), shape)
        else:
            errors, _ = form.errors(operands, fast)
            assert errors.max() <= 20 * shape[0]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_eigh_by_ql_in_the_batches_that_take_it(kernel_backend, dtype):
    form, each = FORMS["eigh"], 32 if dtype == "float32" else 8
    batch = each * multiprocessors(kernel_backend.device) + 1
    for n in (9, 16):
        routes = [form.route((b, n, n), dtype, kernel_backend.device) for b in (batch - 1, batch)]
        assert routes == ["divide and conquer 32x32", "implicit QL 16x16"]
        a = form.matrices(form.families, (n, n), dtype)
        assert_no(repeated_complaints(kernel_backend, form, a, batch, form.families))


@pytest.mark.parametrize("form", cases_qr.FORMS, ids=str)
@pytest.mark.parametrize("shape", [(32, 32), (17, 9), (9, 31)], ids=str)
def test_qr_in_a_batch_that_fills_the_card(kernel_backend, form, shape):
    batch, device = 16 * multiprocessors(kernel_backend.device) + 1, kernel_backend.device
    routes = [form.route((b, *shape), "float32", device) for b in (batch - 1, batch)]
    assert routes == ["registers for few 32x32", "registers 32x32"]
    a = form.matrices(form.families, shape, "float32")
    assert_no(repeated_complaints(kernel_backend, form, a, batch, form.families))


@pytest.mark.parametrize("form", [FORMS["eigh"], FORMS["eigvalsh"]], ids=str)
@pytest.mark.parametrize(("n", "size"), [(9, 32), (32, 32), (33, 64), (64, 64)])
def test_eigh_in_a_batch_that_fills_the_card(kernel_backend, form, n, size):
    batch = multiprocessors(kernel_backend.device) + 1
    routes = [form.route((b, n, n), "float32", kernel_backend.device) for b in (batch - 1, batch)]
    assert routes == [f"divide and conquer{few} {size}x{size}" for few in (" for few", "")]
    names = sample(kernel_backend, form.families, batch, form, n)
    a = form.matrices(names, (n, n), "float32")
    assert_no(repeated_complaints(kernel_backend, form, a, batch, names))
