"""What only a real GPU can show: streams, graphs, and inputs of many gigabytes."""

import math
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
import torch

from jaxlinalg._core.description import Spec
from tests.support.backends import place, upload
from tests.support.checks import assert_no, assert_same_bits, to_numpy
from tests.support.forms import PLAIN_FORMS

pytestmark = pytest.mark.gpu
each_op = pytest.mark.parametrize("form", PLAIN_FORMS, ids=str)


def tiled(operands, batch):
    """A batch of at least this size that repeats the operands, made on the device."""
    return [x.repeat(-(-batch // len(x)), *[1] * (x.ndim - 1)) for x in upload(operands)]


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_results_stay_on_the_gpu(framework):
    for form in PLAIN_FORMS:
        operands = [place(framework, "cuda", x) for x in form.random(2, (3, 3), "float32")]
        assert {x.device for x in form(*operands)} == {operands[0].device}, form


@each_op
def test_a_captured_graph_replays_on_new_data(gpu, form):
    shapes = gpu.routes(form, "float32").largest_each()
    inputs = [upload(form.random(2, shape, "float32")) for shape in shapes]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # JAX has threads of its own.
        outputs = [form(*tensors) for tensors in inputs]
    for seed in (1, 2):
        fresh = [form.random(2, shape, "float32", seed) for shape in shapes]
        for tensors, operands in zip(inputs, fresh, strict=True):
            for tensor, operand in zip(tensors, operands, strict=True):
                tensor.copy_(torch.from_numpy(operand))
        graph.replay()
        for operands, results in zip(fresh, outputs, strict=True):
            assert_same_bits(to_numpy(results), gpu.run(form, *operands), operands[0].shape)


def test_a_jax_command_buffer_replays_on_new_data(gpu):
    cases = [(form, (n, n)) for form in PLAIN_FORMS for n in (3, 100)]
    function = jax.jit(
        lambda inputs: [form(*x) for (form, _), x in zip(cases, inputs, strict=True)],
        compiler_options={"xla_gpu_graph_min_graph_size": 1},
    )
    for seed in range(4):  # XLA records only after a first, plain run.
        inputs = [form.random(2, shape, "float32", seed) for form, shape in cases]
        outputs = function(jax.device_put(inputs, jax.devices("cuda")[0]))
        for (form, shape), operands, results in zip(cases, inputs, outputs, strict=True):
            assert_same_bits(to_numpy(results), gpu.run(form, *operands), (form.name, shape, seed))


@each_op
def test_a_call_waits_its_turn_on_a_side_stream(gpu, form):
    for shape in gpu.routes(form, "float32").one_each():
        operands = form.random(2, shape, "float32")
        expected, sources = gpu.run(form, *operands), upload(operands)
        tensors = [torch.full_like(x, torch.nan if x.is_floating_point() else 0) for x in sources]
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(5_000_000)  # Cycles: a kernel on any other stream gets ahead.
            for tensor, source in zip(tensors, sources, strict=True):
                tensor.copy_(source)
            assert_same_bits(to_numpy(form(*tensors)), expected, shape)


def test_several_threads_each_with_a_stream(gpu):
    jobs = [
        (f, f.random(3, (n, n), "float32")) for f in PLAIN_FORMS for n in (3, 20, 100, 128, 300)
    ]

    def run(job):
        with torch.cuda.stream(torch.cuda.Stream()):
            return gpu.run(job[0], *job[1])

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, jobs))
    for (form, operands), got in zip(jobs, results, strict=True):
        assert_same_bits(got, gpu.run(form, *operands), (form.name, operands[0].shape))


@each_op
def test_a_tensor_on_a_device_that_is_not_current(form):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    operands = form.random(2, (128, 128), "float32")
    outputs = form(*upload(operands, "cuda:1"))
    assert {x.device.index for x in outputs} == {1}
    assert torch.cuda.current_device() == 0
    assert_no(form.complaints(operands, to_numpy(outputs)))


@each_op
def test_a_full_device_gives_every_copy_of_a_matrix_the_same_bits(gpu, form, dtype):
    """Races between warps hide in a small batch, where each block has a multiprocessor alone."""
    for shape in gpu.routes(form, dtype).largest_each():
        operands = form.random(3, shape, dtype)
        outputs = form(*tiled(operands, min(2**24 // (shape[0] * shape[1]), 100_000)))
        for x in outputs:
            copies = x.unflatten(0, (-1, 3))
            assert torch.equal(copies, copies[:1].expand_as(copies)), shape
        assert_no(form.complaints(operands, to_numpy(x[-3:] for x in outputs)))


def planned_bytes(form, shape):
    """For one float32 item: its workspace, and its operands and results."""
    items = form.arguments(shape, "float32")
    launch = form.plan([Spec(*item) for item in items], "cuda")[1]
    arrays = items + form.results(shape, "float32")
    return launch.workspace_per_matrix, sum(4 * math.prod(sides) for sides, _ in arrays)


# Their small routes may take several launches, with a workspace between: see test_scratch.py.
IN_STEPS = {"solve", "inv", "svd", "svdvals", "polar", "pinv", "lstsq", "cholesky_update"}


@each_op
def test_no_memory_beyond_the_outputs_and_a_few_vectors(gpu, form):
    for shape in gpu.routes(form, "float32").largest_each():
        if form.op == "cho_inverse" and shape[0] > 64:  # It has a workspace: see test_scratch.py.
            continue
        tensors = tiled(form.random(1, shape, "float32"), 2**17 // (shape[0] * shape[1]))
        torch.cuda.reset_peak_memory_stats()
        outputs = form(*tensors)
        stats = torch.cuda.memory_stats()
        scratch = stats["requested_bytes.all.peak"] - stats["requested_bytes.all.current"]
        workspace = planned_bytes(form, shape)[0] if form.op in IN_STEPS else 0
        assert scratch <= len(outputs[0]) * (workspace + 8 * max(shape) * 4), shape
        del outputs


def test_more_than_2_to_the_31_elements(gpu):
    """One test for all the operations, so that parallel workers never hold two such inputs."""
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 32 * 2**30:
        pytest.skip("needs 32 GiB of free GPU memory")
    complaints = []
    for form in PLAIN_FORMS:
        shapes = sorted(gpu.routes(form, "float32").one_each(), key=min)
        shapes = [shape for shape in shapes if min(shape) >= 3]
        for shape in {shapes[0], shapes[len(shapes) // 2], shapes[-1]}:
            operands, batch = form.random(7, shape, "float32"), 2**31 // math.prod(shape) + 14
            if 1.2 * batch * sum(planned_bytes(form, shape)) > torch.cuda.mem_get_info()[0]:
                continue  # The SVD of a small matrix can need many times its input.
            outputs = form(*tiled(operands, batch))
            for end in (slice(7), slice(-7, None)):
                complaints += form.complaints(operands, to_numpy([x[end] for x in outputs]))
            del outputs
            torch.cuda.empty_cache()
    assert_no(complaints)
