"""`jax.export` with symbolic dimensions."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import numpy as np
import pytest
from jax import export

import jaxlinalg
from jaxlinalg import nn
from jaxlinalg._core import backends
from jaxlinalg._core.description import Spec
from tests.support.backends import Backend
from tests.support.checks import assert_no, assert_same_bits
from tests.support.forms import FORMS
from tests.support.smooth import definite, gaussian

KERNELS = ("cholesky", "qr", "eigh", "cho_solve", "solve_triangular", "softmax", "argmax", "gelu")
KERNELS += ("lu_factor", "lu_solve", "solve", "det", "lstsq")
ALLOWED = [
    export.DisabledSafetyCheck.custom_call(f"jaxlinalg_{module}_{kernel}")
    for module in ("cpu", "cuda", "emulator")
    for kernel in KERNELS
]


def exported(backend: Backend, function: Callable[..., Any], *shapes: str) -> Callable[..., Any]:
    scope = export.SymbolicScope()
    specs = [jax.ShapeDtypeStruct(export.symbolic_shape(s, scope=scope), "float32") for s in shapes]
    exporter = export.export(jax.jit(function), platforms=[backend.device], disabled_checks=ALLOWED)
    return exporter(*specs).call


def assert_alike(
    backend: Backend, program: Callable[..., Any], function: Callable[..., Any], *operands: Any
) -> None:
    got, expected = (backend.run(f, *operands, framework="jax") for f in (program, function))
    assert np.isfinite(expected[0]).all()
    assert_same_bits(got, expected)


@pytest.mark.parametrize(
    ("name", "shape"), [("cholesky", (3, 3)), ("eigh", (9, 9)), ("qr", (195, 3))]
)
def test_one_program_takes_any_batch(forward_backend: Backend, name: str, shape: Any) -> None:
    """On a GPU, this QR has a workspace."""
    form = FORMS[name]
    program = exported(forward_backend, form.__call__, f"b, {shape[0]}, {shape[1]}")
    for batch in (1, 5):
        assert_alike(forward_backend, program, form, *form.random(batch, shape, "float32"))


def test_a_program_from_before_a_route_needed_a_workspace(kernel_backend: Backend) -> None:
    form, shape = FORMS["cholesky"], (150, 150)
    launch = form.plan([Spec(shape, "float32")], kernel_backend.device)[1]
    assert launch.workspace_per_matrix > 0
    with mock.patch.object(type(launch), "portable_workspace_per_matrix", 0):
        program = exported(kernel_backend, lambda a: form(a), "2, 150, 150")
    operands = form.random(2, shape, "float32")
    results = kernel_backend.run(program, *operands, framework="jax")
    assert_no(form.complaints(operands, results))


def test_a_workspace_that_is_too_small_is_refused(kernel_backend: Backend) -> None:
    form, shape = FORMS["cholesky"], (230, 230)
    launch = form.plan([Spec(shape, "float32")], kernel_backend.device)[1]
    with mock.patch.object(type(launch), "portable_workspace_per_matrix", 16):
        program = exported(kernel_backend, lambda a: form(a), "2, 230, 230")
    with pytest.raises(Exception, match=r"needs a workspace of \d+ bytes.* got 32"):
        kernel_backend.run(program, *form.random(2, shape, "float32"), framework="jax")


@pytest.mark.parametrize("function", [nn.softmax, nn.argmax])
def test_a_long_row_needs_its_workspace(kernel_backend: Backend, function: Any) -> None:
    launch = backends.load(kernel_backend.device).Launch
    with mock.patch.object(launch, "portable_workspace_per_matrix", 0):
        program = exported(kernel_backend, lambda x: [function(x)], "1, 300000")
    with pytest.raises(Exception, match="needs a workspace"):
        kernel_backend.run(program, gaussian((1, 300000), "float32"), framework="jax")


def test_a_shared_factor_takes_any_right_hand_sides(forward_backend: Backend) -> None:
    def solve(factor: jax.Array, b: jax.Array) -> list[jax.Array]:
        return [jaxlinalg.cho_solve(factor, b)]

    program = exported(forward_backend, solve, "3, 3", "b, 3, k")
    factor = np.linalg.cholesky(definite(gaussian((3, 9), "float32")))
    assert_alike(forward_backend, program, solve, factor, gaussian((4, 3, 2), "float32"))


@pytest.mark.parametrize(("n", "shared"), [(3, False), (3, True), (40, True), (130, False)])
def test_a_general_solve_takes_any_right_hand_sides(
    forward_backend: Backend, n: int, shared: bool
) -> None:
    """On a GPU, its workspace grows with them."""

    def solve(a: jax.Array, b: jax.Array) -> list[jax.Array]:
        return list(jaxlinalg.solve_ex(a, b))

    program = exported(forward_backend, solve, f"{'' if shared else 'b, '}{n}, {n}", f"b, {n}, k")
    a, b = gaussian((1, n, n), "float32"), gaussian((1, n, 150 if shared else 301), "float32")
    operands = (a[0], np.concatenate([b, -b])) if shared else (a, b)
    assert_alike(forward_backend, program, solve, *operands)


def test_least_squares_take_any_right_hand_sides(forward_backend: Backend) -> None:
    def solve(a: jax.Array, b: jax.Array) -> list[jax.Array]:
        return list(jaxlinalg.lstsq(a, b))

    program = exported(forward_backend, solve, "8, 8", "8, k")
    operands = gaussian((8, 8), "float32"), gaussian((8, 1500), "float32")
    assert_alike(forward_backend, program, solve, *operands)


def test_the_determinants_gradient(real_backend: Backend) -> None:
    gradient = jax.grad(lambda a: jaxlinalg.det(a).sum())
    program = exported(real_backend, lambda a: [gradient(a)], "b, 4, 4")
    a = gaussian((3, 4, 4), "float32")
    (got,) = real_backend.run(program, a, framework="jax")
    np.testing.assert_allclose(got, np.linalg.inv(a).mT * np.linalg.det(a)[:, None, None], 1e-4)


def test_a_gradient_under_vmap(real_backend: Backend) -> None:
    gradient = jax.vmap(jax.grad(lambda a: jaxlinalg.cholesky(a).sum()))
    program = exported(real_backend, lambda a: [gradient(a)], "b, 3, 3")
    a = definite(gaussian((4, 3, 9), "float32"))
    (got,) = real_backend.run(program, a, framework="jax")
    np.testing.assert_allclose(got, jax.jit(gradient)(a), atol=1e-5)


def test_an_operand_that_part_of_the_batch_shares(kernel_backend: Backend) -> None:
    def softmax(x: jax.Array) -> list[jax.Array]:
        return [nn.softmax(x, length=x[:, 0, 0].astype("int32") + 3)]

    program = exported(kernel_backend, softmax, "b, t, 6")
    assert_alike(kernel_backend, program, softmax, gaussian((4, 3, 6), "float32"))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (jaxlinalg.eigh, ["2, n, n"]),
        (jaxlinalg.qr, ["m, 3"]),
        (jaxlinalg.householder_product, ["3, 3", "k"]),
        (jaxlinalg.cho_solve, ["n, n", "n, 1"]),
        (nn.gelu, ["2, n"]),
    ],
)
def test_a_symbolic_side_is_refused(
    kernel_backend: Backend, function: Callable[..., Any], shapes: list[str]
) -> None:
    with pytest.raises(ValueError, match=rf"{function.__name__}: needs fixed sizes.*symbolic"):
        exported(kernel_backend, function, *shapes)
