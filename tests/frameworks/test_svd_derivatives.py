"""The SVD family's derivatives at known values, ties, zeros, phases and extreme scales."""

import numpy as np
import pytest
import torch

import jaxlinalg
from tests.support.differentiators import derivative
from tests.support.smooth import gaussian

# Where JAX would add only its time to compile.
in_torch = pytest.mark.parametrize("framework", ["torch"], indirect=True)


def along(framework, function, a, order, seed=1):
    """The derivative of a real `function` along a random line, and its finite difference."""
    da = gaussian(a.shape, a.dtype, seed)
    placed = [framework.place(x) for x in (a, da)]
    got = derivative(framework, lambda t: function(placed[0] + t * placed[1]), order)
    low, middle, high = (function(a + t * da) for t in (-1e-5, 0, 1e-5))
    return got, (high - low) / 2e-5 if len(order) == 1 else (high - 2 * middle + low) / 1e-10


def test_the_nuclear_norm_at_equal_singular_values(framework):
    gradient = framework.gradient(lambda a: jaxlinalg.svdvals(a).sum(), np.diag([1.0, 1, 2, 3]))
    np.testing.assert_allclose(gradient, np.eye(4), atol=1e-15)


@pytest.mark.parametrize("proper", [False, True])
def test_the_polar_factor_of_the_identity(framework, proper):
    gradient = framework.gradient(lambda a: jaxlinalg.polar(a, proper=proper).U[0, 1], np.eye(2))
    np.testing.assert_allclose(gradient, [[0, 0.5], [-0.5, 0]], atol=1e-15)


def test_a_tie_between_two_nearest_rotations(framework):
    a = np.array([np.diag([3.0, 1, -1]), np.diag([3.0, 2, -1])] * 2)

    def loss(a):
        u, p = jaxlinalg.polar(a, proper=True)
        return u[:2, 1, 2].sum() + p[2:, 1, 2].sum()

    assert np.isnan(framework.gradient(loss, a)).any((1, 2)).tolist() == [True, False] * 2


def test_an_inverse_root_at_nearly_equal_singular_values(framework):
    weights = gaussian((64, 64), "float64", seed=2)

    def loss(x):
        place = np.asarray if isinstance(x, np.ndarray) else framework.place
        u, s, vh = jaxlinalg.svd(x.T @ x + place(0.01 * np.eye(64)))
        return ((u * s**-0.5) @ vh * place(weights)).sum()

    np.testing.assert_allclose(
        *along(framework, loss, gaussian((32, 64), "float64"), "r"), rtol=1e-5
    )


@pytest.mark.parametrize("order", "fr")
def test_tied_vectors_have_none_and_an_isolated_one_has(framework, order):
    a = np.diag([4.0, 1, 1])
    assert np.isnan(along(framework, lambda a: jaxlinalg.svd(a).Vh[1, 2], a, order)[0])
    got, expected = along(framework, lambda a: (jaxlinalg.svd(a).U[:, 0].sum()) ** 2, a, order)
    np.testing.assert_allclose(got, expected, rtol=1e-7)


@in_torch
@pytest.mark.parametrize("n", [3, 40])
def test_a_product_of_the_factors_of_a_matrix_of_low_rank(framework, n):
    a = np.array([np.ones((n + 1, n)), np.eye(n + 1, n) * np.arange(n), np.zeros((n + 1, n))])
    weights = gaussian(a.shape, "float64")

    def loss(a):
        u, s, vh = jaxlinalg.svd(a, full_matrices=False)
        return ((u * s[:, None]) @ vh * framework.place(weights)).sum()

    for got, expected in zip(framework.gradient(loss, a), weights, strict=True):
        assert np.isnan(got).any() or np.allclose(got, expected, atol=1e-6)


@in_torch
@pytest.mark.parametrize("order", "fr")
def test_a_zero_singular_value_of_a_tall_matrix_frees_only_its_left_vector(framework, order):
    a = np.eye(4, 3) * [3, 2, 0]
    assert np.isnan(along(framework, lambda a: jaxlinalg.svd(a).U[2, 2] ** 2, a, order)[0])
    got, expected = along(framework, lambda a: jaxlinalg.svd(a).Vh[2].sum() ** 2, a, order)
    np.testing.assert_allclose(got, expected, rtol=1e-7)


@pytest.mark.parametrize("order", ["f", "r", "rf"])
def test_the_extra_vectors_of_full_matrices_have_none(framework, order):
    a = gaussian((2, 5), "float64")
    assert np.isnan(along(framework, lambda a: jaxlinalg.svd(a).Vh[3, 0] ** 2, a, order)[0])
    got, expected = along(framework, lambda a: jaxlinalg.svd(a).Vh[1, 0] ** 2, a, order)
    np.testing.assert_allclose(got, expected, rtol=1e-4)


@in_torch
def test_an_extra_vector_whose_cotangent_is_zero_by_chance(framework):
    a = gaussian((4, 2), "float64")
    entry = float(jaxlinalg.svd(a).U[0, 3])
    assert np.isnan(along(framework, lambda a: (jaxlinalg.svd(a).U[0, 3] - entry) ** 2, a, "rr")[0])


@pytest.mark.parametrize("shape", [(3, 3), (2, 4)])
def test_a_loss_that_depends_on_a_phase(framework, shape):
    a = gaussian(shape, "complex128")

    def loss(a):
        u, _, vh = jaxlinalg.svd(a)
        return u[1, 0].imag + vh[1, 1].real

    np.testing.assert_allclose(*along(framework, loss, a, "f"), rtol=1e-7)
    assert np.isnan(along(framework, loss, a, "r")[0])


def test_a_jvp_by_double_backward():
    a, da = (torch.tensor(gaussian((3, 2), "complex128", seed)) for seed in (0, 1))
    factors = lambda x: tuple(jaxlinalg.svd(x))  # noqa: E731
    got, expected = (
        torch.autograd.functional.jvp(factors, a, da),
        torch.func.jvp(factors, (a,), (da,)),
    )
    assert got[1][0].isnan().tolist() == [[False, False, True]] * 3
    torch.testing.assert_close(got, expected, equal_nan=True)


def vectors(a):
    u, _, vh = jaxlinalg.svd(a, full_matrices=False)
    return u @ vh + u * u.conj()


# A function, and the power of the input's scale that it has.
HOMOGENEOUS = {
    "svd": (vectors, 0),
    "svdvals": (jaxlinalg.svdvals, 1),
    "polar_u": (lambda a: jaxlinalg.polar(a).U, 0),
    "polar_p": (lambda a: jaxlinalg.polar(a).P, 1),
    "pinv": (lambda a: jaxlinalg.pinv(a, rtol=0.5), -1),
    "lstsq": (lambda a: jaxlinalg.lstsq(a, a.real).solution, 0),
}


@pytest.mark.parametrize(
    ("name", "order"), [*((name, "r") for name in HOMOGENEOUS), ("svd", "ff"), ("lstsq", "ff")]
)
def test_no_singular_value_is_squared(framework, name, order):
    (function, degree), scales = HOMOGENEOUS[name], 2.0 ** np.float32([0, -100, 100])
    a, da = (scales[:, None, None] * gaussian((4, 3), "complex64", seed) for seed in (0, 1))

    def losses(t):
        result = function(framework.place(a) + t[:, None, None] * framework.place(da))
        return result.real.reshape(3, -1).sum(-1) * framework.place(scales**-degree)

    forward = lambda f: lambda t: framework.transforms.jvp(f, (t,), (1 + t,))[1]  # noqa: E731
    reverse = framework.transforms.grad(lambda t: losses(t).sum())
    found = reverse if order == "r" else forward(forward(losses))
    (got,) = framework.run(lambda t: [found(t)], np.zeros(3, "float32"))
    np.testing.assert_allclose(got, got[0], rtol=1e-3, equal_nan=False)


@in_torch
@pytest.mark.parametrize("function", [jaxlinalg.pinv, lambda a: jaxlinalg.polar(a).U])
def test_a_third_derivative_is_nan(framework, function):
    a = framework.place(gaussian((2, 2), "float64"))
    assert np.isnan(derivative(framework, lambda t: function(a + t).sum(), "rff"))


@pytest.mark.parametrize("order", "fr")
@pytest.mark.parametrize("shape", [(6, 6), (20, 6), (6, 20)])
def test_least_squares_does_not_square_the_condition_number(framework, shape, order):
    """The fitted values of a consistent system are tame, however wild its solution's changes."""
    u, v = (np.linalg.qr(gaussian((n, 6), "float64", n + i)).Q for i, n in enumerate(shape))
    a = (u * np.logspace(0, -4, 6)) @ v.T
    x, da = v @ gaussian((6, 2), "float64", 3), gaussian(shape, "float64", 4)
    weights = gaussian((shape[0], 2), "float64", 5)
    expected = -(u @ u.T @ da @ x * weights).sum()
    bound = 1e4 * np.finfo("float32").eps * np.linalg.norm(da @ x) * np.linalg.norm(weights)
    a, b, da, weights = (framework.place(y.astype("float32")) for y in (a, a @ x, da, weights))

    def loss(t):
        solution = jaxlinalg.lstsq(a + t * da, b).solution
        return (a[..., None] * solution * weights[:, None]).sum()  # On a GPU, JAX's `@` is in TF32.

    got = derivative(framework, loss, order, at=np.float32(0))
    assert abs(got - expected) <= bound


def test_a_masked_vector_and_a_masked_matrix_of_least_squares(framework):
    a, b = gaussian((3, 2), "float64"), gaussian((2, 3, 2), "float64", seed=1)
    b[1, 0, 1] = np.inf
    both = np.stack([a, np.full_like(a, 1.7e308)])

    def gradients(a, b, used):
        loss = lambda a, b: jaxlinalg.lstsq(a, b).solution[used].sum()  # noqa: E731
        return framework.run(framework.transforms.grad(loss, (0, 1)), a, b)

    expected = gradients(a, b[0], ...)
    for ga, gb in (gradients(a, b, 0), gradients(both, b, 0)):
        np.testing.assert_allclose(ga.reshape(-1, 3, 2).sum(0), expected[0], equal_nan=False)
        np.testing.assert_allclose(gb, [expected[1], 0 * expected[1]], equal_nan=False)
    ga, gb = gradients(a, b, 1)
    assert np.isnan(ga).all()
    assert np.isnan(gb).all(1).tolist() == [[False, False], [False, True]]
