"""Tensors that take part in autograd or in torch.func's transformations."""

import pytest
import torch
from torch.autograd import forward_ad

import jaxlinalg
from tests.checks import assert_no, assert_same_bits, to_numpy
from tests.forms import FORMS, PLAIN_FORMS

each_op = pytest.mark.parametrize("form", PLAIN_FORMS, ids=str)


def dual(f, a):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(a, a))).tangent


def dual_without_grad(f, a):
    with torch.no_grad():  # This turns off reverse mode only.
        return dual(f, a)


DERIVATIVES = {
    "backward": lambda f, a: (f(a.requires_grad_()) + a.sum()).backward(),
    "dual": dual,
    "dual_without_grad": dual_without_grad,
    "grad": lambda f, a: torch.func.grad(f)(a),
    "jvp": lambda f, a: torch.func.jvp(f, (a,), (a,)),
    "jacfwd": lambda f, a: torch.func.jacfwd(f)(a),
    "jacrev": lambda f, a: torch.func.jacrev(f)(a),
    "vmap_of_grad": lambda f, a: torch.func.vmap(torch.func.grad(f))(a[None]),
}


@each_op
@pytest.mark.parametrize("mode", DERIVATIVES)
def test_differentiation_raises_and_never_gives_zeros(form, mode):
    a, *others = map(torch.from_numpy, form.random(1, (3, 3), "float32"))
    with pytest.raises(NotImplementedError, match=form.op):
        DERIVATIVES[mode](lambda x: form(x, *others)[0].sum(), a)


@pytest.mark.parametrize("mode", DERIVATIVES)
def test_differentiation_with_respect_to_tau_raises(mode):
    form = FORMS["householder_product"]
    h, tau = map(torch.from_numpy, form.random(1, (3, 3), "float32"))
    with pytest.raises(NotImplementedError, match=form.op):
        DERIVATIVES[mode](lambda x: form(h, x)[0].sum(), tau)


@each_op
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_parameter_may_be_factored_while_autograd_is_off(device, form, context):
    operands = form.random(2, (4, 4), "float32")
    parameters = [torch.nn.Parameter(torch.from_numpy(x).to(device)) for x in operands]
    with context():
        outputs = form(*parameters)
    assert not any(x.requires_grad for x in outputs)
    assert_no(form.complaints(operands, to_numpy(outputs)))


@each_op
def test_results_do_not_follow_the_default_device(form):
    operands = form.random(2, (4, 4), "float32")
    tensors = [torch.from_numpy(x) for x in operands]
    with torch.device("meta"):
        outputs = form(*tensors)
    assert_no(form.complaints(operands, to_numpy(outputs)))


@each_op
def test_nested_vmap(device, form):
    operands = form.random(6, (4, 4), "float32")
    tensors = [torch.from_numpy(x).to(device) for x in operands]
    nested = [x.unflatten(0, (2, 3)).movedim(0, -1) for x in tensors]
    outputs = torch.vmap(torch.vmap(form), in_dims=-1)(*nested)
    assert_same_bits(to_numpy(x.flatten(0, 1) for x in outputs), to_numpy(form(*tensors)))


@pytest.mark.parametrize("op", ["cholesky", "qr", "eigh"])
def test_compiles_without_a_graph_break(op):
    (a,) = map(torch.from_numpy, FORMS[op].random(2, (4, 4), "float32"))
    factor = getattr(jaxlinalg, op)
    expected = to_numpy(factor(2 * a))
    compiled = torch.compile(lambda x: factor(2 * x), fullgraph=True, backend="aot_eager")
    assert_same_bits(to_numpy(compiled(a)), expected)
