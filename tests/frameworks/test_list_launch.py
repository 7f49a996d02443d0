"""Lists that a GPU back end takes in one call: padded to shared orders, and side by side."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch

import jaxlinalg
from jaxlinalg._core import backends, lists
from jaxlinalg._core.description import Spec
from jaxlinalg._core.registry import PUBLIC
from tests.support.backends import BACKENDS, place
from tests.support.checks import assert_same_bits, to_numpy
from tests.support.forms import FORMS
from tests.support.kernels import allowance, gaussian, norm, wide

PADDED = ["cholesky", "eigh", "eigvalsh", "qr", "svd", "svdvals", "inv"]


def run(backend, function, items, framework="torch"):
    with jax.enable_x64(True):
        results = function([place(framework, backend.device, x) for x in items])
        return [to_numpy(x if isinstance(x, tuple) else (x,)) for x in results]


def with_info(name):
    return getattr(jaxlinalg, f"{name}_ex", None) or getattr(jaxlinalg, name)


def orders(backend, name):
    """Near each other, on each kind of route."""
    if not backend.emulated:
        return [4, 5, 7, 8, 13, 16, 27, 32, 55, 64, 110, 128, 131, 160, 333, 400]
    return [7, 8, 13, 16, *((33, 38) if "svd" in name else (27, 32))]


def complaints(form, items, results):
    pairs = zip(items, results, strict=True)
    return [line for a, own in pairs for line in form.complaints([a[None]], [x[None] for x in own])]


@pytest.mark.parametrize("name", PADDED)
def test_padding_leaves_each_item_its_accuracy(kernel_backend, name, dtype):
    form = FORMS[name]
    families = (
        form.families if not kernel_backend.emulated else form.families[:: 5 + len(dtype) % 3]
    )
    items = [
        a for n in orders(kernel_backend, name) for a in form.matrices(families, (n, n), dtype)
    ]
    assert not complaints(form, items, run(kernel_backend, with_info(name), items))


@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "svd"])
def test_an_items_own_zero_values_keep_their_vectors(kernel_backend, name, dtype):
    items = []
    for n in orders(kernel_backend, name):
        x = gaussian((n, n), dtype)
        kept = np.arange(n) % 3 == 1
        items += [
            0 * x,
            (x + x.conj().T) * np.outer(kept, kept),
            np.diag(kept * x[0].real + 0 * x[0]),
        ]
    assert not complaints(FORMS[name], items, run(kernel_backend, with_info(name), items))


@pytest.mark.parametrize("name", ["cholesky_ex", "eigh_ex", "svd_ex", "inv_ex"])
def test_an_item_fails_alone(kernel_backend, name):
    function = getattr(jaxlinalg, name)
    items = [FORMS["cholesky"].random(1, (n, n), "float32")[0][0] for n in (14, 16, 15, 16)]
    expected = run(kernel_backend, function, items)
    items[2][9, 3] = np.nan
    results = run(kernel_backend, function, items)
    *spoiled, info = results.pop(2)
    assert all(np.isnan(x).all() for x in spoiled) and 0 < info <= 15
    for got, wanted in zip(results, expected[:2] + expected[3:], strict=True):
        assert_same_bits(got, wanted)


def assert_like_stacks(backend, function, stacks, framework="torch"):
    """A list of their matrices gets the bits that each stack does. No two may be near in order."""
    results = iter(run(backend, function, [x for a in stacks for x in a], framework))
    for a in stacks:
        for expected in zip(*backend.run(function, a), strict=True):
            assert_same_bits(next(results), expected)


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_copies_one_triangle(kernel_backend, dtype, upper, framework):
    """Rows of 4, 8 and 44 numbers move by 16 bytes, and those of 14 and 21 need not."""
    function = functools.partial(jaxlinalg.cholesky_ex, upper=upper)
    stacks = []
    for n in (4, 8, 14, 21, 44, *(() if kernel_backend.emulated else (128, 520))):
        (a,) = FORMS["cholesky"].random(3, (n, n), dtype)
        a[(slice(None), *(np.tril_indices(n, -1) if upper else np.triu_indices(n, 1)))] = np.nan
        a[1, -1, -1] = -1
        stacks.append(a)
    assert_like_stacks(kernel_backend, function, stacks, framework)


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("n", [224, 225])
def test_large_cholesky_items_stay_where_they_are(kernel_backend, dtype, n, framework):
    """From 225 on, the kernels take a table of their addresses."""
    (a,) = FORMS["cholesky"].random(3 if kernel_backend.emulated else 130, (n, n), dtype)
    a[1, -1, -1] = -1
    assert_like_stacks(kernel_backend, jaxlinalg.cholesky_ex, [a], framework)


def test_a_table_spares_the_stack(emulator):
    def stacks(n):
        operation = PUBLIC["cholesky"][1]
        signature = operation.check([Spec((1, n, n), "float32")], (False, "full"))
        kinds = [(signature.operands[0], signature.results, 4)]
        size = backends.load("cpu").list_workspace("cholesky", signature.options, 0, kinds, False)
        scratch = backends.plan(operation, signature, "cpu").workspace_per_matrix
        return round((size / 4 - scratch) / (4 * n * n), 1)

    assert (stacks(224), stacks(225)) == (1, 0)


@pytest.mark.parametrize("upper", [False, True])
def test_each_item_of_a_table_has_its_own_alignment(kernel_backend, upper):
    n, form = 228, FORMS["cholesky"]
    (a,) = form.random(2, (n, n), "float32")
    a = a.mT.copy() if upper else a
    memory = torch.empty(2 * n * n + 1, device=kernel_backend.device)
    items = [memory[start : start + n * n].view(n, n) for start in (0, n * n + 1)]
    for item, given in zip(items, a, strict=True):
        item.copy_(torch.from_numpy(given))
    expected = kernel_backend.run(jaxlinalg.cholesky, a, upper=upper)
    assert_same_bits(to_numpy(jaxlinalg.cholesky(items, upper=upper)), expected)


@pytest.mark.parametrize("name", ["qr", "qr_complete", "eigh", "svd", "svd_reduced"])
def test_a_batch_that_is_gathered_into_its_result(kernel_backend, name, dtype):
    form, sides = FORMS[name], [3, 7, 20, 40] if "svd" in name else [3, 7, 20, 40, 130]
    shapes = [(n, n) for n in sides + [230, 400] * (not kernel_backend.emulated)]
    shapes += [(9, 4), (4, 9), (300, 9)] * (name != "eigh")
    stacks = [form.random(2, shape, dtype)[0] for shape in shapes]
    function = functools.partial(getattr(jaxlinalg, form.function), **form.options)
    assert_like_stacks(kernel_backend, function, stacks)


def test_q_overwrites_a_gathered_batch_only_once_that_is_scaled():
    """Most columns are scaled beside the first panel, and Q is formed beside the later ones."""
    with replace(BACKENDS["emulator"], multiprocessors=12).activated() as backend:
        assert_like_stacks(backend, jaxlinalg.qr, [gaussian((2, 350, 350), "complex128")])


def test_more_batches_than_lanes_share_their_memory(kernel_backend):
    shapes = [(40 + 3 * i, 5 + i) for i in range(20)]
    items = [gaussian(shape, "float32", copy) for shape in shapes for copy in range(2)]
    assert not complaints(FORMS["qr"], items, run(kernel_backend, jaxlinalg.qr, items))


def mixed():
    shapes = [(9, 9), (10, 10), (9, 9), (20, 7), (7, 20), (20, 7), (1, 1), (31, 31), (10, 10)]
    dtypes = ["float32", "complex128", "float32"]
    return [gaussian(shape, dtypes[i % 3], i) for i, shape in enumerate(shapes + shapes[1:])]


@pytest.mark.parametrize("name", ["qr", "svd", "polar", "geqrf", "lu_factor"])
def test_any_shapes_and_dtypes_give_both_frameworks_the_same_bits(kernel_backend, name):
    items, function = mixed(), getattr(jaxlinalg, name)
    results = run(kernel_backend, function, items)
    for a, got, in_jax in zip(
        items, results, run(kernel_backend, function, items, "jax"), strict=True
    ):
        assert_same_bits(got, in_jax)
        alone = kernel_backend.run(function, a)
        assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in alone]
        for x, y in zip(got, alone, strict=True):
            np.testing.assert_allclose(abs(x), abs(y), atol=1e-3)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_an_item_to_promote_changes_no_other(kernel_backend, dtype):
    items = [gaussian((n, n), "float32") for n in (30, 36)]
    expected = run(kernel_backend, jaxlinalg.qr, items)
    for framework in "torch", "jax":
        results = run(kernel_backend, jaxlinalg.qr, [*items, np.eye(3, dtype=dtype)], framework)
        assert_same_bits([*results[0], *results[1]], [*expected[0], *expected[1]])


def test_another_order_needs_no_other_program(kernel_backend):
    items = [gaussian((n, n), "float32") for n in (11, 5, 12)]
    expected = run(kernel_backend, jaxlinalg.qr, items, "jax")
    with jax.no_tracing(True):
        results = run(kernel_backend, jaxlinalg.qr, items[::-1], "jax")
    for got, wanted in zip(results, expected[::-1], strict=True):
        assert_same_bits(got, wanted)


def test_vmap_leaves_an_unmapped_item_unmapped():
    fixed = 4 * jax.numpy.eye(3)
    mapped = jax.vmap(lambda x: jaxlinalg.cholesky([x, fixed]), out_axes=[0, None])
    for function in mapped, jax.jit(mapped):
        first, second = function(9 * jax.numpy.ones((5, 1, 1)))
        assert (first == 3).all() and (second == fixed / 2).all()


@pytest.mark.parametrize("sequence", [list, tuple])
def test_a_later_item_gets_its_gradient(kernel_backend, sequence):
    fixed = 4 * torch.eye(2, device=kernel_backend.device)
    learned = fixed.clone().requires_grad_()
    jaxlinalg.cholesky(sequence([fixed, learned]))[1].trace().backward()
    assert torch.equal(learned.grad, fixed / 16)


def test_a_gradient_over_two_devices():
    items = [jax.device_put(4 * np.eye(n, dtype="float32"), jax.devices("cpu")[n]) for n in (1, 2)]
    gradients = jax.grad(lambda x: jaxlinalg.cholesky(x)[0].sum())(items)
    assert [x.sum() for x in gradients] == [0.25, 0]


@pytest.mark.parametrize("listed", [False, True])
def test_debug_nans_on_a_first_call(emulator, listed):
    a = -jax.numpy.eye(5)
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        jax.block_until_ready(jaxlinalg.cholesky([a, a] if listed else a))


def test_it_is_one_custom_call(kernel_backend):
    items = [place("jax", kernel_backend.device, x.real.astype("float32")) for x in mixed()]
    assert jax.jit(jaxlinalg.qr).lower(items).as_text().count("custom_call @jaxlinalg") == 1


def test_views_and_more_items_than_one_launch_takes(kernel_backend):
    stored = torch.from_numpy(gaussian((500, 6, 6), "complex64")).to(kernel_backend.device)
    items = [x[: 4 + i % 2, : 4 + i % 2].mH if i % 7 else x for i, x in enumerate(stored)]
    for a, (q, r) in zip(items, jaxlinalg.qr(items), strict=True):
        a, q, r = (wide(x.resolve_conj().cpu().numpy()) for x in (a, q, r))
        assert norm(q @ r - a) <= allowance(6, "float32") * norm(a)


@pytest.mark.parametrize("name", ["eigh", "qr", "cholesky", "svd"])
def test_memory_stays_within_half_more_than_stacking_equal_sizes_takes(emulator, name):
    operation = PUBLIC[name][1]
    options = {"qr": ("reduced", "full"), "eigh": ("L", "full")}.get(name, (False, "full"))
    kinds, arrays, largest = [], 0, 0
    for n in range(100, 600, 4):
        signature = operation.check([Spec((2, n, n), "float32")], options)
        kinds.append((signature.operands[0], signature.results, 2))
        arrays += 8 * sum(np.prod(x.shape) for x in signature.operands + signature.results)
        scratch = backends.plan(operation, signature, "cpu").workspace_per_matrix
        largest = max(largest, 2 * (4 * n * n + scratch))
    padding = lists.padding_code(operation)
    size = backends.load("cpu").list_workspace(name, signature.options, padding, kinds, False)
    assert largest < size and arrays + size <= 1.5 * (arrays + largest)


def test_a_graph_captures_the_streams(gpu):
    items = [torch.from_numpy(gaussian((n, n), "float32")).cuda() for n in (300, 280, 90, 90, 7)]
    expected = jaxlinalg.svd(items)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = jaxlinalg.svd(items)
    graph.replay()
    for got, wanted in zip(results, expected, strict=True):
        assert all(map(torch.equal, got, wanted))


def test_a_saved_program_runs(kernel_backend):
    items = [place("jax", kernel_backend.device, gaussian((n, n), "float32")) for n in (9, 10, 30)]
    function = jax.jit(lambda x: [tuple(own) for own in jaxlinalg.qr(x)])
    names = [f"jaxlinalg_{name}_qr" for name in ("cuda", "emulator")]
    checks = [jax.export.DisabledSafetyCheck.custom_call(name) for name in names]
    saved = jax.export.export(function, platforms=[kernel_backend.device], disabled_checks=checks)(
        items
    )
    for got, wanted in zip(saved.call(items), function(items), strict=True):
        assert_same_bits(to_numpy(got), to_numpy(wanted))
