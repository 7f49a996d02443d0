"""What is particular to `cholesky_update`. Its case file gives it the generic tests."""

import functools
import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch

import jaxlinalg
from tests.ops.cases_update import UPDATE, CholeskyUpdate
from tests.support.checks import assert_no, assert_same_bits, to_numpy
from tests.support.smooth import gaussian

EVERY = [
    CholeskyUpdate(f"upper={upper}-downdate={downdate}", {"upper": upper, "downdate": downdate})
    for upper, downdate in itertools.product((False, True), repeat=2)
]
UPDATES, DOWNDATES = EVERY[::2], EVERY[1::2]
SIDES = (3, 13, 70)


def complaints(backend, form, factor, v):
    form = replace(form, vectors=v.shape[-1])
    return form.complaints((factor, v), backend.run(form, factor, v))


def test_a_small_example(place):
    (got,) = to_numpy([jaxlinalg.cholesky_update(place(np.eye(2)), place(np.ones(2)))])
    np.testing.assert_allclose(got, [[2**0.5, 0], [0.5**0.5, 1.5**0.5]], rtol=1e-6)


@pytest.mark.parametrize("form", EVERY, ids=str)
def test_any_number_of_vectors(backend, form, dtype):
    found = []
    for n, vectors in [(2, 300), (7, 1), (20, 33), (33, 4), (65, 5), (100, 1), (40, 13)]:
        operands = replace(form, vectors=vectors).random(2, (n, n), dtype)
        found += complaints(backend, form, *operands)
    assert_no(found)


@pytest.mark.parametrize("form", EVERY[:2], ids=str)
@pytest.mark.parametrize(("n", "vectors"), [(3, 11), (3, 12), (3, 2000), (40, 20), (40, 200)])
def test_small_vectors_are_not_lost_to_rounding(forward_backend, form, n, vectors, dtype):
    v = np.full((2, n, vectors), 0.95 * np.finfo(dtype).eps ** 0.5, dtype)
    v[1, :, 0] = 0.5 / n**0.5
    assert_no(complaints(forward_backend, form, np.stack([np.eye(n, dtype=dtype)] * 2), v))


@pytest.mark.parametrize("form", EVERY, ids=str)
def test_many_vectors_fail_alone(real_backend, form, dtype):
    form = replace(form, vectors=30)
    factor, v = form.random(4, (5, 5), dtype)
    (expected,) = real_backend.run(form, factor, v)
    factor[:, 4 * form.upper, 4 * (not form.upper)] = np.nan  # not read
    factor[1, 2, 2], v[2, 3, 7], factor[3], v[3, 2] = np.inf, np.nan, 0, 0
    for framework in real_backend.frameworks:
        (got,) = real_backend.run(form, factor, v, framework=framework)
        np.testing.assert_allclose(got[0], expected[0], atol=50 * np.finfo(dtype).eps)
        assert np.isnan(got[1:].view(got.real.dtype)).all()


@pytest.mark.parametrize("downdate", [False, True])
def test_many_vectors_at_the_ends_of_the_range(place, downdate, dtype):
    limits = np.finfo(dtype)
    factor = np.array([np.tri(2) * (limits.max / 4), np.diag([2 * limits.tiny, 1])], dtype)
    with jax.enable_x64(True):
        zeros = place(np.zeros((2, 20), dtype))
        got = jaxlinalg.cholesky_update(place(factor), zeros, downdate=downdate)
    np.testing.assert_allclose(np.asarray(got).real, factor.real, rtol=4 * limits.eps)


@pytest.mark.parametrize("form", UPDATES, ids=str)
@pytest.mark.parametrize("longest", [50, 1000])
def test_many_vectors_go_by_blocks(real_backend, form, dtype, longest, monkeypatch):
    monkeypatch.setattr("jaxlinalg._ops.update._LEAST_WIDTH", 8)
    monkeypatch.setattr("jaxlinalg._ops.update.MAX_SHORT_SIDE", longest)
    factor, v = replace(form, vectors=30).random(2, (97, 97), dtype)
    assert_no(complaints(real_backend, form, factor, v))
    assert np.isnan(real_backend.run(form, 0 * factor, v)).all()


def test_many_vectors_keep_a_small_pivot(place):
    factor = np.array([[1, 0], [1, 1e-6]], "float32")
    v = np.repeat(1e-5 * gaussian((100, 1, 20), "float32"), 2, 1)
    got = np.asarray(jaxlinalg.cholesky_update(place(factor), place(v)))
    np.testing.assert_allclose(got[:, 1, 1], 1e-6, rtol=1e-3)


def test_many_vectors_have_the_same_limits_and_errors():
    for vectors in (4000, 20000):
        factor, v = (jax.ShapeDtypeStruct((32768, k), "float32") for k in (32768, vectors))
        program = jax.jit(jaxlinalg.cholesky_update).lower(factor, v)
        assert program.out_info.shape == factor.shape
    with pytest.raises(ValueError, match="cholesky_update: needs square"):
        jaxlinalg.cholesky_update(np.ones((3, 2)), np.ones((3, 50)))


@pytest.mark.parametrize("form", EVERY[::3], ids=str)
def test_many_strips(forward_backend, form):
    assert_no(complaints(forward_backend, form, *form.random(2, (515, 515), "float32")))


@pytest.mark.parametrize("form", [*EVERY, *(replace(x, vectors=30) for x in EVERY[::3])], ids=str)
def test_rows_at_every_scale(forward_backend, form, dtype):
    limits = np.finfo(dtype)
    for n in SIDES:
        scales = 2.0 ** np.linspace(limits.minexp + 4, limits.maxexp - 5, n).round()
        factor, v = form.random(3, (n, n), dtype)
        rows = np.stack([scales, scales[::-1], np.random.default_rng(n).permutation(scales)])
        rows = rows.astype(limits.dtype)[..., None]
        assert_no(
            complaints(forward_backend, form, factor * (rows.mT if form.upper else rows), v * rows)
        )


@pytest.mark.parametrize("form", UPDATES, ids=str)
def test_vectors_far_larger_or_smaller_than_the_factor(forward_backend, form, dtype):
    huge = np.finfo(dtype).max ** 0.45
    for n in SIDES:
        factor, v = form.random(4, (n, n), dtype)
        scales = np.array([1 / huge, 1e-3, 1e5, huge], huge.dtype)[:, None, None]
        assert_no(complaints(forward_backend, form, factor / scales, v * scales))


@pytest.mark.parametrize("form", DOWNDATES, ids=str)
def test_downdates_on_both_sides_of_singular(forward_backend, form, dtype):
    margin = 300 * float(np.finfo(dtype).eps)
    for n in SIDES:
        factor = form.matrices(form.families[:2], (n, n), dtype)
        assert_no(complaints(forward_backend, form, *form.operands(factor, 1 - margin)))
        assert np.isnan(forward_backend.run(form, *form.operands(factor, 1 + margin))).all()


@pytest.mark.parametrize("form", DOWNDATES, ids=str)
def test_a_downdate_that_cancels_within_one_strip(forward_backend, form, dtype):
    """On both sides of the share up to which a strip's rotations come from a substitution."""
    shares = np.array([0.3, 0.49, 0.51, 0.9, 1 - 300 * np.finfo(dtype).eps])
    lower = np.tril(gaussian((len(shares), 70, 70), dtype), -1) / 8 + np.eye(70, dtype=dtype)
    p = np.zeros_like(lower[..., :1])
    p[:, 32:48] = gaussian((len(shares), 16, 1), dtype, seed=1)
    p *= shares[:, None, None] ** 0.5 / np.linalg.norm(p, axis=1, keepdims=True)
    factor = np.ascontiguousarray(lower.mT.conj()) if form.upper else lower
    assert_no(complaints(forward_backend, form, factor, lower @ p))


@pytest.mark.parametrize("form", EVERY[::3], ids=str)
def test_strips_that_end_anywhere_in_the_ring_of_tiles(forward_backend, form, dtype):
    for n in (196, 227, 260):
        assert_no(complaints(forward_backend, form, *form.random(1, (n, n), dtype)))


def test_taking_a_column_away_leaves_no_factor(forward_backend, dtype):
    for n in SIDES:
        factor = np.tril(gaussian((8, n, n), dtype).real).astype(dtype)
        assert np.isnan(forward_backend.run(DOWNDATES[0], factor, factor[..., :1].copy())).all()


@pytest.mark.parametrize("form", UPDATES, ids=str)
def test_zeros_on_the_diagonal(forward_backend, form, dtype):
    for n in (3, 13, 37):
        zero, v = np.zeros((2, n, n), dtype), gaussian((2, n, n + 2), dtype)
        v[0, :, 0] = 0
        assert_no(complaints(forward_backend, form, zero, v))
        assert np.isnan(forward_backend.run(form, zero, v[..., : n - 1].copy())).all()

        factor = form.matrices(["random"] * 2, (n, n), dtype)
        factor[:, 0, 0] = factor[1, -1, -1] = 0
        assert_no(complaints(forward_backend, form, factor, v[..., :3].copy()))
        v[:, 0] = 0
        assert np.isnan(forward_backend.run(form, factor, v)).all()


@pytest.mark.parametrize("form", EVERY, ids=str)
@pytest.mark.parametrize("vectors", [0, 5])
def test_zero_vectors_or_none_change_nothing(forward_backend, form, dtype, vectors):
    for n in SIDES:
        factor = gaussian((2, n, n), dtype) * form.triangle((n, n))
        factor[:, range(n), range(n)] = abs(factor.diagonal(0, 1, 2))
        factor[1, 1, 1] = 0
        (got,) = forward_backend.run(form, factor, np.zeros((2, n, vectors), dtype))
        np.testing.assert_array_equal(got[0], factor[0])
        assert np.isnan(got[1]).all()


def test_a_subnormal_factor(forward_backend):
    factor, v = np.float32(3 * 2.0**-140 * np.eye(2)), np.float32([4 * 2.0**-140, 0])
    (got,) = forward_backend.run(UPDATE, factor, v)
    np.testing.assert_array_equal(got, np.diag([5, 3]) * 2.0**-140)


@pytest.mark.parametrize("n", [2, 40])
def test_a_result_that_overflows_fails_throughout(forward_backend, n):
    factor, v = np.eye(n, dtype="float32"), np.zeros(n, "float32")
    v[0], factor[-1, 0], v[-1] = 1, 3e38, 3e38
    assert np.isnan(forward_backend.run(UPDATE, factor, v)).all()


@pytest.mark.parametrize(
    ("batch", "shape"), [((2,), (4,)), ((), (3, 4, 2)), ((2, 1), (3, 4, 1)), ((4,), (4, 4))]
)
def test_batches_broadcast_and_dtypes_are_promoted(place, batch, shape):
    factor, v = gaussian((*batch, 4, 4), "float32"), gaussian(shape, "complex64", seed=1)
    got = to_numpy(UPDATE(place(factor), place(v)))
    v, whole = v.reshape(*shape, *[1] * (v.ndim == 1)), np.broadcast_shapes(batch, shape[:-2])
    each = [np.broadcast_to(x, whole + x.shape[-2:]).astype(v.dtype) for x in (factor, v)]
    assert_same_bits(got, UPDATE(*each))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((4,), r"\(\.\.\., 3, k\)"),
        ((2, 4, 1), "3, k"),
        ((), "dimensions"),
        ((5, 3, 1), "broadcast"),
    ],
)
def test_a_v_of_the_wrong_shape(place, shape, message):
    with pytest.raises(ValueError, match=f"cholesky_update.*{message}") as error:
        UPDATE(place(np.ones((2, 3, 3), "float32")), place(np.ones(shape, "float32")))
    assert f"v of shape {shape}" in str(error.value)


def test_operands_that_are_not_dense_arrays_of_one_framework():
    for v in (np.ones(2), [1.0, 1.0], torch.ones(2).to_sparse()):
        with pytest.raises(TypeError, match="cholesky_update"):
            UPDATE(torch.eye(2), v)


@pytest.mark.parametrize("vectors", [5, 20])
def test_derivatives_at_a_zero_factor(framework, vectors):
    def loss(factor):
        return lambda v: (factor(v) ** 3).sum()

    v, zero = gaussian((3, vectors), "float64"), framework.place(np.zeros((3, 3)))
    got = framework.gradient(loss(lambda v: jaxlinalg.cholesky_update(zero, v)), v)
    expected = framework.gradient(loss(lambda v: framework.xp.linalg.cholesky(v @ v.mT)), v)
    np.testing.assert_allclose(got, expected, rtol=1e-10)


@pytest.mark.parametrize("downdate", [False, True])
def test_many_vectors_under_transforms(downdate):
    factor, v = np.eye(3, dtype="float32"), gaussian((2, 3, 20), "float32") / 10
    update = functools.partial(jaxlinalg.cholesky_update, downdate=downdate)
    expected = np.linalg.cholesky(factor + (-1 if downdate else 1) * v @ v.mT)
    compiled = torch.compile(torch.vmap(update, (None, 0)), backend="aot_eager", fullgraph=True)
    np.testing.assert_allclose(compiled(torch.tensor(factor), torch.tensor(v)), expected, atol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.vmap(update, (None, 0)))(factor, v), expected, atol=1e-6)


def test_a_failure_that_the_loss_leaves_out(framework):
    def loss(factor):
        v = framework.place(np.array([[[0.6], [0]], [[2], [0]]]))
        return jaxlinalg.cholesky_update(factor, v, downdate=True)[0].sum()

    factor = np.array([[1, np.nan], [0, 1]])
    np.testing.assert_allclose(framework.gradient(loss, factor), [[1.25, 0], [1.25, 1]])


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_gradients_at_any_scale(framework, scale):
    def loss(x):
        return jaxlinalg.cholesky_update(x[:, :3], x[:, 3:]).sum()

    x = gaussian((3, 5), "float32")
    got, expected = (framework.gradient(loss, y) for y in (x * np.float32(scale), x))
    np.testing.assert_allclose(got, expected, atol=1e-5)
