"""JAX's primitives under `patch()`, beside the originals."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import linalg

import jaxlinalg
from tests.support.backends import place
from tests.support.sharded import collectives
from tests.support.smooth import definite, gaussian

A = definite(gaussian((36, 5, 12), "complex128")) + np.triu(gaussian((5, 5), "complex128"), 1)
B = gaussian((36, 5, 3), "complex128")


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def factorizations(a, b):
    raw, tau = jnp.linalg.qr(b, "raw")
    results = [raw, tau, linalg.householder_product(raw.mT, tau[:, :2])]
    for flag in (False, True):
        v, w = linalg.eigh(a, lower=flag, symmetrize_input=False)
        results += [abs(v), w, linalg.cholesky(a, symmetrize_input=flag)]
        results += [*linalg.qr(b, full_matrices=flag), *linalg.qr(b.mT, full_matrices=flag)]
    # On a CPU the original writes to its reflectors for a moment, so no two calls may share them.
    for i, (left, transpose) in enumerate(itertools.product((False, True), repeat=2)):
        raw, tau = jnp.linalg.qr(b + i + 1, "raw")
        results.append(linalg.ormqr(raw.mT, tau, a, left=left, transpose=transpose))
    return results


def solves(a, b):
    names = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    every = (dict(zip(names, x, strict=True)) for x in itertools.product((False, True), repeat=5))
    return [linalg.triangular_solve(a, b if o["left_side"] else b.mT, **o) for o in every]


def general(a, b):
    a = a[:, ::-1]  # so that it pivots
    results = [*linalg.lu(a), *linalg.lu(b), *linalg.lu(b.mT), *jax.vmap(jax.scipy.linalg.lu)(b)]
    results += [
        jnp.linalg.solve(a, b),
        jnp.linalg.inv(a),
        jnp.linalg.det(a),
        *jnp.linalg.slogdet(a),
    ]
    results.append(jax.scipy.linalg.lu_solve(jax.scipy.linalg.lu_factor(a), b, trans=2))
    results.append(jax.scipy.linalg.expm(a / 8))
    return [*results, jax.grad(lambda a: jnp.linalg.slogdet(a)[1].sum())(a)]


def singular(a, b):
    results = [jnp.linalg.svdvals(b), jnp.linalg.pinv(b), jnp.linalg.cond(a)]
    for x, full in itertools.product((a, b, b.mT), (False, True)):
        (u, s, vh), k = jnp.linalg.svd(x, full), min(x.shape[-2:])
        results += [u @ u.conj().mT, s, vh.conj().mT @ vh, u[..., :k] @ vh[..., :k, :]]
    results += [*jax.vmap(jnp.linalg.lstsq)(b, a), jnp.linalg.matrix_rank(b)]
    return [*results, jax.grad(lambda b: jnp.linalg.matrix_norm(b, ord="nuc").sum())(b)]


def indirect(a, b):
    a, b = a.real, b.real
    logpdf = jax.scipy.stats.multivariate_normal.logpdf
    return [
        jax.scipy.linalg.solve(a, b, assume_a="pos"),
        jax.grad(lambda a: logpdf(b[..., 0], b[..., 1], a).sum())(a),
        jax.random.multivariate_normal(jax.random.key(0), b[..., 0], a),
        jax.vmap(jax.scipy.linalg.solve_triangular, (None, 0))(a, jnp.stack([b, 2 * b])),
        jnp.linalg.inv(a),
    ]


def assert_alike(got, expected):
    for x, y in zip(*jax.device_get((got, expected)), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-10, atol=1e-11, strict=True)


@pytest.mark.parametrize("function", [factorizations, solves, general, singular, indirect])
def test_results_are_the_originals(forward_backend, function):
    operands, jitted = [place("jax", forward_backend.device, x) for x in (A, B)], jax.jit(function)
    # The GPU's original chooses complex pivots by another rule than LAPACK.
    expected = jitted(A, B) if function is general else jitted(*operands)
    with jaxlinalg.patch() as patch:
        assert_alike(jitted(*operands), expected)
        assert "lapack_" not in jitted.lower(*operands).as_text()
    assert {row.refusal for row in patch.report().rows} == {""}
    assert "jaxlinalg_" not in jitted.lower(*operands).as_text()


def test_an_upper_factor_costs_no_transposition():
    function, a = jax.jit(jax.scipy.linalg.cholesky), A.real
    expected = function(a)
    with jaxlinalg.patch():
        compiled = function.lower(a).compile()
    assert_alike([compiled(a)], [expected])
    call = next(line for line in compiled.as_text().splitlines() if "jaxlinalg_cpu" in line)
    assert "custom-call(%a" in call  # It reads the argument itself.


def test_float64_that_is_enabled_only_inside_a_function():
    def function(x):
        with jax.enable_x64(True):
            wide = x.astype("float64")
            ours = jax.grad(lambda a: jaxlinalg.cho_solve(jaxlinalg.cholesky(a), a[0]).sum())(wide)
            return (jnp.linalg.cholesky(wide) + 0 * ours).astype("float32")

    with jax.enable_x64(False), jaxlinalg.patch():
        np.testing.assert_array_equal(jax.jit(function)(4 * jnp.eye(16)), 2 * np.eye(16))


def test_failure_is_the_originals(forward_backend):
    def function(a):
        x = jax.scipy.linalg.solve_triangular(a, a[0] + 1, lower=True)
        return [jnp.linalg.cholesky(a), x, *linalg.lu(a), *jnp.linalg.slogdet(a), jnp.linalg.inv(a)]

    a = place("jax", forward_backend.device, np.diag([2.0, 4] + [0] * 14))
    expected = function(a)
    with jaxlinalg.patch():
        got = function(a)
    assert_alike(*([jnp.where(jnp.isfinite(x), x, -1) for x in y] for y in (got, expected)))


def test_what_is_not_served_goes_to_the_original():
    with jaxlinalg.patch() as patch:
        assert len(jax.scipy.linalg.qr(jnp.eye(16), pivoting=True)) == 3
        jax.scipy.linalg.solve_triangular(*[jnp.eye(3, dtype="float16")] * 2)
        linalg.eigh(jnp.eye(3), implementation=linalg.EighImplementation.QR)
        linalg.svd(jnp.eye(3), algorithm=linalg.SvdAlgorithm.QR)
        jnp.linalg.cholesky(jnp.eye(200))
        jnp.linalg.cholesky(jnp.eye(2))
    assert {row.function: row.refusal for row in patch.report().rows} == {
        "qr": "pivoting was asked for",
        "householder_product": "",
        "triangular_solve": "no kernel has this dtype",
        "eigh": "an algorithm or a subset was asked for",
        "svd": "an algorithm or a subset was asked for",
        "cholesky": "the original is as fast at this size",
    }


def test_the_functions_are_still_jaxs_and_an_export_does_not_need_jaxlinalg():
    a = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3, 3"), "float32")
    with jaxlinalg.patch():
        assert "jaxlinalg_cpu_cholesky" in jnp.linalg.cholesky.lower(jnp.eye(16)).as_text()
        for function in (jnp.linalg.cholesky, jnp.linalg.qr, jnp.linalg.inv):
            program = jax.export.export(jax.jit(function), platforms=["cpu", "cuda"])(a)
            assert "jaxlinalg_" not in program.mlir_module()


@pytest.mark.parametrize("kind", ["Auto", "Explicit", "Manual"])
def test_a_sharded_batch_needs_no_collective(kind):
    def function(a, b):
        x = linalg.triangular_solve(linalg.cholesky_p.bind(a), b, left_side=True, lower=True)
        return [x, jnp.linalg.eigvalsh(a), *jnp.linalg.qr(b), *linalg.lu(a), jnp.linalg.svdvals(b)]

    types = (getattr(jax.sharding.AxisType, kind.replace("Manual", "Explicit")),)
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "x", axis_types=types)
    expected = function(A, B)
    if kind == "Manual":
        function = jax.shard_map(function, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    with jax.set_mesh(mesh), jaxlinalg.patch() as patch:
        operands = jax.device_put((A, B), jax.NamedSharding(mesh, jax.P("x")))
        compiled = jax.jit(function).lower(*operands).compile()
        assert not collectives(compiled)
        assert_alike(compiled(*operands), expected)
    assert {row.refusal for row in patch.report().rows} == {""}
