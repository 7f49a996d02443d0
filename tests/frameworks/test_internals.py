"""The frameworks' private interfaces: each is named in one place, and does what is said there."""

import re
from pathlib import Path

import jax
import pytest
import torch
from jax.extend.core import Primitive
from jax.interpreters import mlir
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import BaseTorchFunctionMode

import jaxlinalg
from jaxlinalg._core.dispatch import untraced
from jaxlinalg._jax import internals as of_jax
from jaxlinalg._torch import internals

PRIVATE = re.compile(r"\b(torch|jax|mlir|forward_ad)(\.\w+)*\._[a-zA-Z]|from (torch|jax)\b.* _\w")


def test_no_other_module_names_one():
    found = [
        f"{path.name}: {line.strip()}"
        for path in Path(jaxlinalg.__file__).parent.rglob("*.py")
        for line in path.read_text().splitlines()
        if path.name != "internals.py" and PRIVATE.search(line)
    ]
    assert not found


def inside(transform, question):
    """What `question(x)` answers for the argument of a function under `transform`."""
    answers = []

    def function(x):
        answers.append(bool(question(x)))
        return x + 1

    transform(function, torch.ones(2))
    return answers[0]


def within(context):
    def transform(function, x):
        with context():
            function(x)

    return transform


def vmap(function, x):
    torch.vmap(function)(x)


def vectorized(function, x):
    y = x.requires_grad_() * 2
    y.register_hook(function)
    torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)


def functional(function, x):
    function(torch._to_functional_tensor(x)[None].reshape(2).detach())


QUESTIONS = {
    "are_transforms_active": vmap,
    "count_dispatch_modes": lambda function, x: make_fx(function)(x),
    "are_function_modes_active": within(BaseTorchFunctionMode),
    "is_traced_above_autograd": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "only_sets_the_device": within(lambda: torch.device("cpu")),
    "is_in_dual_level": within(forward_ad.dual_level),
    "is_profiling": within(torch.profiler.profile),
}
OF_A_TENSOR = {
    "is_transformed": vmap,
    "is_functional": functional,
    "is_zero": lambda function, x: function(torch._efficientzerotensor(2)),
    "is_vectorized": vectorized,
}


@pytest.mark.parametrize("name", [*QUESTIONS, *OF_A_TENSOR])
def test_a_question_is_true_just_where_it_should_be(name):
    function = getattr(internals, name)
    question = function if name in OF_A_TENSOR else lambda _: function()
    assert not question(torch.ones(2))
    assert inside((QUESTIONS | OF_A_TENSOR)[name], question)


@pytest.mark.parametrize("hide", [internals.hidden_from_make_fx, internals.hidden_from_tracers])
def test_what_is_hidden_is_not_traced(hide):
    def function(x):
        with hide():
            x.sin()
        return x.cos()

    code = make_fx(function)(torch.ones(2)).code
    assert "cos" in code
    assert "sin" not in code


def test_a_vectorized_dimension_can_be_taken_out_and_put_back():
    x = torch.arange(6.0).reshape(3, 2)
    mapped = internals.vectorize(x, 1)
    assert mapped.shape == (2,)
    assert torch.equal(internals.unvectorize(mapped, 1), x)
    assert internals.unvectorize(x, 1).shape == (1, 3, 2)


def test_fake_tensors_have_storages_and_example_sizes():
    with FakeTensorMode():
        x, y = torch.ones(4), torch.ones(4)
        assert internals.storage_identity(x[1:]) == internals.storage_identity(x)
        assert internals.storage_identity(y) != internals.storage_identity(x)
    symbolic = lambda function, x: make_fx(function, tracing_mode="symbolic")(x)  # noqa: E731
    assert inside(symbolic, lambda x: type(internals.example_size(x.shape[0])) is int)


def test_any_requires_grad():
    plain = [torch.ones(2), torch.ones(3)]
    assert not internals.any_requires_grad(plain)
    assert internals.any_requires_grad([*plain, torch.ones(1, requires_grad=True)])


def test_autograd_switches():
    x = torch.ones(2, requires_grad=True)
    with internals.below_autograd():
        assert not (2 * x).requires_grad
    with internals.set_forward_mode_enabled(False):
        assert not internals.is_forward_mode_enabled()
    assert internals.is_forward_mode_enabled()
    internals.increment_versions([x])
    assert x._version == 1


def test_a_single_level_function_records_its_derivative():
    class Triple(internals.SingleLevelFunction):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: 3 * g)

    with internals.allow_single_level_function():
        assert torch.func.grad(Triple.apply)(torch.tensor(1.0)) == 3


def test_a_failure_raises_pytorchs_own_error():
    internals.raise_on_failure(torch.zeros(2, dtype=torch.int32), "linalg.cholesky")
    with pytest.raises(torch.linalg.LinAlgError, match="order 2"):
        internals.raise_on_failure(torch.tensor([0, 2], dtype=torch.int32), "linalg.cholesky")


def test_the_quicker_twins(device):
    x = internals.allocator(device)((2, 3), (1, 2), torch.int32)
    assert (x.shape, x.stride(), x.dtype, x.device.type) == ((2, 3), (1, 2), torch.int32, device)
    assert device == "cpu" or internals.current_gpu() == torch.cuda.current_device()
    with torch.profiler.profile() as profile, internals.profiled("named", [x]):
        pass
    assert "named" in {event.name for event in profile.events()}


def test_a_scoped_library_restores_a_kernel():
    with internals.scoped_library("aten", "IMPL") as library:
        library.impl("sinc", torch.zeros_like, "CPU")
        assert torch.sinc(torch.zeros(())) == 0
    assert torch.sinc(torch.zeros(())) == 1


def test_a_hidden_function_is_not_compiled():
    def callee():
        return torch.ones(1) + torch.compiler.is_compiling()

    def hidden():
        return callee()

    # As a kernel is, it is called from a frame that the compiler has given up on.
    caller = torch.compiler.disable(lambda: hidden(), recursive=False)
    program = torch.compile(lambda: caller(), backend="eager")
    assert program() == 2
    torch.compiler.reset()
    internals.hide_from_compiler(hidden)
    assert program() == 1


def test_a_lowering_is_replaced_and_restored_and_knows_of_export():
    primitive, answers = Primitive("probe"), []
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, lambda context, x: [x])

    def replace(original):
        return lambda context, x: (
            answers.append(of_jax.is_for_export(context)) or original(context, x)
        )

    with of_jax.replaced_lowering(primitive, "cpu", replace):
        jax.jit(lambda x: primitive.bind(x)).lower(1.0)
        jax.export.export(jax.jit(lambda x: primitive.bind(x)), platforms=["cpu"])(1.0)
    jax.jit(lambda x: primitive.bind(x)).lower(1.0)
    assert answers == [False, True]
    assert of_jax.geqrf_p.name == "geqrf"


def test_untraced_marks_a_function_as_pytorch_does():
    ours, theirs = untraced(lambda: 0), torch.compiler.assume_constant_result(lambda: 0)
    assert vars(ours) == vars(theirs)


@pytest.mark.parametrize("devices", [1, 2])
def test_jax_says_whether_it_may_partition(devices):
    primitive, answers = Primitive("probe"), []
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(
        primitive, lambda context, x: answers.append(of_jax.may_be_partitioned(context)) or [x]
    )
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:devices], "x")
    x = jax.device_put(jax.numpy.ones(2), jax.NamedSharding(mesh, jax.P("x")))
    text = jax.jit(primitive.bind).lower(x).as_text()
    assert answers == [devices > 1]
    assert devices == 1 or ("sdy." in text) == of_jax.uses_shardy()
