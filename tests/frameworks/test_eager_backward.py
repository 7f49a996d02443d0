"""An eager backward pass in PyTorch takes short cuts, which must not change its results."""

import pytest
import torch

import jaxlinalg
from jaxlinalg._core.registry import PUBLIC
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


@pytest.mark.parametrize(("name", "most"), [("cholesky", 0), ("eigh", 12), ("qr", 12)])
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
