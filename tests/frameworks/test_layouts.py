"""The keys under which eager PyTorch calls are kept, and the calls that are found by them."""

import pytest
import torch
from torch.testing import assert_close

import jaxlinalg
from jaxlinalg._torch.eager import layouts


def test_a_key_tells_apart_all_that_decides_a_call(device):
    x = torch.zeros(2, 3, 3, dtype=torch.complex64, device=device)
    tensors = [x, x.mT, x.conj(), torch._neg_view(x), x[:1], x[0], x[:1].expand(2, 3, 3)]
    tensors += [x.view(torch.float64), x.view(torch.int64), x[:1].as_strided((1, 3, 3), (1, 3, 1))]
    key = layouts(x.is_cuda)
    assert len({key([y]) for y in tensors}) == len(tensors)
    assert key([x, "L", True]) == key((x + 1, "L", True)) != key([x, "U", True])
    assert (key([x]) == key([x.cpu()])) == x.is_cpu


def test_what_has_no_memory_has_no_key():
    x = torch.eye(2)
    for other in (x.to("meta"), x.to_sparse(), torch.nested.nested_tensor([x, x[:1]])):
        assert layouts(False)([x, other]) is None


@pytest.mark.parametrize("module", [jaxlinalg, torch.linalg], ids=lambda x: x.__name__)
def test_calls_that_take_turns_with_layouts(device, module):
    a = torch.tensor([[2, 1j, 0], [0, 3, 1], [1, 0, 4j]], dtype=torch.complex128, device=device)
    views = [a, a.conj(), a.mT, torch._neg_view(a), a.mH]
    expected = [torch.linalg.inv(x) for x in views]
    with jaxlinalg.patch():
        assert_close([module.inv(x) for x in views * 2], expected * 2)
