"""General systems from each framework: pivots' dtypes, shared matrices, and what is factored."""

import functools
import math
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import jaxlinalg
from jaxlinalg._core import backends
from jaxlinalg._core.namespace import Namespace
from jaxlinalg._torch import adapter, eager
from tests.support.checks import assert_close, to_numpy
from tests.support.smooth import gaussian

FACTORING = ("lu_factor", "solve", "inv", "det", "slogdet")


def system(a_batch=(), b_batch=(), dtype="float64"):
    a = gaussian((*a_batch, 4, 4), dtype) + 4 * np.eye(4, dtype=dtype)[::-1]
    return a, gaussian((*b_batch, 4, 2), dtype, seed=1)


@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((), (2, 3)), ((2, 3), ()), ((2, 1), (3,)), ((1,), (0,))]
)
def test_batches_broadcast(place, a_batch, b_batch):
    a, b = system(a_batch, b_batch, "float32")
    expected = np.linalg.solve(a, b)
    x, info = to_numpy(jaxlinalg.solve_ex(place(a), place(b)))
    (y,) = to_numpy([jaxlinalg.lu_solve(*jaxlinalg.lu_factor(place(a)), place(b))])
    assert x.shape == y.shape == expected.shape
    assert_close([x, y], [expected] * 2, "broadcast")
    np.testing.assert_array_equal(info, np.zeros(x.shape[:-2], "int32"), strict=True)


def test_a_vector_and_mixed_dtypes(place):
    a, b = np.int32([[[0, 2], [1, 1]], [[1, 2], [2, 4]]]), np.complex64([2j, 1])
    x, info = to_numpy(jaxlinalg.solve_ex(place(a), place(b)))
    np.testing.assert_array_equal(x[0], [1 - 1j, 1j])
    assert np.isnan(x[1]).all()
    assert info.tolist() == [0, 2]


def test_info_tells_of_a_singular_matrix_with_nothing_to_solve(place):
    a, b = np.float32([np.eye(2), np.ones((2, 2))]), np.zeros((2, 2, 0), "float32")
    assert to_numpy(jaxlinalg.solve_ex(place(a), place(b)))[1].tolist() == [0, 2]


@pytest.mark.parametrize("integer", ["int64", "uint64", "int8", "uint32"])
def test_pivots_of_any_integer_dtype(place, integer):
    a, b = system()
    factor, pivots = jaxlinalg.lu_factor(a)
    with jax.enable_x64(True):
        x = jaxlinalg.lu_solve(place(factor), place(pivots.astype(integer)), place(b))
    assert_close(to_numpy([x]), [np.linalg.solve(a, b)], integer)


@pytest.mark.parametrize(
    ("integer", "excess"), [("int64", 2**32), ("int64", -(2**32)), ("uint64", 2**63)]
)
def test_a_huge_pivot_does_not_wrap_into_a_valid_one(place, integer, excess):
    a, b = system((2,))
    factor, pivots = jaxlinalg.lu_factor(a)
    pivots = pivots.astype(integer)
    pivots[1, 2] += np.array(excess, integer)
    with jax.enable_x64(True):
        (x,) = to_numpy([jaxlinalg.lu_solve(place(factor), place(pivots), place(b))])
    assert np.isfinite(x[0]).all()
    assert np.isnan(x[1]).all()


@pytest.mark.parametrize(
    ("pivots", "error", "message"),
    [
        (
            np.zeros(4, "float32"),
            TypeError,
            r"pivots of an integer dtype.*\(4,\) and dtype float32",
        ),
        (np.zeros(4, "bool"), TypeError, "pivots of an integer dtype"),
        (np.zeros(3, "int32"), ValueError, r"pivots of shape \(\.\.\., 4\).*\(3,\)"),
        (np.zeros((), "int32"), ValueError, "at least 1 dimension in pivots"),
    ],
)
def test_wrong_pivots(place, pivots, error, message):
    a, b = system(dtype="float32")
    with pytest.raises(error, match=f"jaxlinalg.lu_solve: needs {message}"):
        jaxlinalg.lu_solve(place(a), place(pivots), place(b))


def test_pivots_in_a_list():
    with pytest.raises(TypeError, match=r"lu_solve: needs a JAX array.*got list"):
        jaxlinalg.lu_solve(np.eye(2), [0, 1], np.ones(2))


@pytest.mark.parametrize("axes", [(0, None), (None, 1), (1, 0)])
def test_vmap(framework, axes):
    a, b = system(*((2,) if axis is None else (3, 2) for axis in axes))
    a[..., 1, :, 2] = 0
    moved = [
        x if axis is None else np.moveaxis(x, 0, axis) for x, axis in zip((a, b), axes, strict=True)
    ]

    def solved(a, b):
        return *jaxlinalg.solve_ex(a, b), jaxlinalg.lu_solve(*jaxlinalg.lu_factor(a), b)

    x, info, y = framework.run(framework.transforms.vmap(solved, axes), *moved)
    assert_close([x, y], [jaxlinalg.solve(a, b)] * 2, axes)
    assert info.tolist() == [[0, 3]] * 3


@pytest.mark.parametrize("a_batch", [(), (3,)])
def test_jax_transposes_a_solve(a_batch):
    a, b = map(jnp.asarray, system(a_batch, (3,), "complex64"))
    (got,) = jax.linear_transpose(lambda y: jaxlinalg.solve(a, y), b)(b)
    assert_close(to_numpy([got]), [np.linalg.solve(a.mT, b)], a_batch)


@pytest.fixture
def factored(framework, monkeypatch):
    """Counts the matrices that a function of A and B factors."""
    counts, plan = [], backends.plan

    class Counted:
        def __init__(self, operation, signature, device):
            self._launch = plan(operation, signature, device)
            self._count = math.prod(signature.batch) * (operation.kernel in FACTORING)

        def __getattr__(self, name):
            return getattr(self._launch, name)

        def bind(self, *binding):
            def call(arguments):
                counts.append(self._count)
                return self._launch.bind(*binding).call(arguments)

            return SimpleNamespace(call=call)

    def count(function, *arrays):
        if framework.name == "torch":
            function(*map(framework.place, arrays))
            return sum(counts)
        text = jax.jit(function).lower(*map(framework.place, arrays)).compile().as_text()
        call = rf'= \(?\w+\[([\d,]*)\].*_target="jaxlinalg_[a-z]+_({"|".join(FACTORING)})"'
        return sum(
            math.prod(map(int, re.findall(r"\d+", sides)[: None if "det" in kernel else -2]))
            for sides, kernel in re.findall(call, text)
        )

    monkeypatch.setattr(backends, "plan", Counted)
    eager._prepared.clear()
    yield count
    eager._prepared.clear()


def _loss(a, b):
    return (jaxlinalg.solve(a, b) ** 3).sum()


def _backward(a, b):
    return torch.autograd.grad(_loss(a.requires_grad_(), b), a)


# From a framework's transforms, a function of one matrix and of a batch of right-hand sides.
SHARING = {
    "broadcast": lambda t: jaxlinalg.solve,
    "vmap": lambda t: t.vmap(jaxlinalg.solve_ex, (None, 0)),
    "vmap_twice": lambda t: t.vmap(t.vmap(jaxlinalg.solve, (None, 1)), (None, 0)),
    "grad": lambda t: t.grad(_loss, (0, 1)),
    "backward": lambda t: _backward if t is torch.func else t.value_and_grad(_loss),
    "vmap_of_grad": lambda t: t.vmap(t.grad(_loss, (0, 1)), (None, 0)),
    "grad_of_vmap": lambda t: t.grad(lambda a, b: t.vmap(_loss, (None, 0))(a, b).sum()),
    "jacfwd": lambda t: t.jacfwd(jaxlinalg.solve, (0, 1)),
    "jacrev": lambda t: t.jacrev(jaxlinalg.solve, (0, 1)),
    "hessian": lambda t: t.hessian(_loss),
    "inv": lambda t: lambda a, b: t.jacrev(jaxlinalg.inv)(a),
    "det": lambda t: lambda a, b: t.hessian(jaxlinalg.det)(a),
    "slogdet": lambda t: lambda a, b: t.hessian(lambda x: jaxlinalg.slogdet(x).logabsdet)(a),
}


@pytest.mark.parametrize("name", SHARING)
def test_a_shared_matrix_is_factored_once(framework, factored, name):
    assert factored(SHARING[name](framework.transforms), *system((), (5,))) == 1


def test_each_matrix_of_a_batch_is_factored_once(framework, factored):
    assert factored(framework.transforms.grad(_loss), *system((3, 1), (5,))) == 3


@pytest.mark.parametrize(
    "function",
    [jaxlinalg.inv, lambda a: jaxlinalg.solve(a, a), lambda a: jaxlinalg.solve(a[0], a[0, 0])],
)
def test_a_repeated_eager_call_is_neither_checked_nor_planned_again(device, monkeypatch, function):
    a = torch.tensor(system((3,))[0], device=device)
    expected = function(a)
    for module in (adapter, eager):
        monkeypatch.delattr(module, "check")
    monkeypatch.delattr(adapter.broadcast, "conform")
    assert torch.equal(function(a), expected)


@pytest.mark.parametrize("name", ["solve", "lu_solve"])
def test_torch_forms_no_gradient_of_a_constant_matrix(monkeypatch, name):
    """Under `vmap` there would be one for each right-hand side."""
    a, b = map(torch.from_numpy, system(dtype="complex128"))
    matrices = [a] if name == "solve" else jaxlinalg.lu_factor(a)
    monkeypatch.delattr(Namespace, "outer")
    function = functools.partial(getattr(jaxlinalg, name), *matrices)
    assert torch.autograd.gradcheck(function, b.requires_grad_(), check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, b)


def test_a_mixed_derivative_in_b_and_then_in_a(framework):
    def mixed(solve):
        grad = framework.transforms.grad
        in_b = grad(lambda a, b: (solve(a, b) ** 3).sum(), 1)
        return framework.run(lambda a, b: [grad(lambda a: in_b(a, b).sum())(a)], *system())

    assert_close(mixed(jaxlinalg.solve), mixed(framework.xp.linalg.solve), "mixed")


def test_torch_compile_with_a_shared_matrix_and_wide_pivots(device):
    def loss(a, b):
        factor, pivots = jaxlinalg.lu_factor(a)
        return jaxlinalg.lu_solve(factor, pivots.long(), jaxlinalg.solve(a, b)).square().sum()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    tensors = [torch.tensor(x, device=device, requires_grad=True) for x in system((), (2,))]
    torch.testing.assert_close(
        *(torch.autograd.grad(f(*tensors), tensors) for f in (compiled, loss))
    )
