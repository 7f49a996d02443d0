"""The kernel that takes a small Cholesky's gradient in eager PyTorch, beside the plain formula."""

import numpy as np
import pytest
import torch

from tests.smooth import cholesky_gradient, gradient_operands


@pytest.mark.parametrize("upper", [False, True])
def test_it_agrees_with_the_formula(kernel_backend, kernels, dtype, upper):
    for batch, n in [(1, 1), (17, 4), (9, 5), (2, 8), (5, 9), (2, 16), (3, 17), (3, 32)]:
        a, cotangent = gradient_operands(batch, n, dtype, kernel_backend.device)
        fused = cholesky_gradient(a, cotangent, upper)
        plain = cholesky_gradient(a, cotangent, upper, create_graph=True)
        assert plain.requires_grad
        assert (fused - plain).norm() <= 10 * np.finfo(dtype).eps * plain.norm(), n
        assert torch.equal(fused, fused.mH)
    assert "cholesky_pullback" in kernels


def test_what_it_cannot_take_goes_to_the_formula(kernel_backend, kernels):
    cholesky_gradient(*gradient_operands(1, 33, "float64", kernel_backend.device))
    a, cotangent = gradient_operands(2, 3, "float64", kernel_backend.device)
    both = cholesky_gradient(a, torch.stack([cotangent, 2 * cotangent]), is_grads_batched=True)
    assert "cholesky_pullback" not in kernels
    torch.testing.assert_close(both[1], 2 * cholesky_gradient(a, cotangent.mT.contiguous().mT))


def test_a_failure_stays_in_its_matrix(kernel_backend, dtype):
    a, cotangent = gradient_operands(3, 6, dtype, kernel_backend.device)
    clean = cholesky_gradient(a, cotangent)
    a[1] = -a[1]
    spoilt = cholesky_gradient(a, cotangent)
    assert spoilt[1].isnan().all()
    assert torch.equal(spoilt[::2], clean[::2])
