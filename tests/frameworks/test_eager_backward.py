"""An eager backward pass in PyTorch takes short cuts, which must not change its results."""

import pytest
import torch

import jaxlinalg
from jaxlinalg._core.registry import PUBLIC
from jaxlinalg._torch.idle import KernelNamespace
from jaxlinalg._torch.namespace import NAMESPACE
from tests.support.smooth import gaussian, gradient_operands

FUNCTIONS = {
    "cholesky": lambda a: [jaxlinalg.cholesky(a)],
    "eigh": lambda a: [x.where(x.isfinite(), 0).abs() for x in jaxlinalg.eigh(a)],  # no phases
    "qr": jaxlinalg.qr,
    "q": lambda a: jaxlinalg.qr(a)[:1],
    "r": lambda a: jaxlinalg.qr(a)[1:],
    "wide_qr": lambda a: jaxlinalg.qr(a[..., :2, :]),
    "complete_qr": lambda a: jaxlinalg.qr(a[..., :2], mode="complete"),
    "product": lambda a: [jaxlinalg.householder_product(a, a[..., 0])],
    "matrix_function": lambda a: [jaxlinalg.matrix_function(a, torch.log)],
    "inv": lambda a: [jaxlinalg.inv(a)],
    "pinv": lambda a: [jaxlinalg.pinv(a)],
    "slogdet": lambda a: [jaxlinalg.slogdet(a).logabsdet],
    "svdvals": lambda a: [jaxlinalg.svdvals(a)],
}


@pytest.mark.parametrize("batch", [(), (3,), (2, 3)], ids=str)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_agrees_with_a_differentiable_one(real_backend, name, dtype, batch):
    device = real_backend.device
    a = gradient_operands(torch.Size(batch).numel(), 4, dtype, device)[0].reshape(*batch, 4, 4)
    if batch:
        a[..., 1, :, :] = torch.nan
    results = FUNCTIONS[name](a.requires_grad_())
    cotangents = [torch.tensor(gaussian(x.shape, str(x.dtype)[6:]), device=device) for x in results]
    for g in cotangents if batch else []:
        g.select(len(batch) - 1, 1).zero_()
    copies = [g.clone() for g in cotangents]
    (expected,) = torch.autograd.grad(results, a, cotangents, create_graph=True)
    (got,) = torch.autograd.grad(results, a, cotangents)
    torch.testing.assert_close(got, expected)
    assert all(map(torch.equal, cotangents, copies))


@pytest.mark.parametrize("entry", [1, 1j, 1e-320, torch.nan], ids=str)
@pytest.mark.parametrize("used", [0, 1])
def test_any_entry_of_any_cotangent_reaches_a_failure(device, used, entry):
    a = torch.full((2, 3, 3), torch.nan, dtype=torch.complex128, device=device, requires_grad=True)
    cotangents = [torch.zeros_like(a), torch.zeros_like(a)]
    cotangents[used][1, 0, 2] = entry
    (gradient,) = torch.autograd.grad(jaxlinalg.qr(a), a, cotangents)
    assert not gradient[0].any()
    assert gradient[1].isnan().all()


@pytest.mark.parametrize("shape", [(), (3,), (5, 103), (40, 40)], ids=str)
def test_the_kernel_zeroes_the_items_that_the_formula_does(kernel_backend, kernels, dtype, shape):
    """One entry makes an item busy, wherever it lies. A negative zero does not."""
    kind, device = getattr(torch, dtype), kernel_backend.device
    x = torch.full((2, 4, 23, 23), torch.nan, dtype=kind, device=device)
    x[..., 1:, :] = torch.tensor(gaussian((2, 4, 22, 23), dtype))
    first = -torch.zeros(8, torch.Size(shape).numel(), dtype=kind, device=device)
    second = torch.zeros(8, 2, dtype=kind.to_real(), device=device)
    tiny = torch.finfo(kind).tiny * torch.finfo(kind).eps
    first[1, 0], first[2, -1], first[4, -1] = -tiny, 1j if kind.is_complex else 1, torch.nan
    second[6, 1] = 2**31 * tiny  # In double precision, the sign of a word that has none.
    changes = [first.reshape(2, 4, *shape), second.reshape(2, 4, 2)]
    got = KernelNamespace(torch).zero_idle(x, changes, 2)
    assert "zero_idle" in kernels
    busy = torch.tensor([[0, 1, 1, 0], [1, 0, 1, 0]], dtype=torch.bool, device=device)
    expected = x.where(busy[..., None, None], 0)
    for each in got, NAMESPACE.zero_idle(x, changes, 2):
        torch.testing.assert_close(each, expected, rtol=0, atol=0, equal_nan=True)


def test_the_kernel_serves_while_products_are_rounded(kernel_backend, kernels):
    a = gradient_operands(2, 4, "float32", kernel_backend.device)[0].requires_grad_()
    with torch.autocast(kernel_backend.device), torch.autograd.set_multithreading_enabled(False):
        jaxlinalg.qr(a)[0].sum().backward()
    assert "zero_idle" in kernels


@pytest.mark.parametrize(("name", "most"), [("cholesky", 0), ("eigh", 7), ("qr", 7)])
def test_it_dispatches_few_operators(emulator, name, most):
    """On a GPU their host time exceeds the kernels'."""
    a = gradient_operands(2, 4, "float32")[0].requires_grad_()
    results = getattr(jaxlinalg, name)(a)
    results = results if isinstance(results, tuple) else (results,)
    cotangents = [torch.ones_like(x) for x in results]
    with torch.profiler.profile() as profile:
        torch.autograd.grad(results, a, cotangents)
    operators = [e for e in profile.events() if e.name.startswith("aten::")]
    outermost = [e.name for e in operators if not (e.cpu_parent and e.cpu_parent in operators)]
    assert len(outermost) <= most, outermost


def test_a_pullback_takes_the_first_of_its_operations_options():
    for _, operation in PUBLIC.values():
        if fused := operation.pullback:
            assert fused.options == operation.options[: len(fused.options)]
