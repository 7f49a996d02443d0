"""What the GPU kernels do not serve is refused by name, never answered wrongly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import jaxlinalg
from tests.backends import Backend
from tests.checks import assert_no
from tests.forms import PLAIN_FORMS
from tests.shapes import gpu_limit

each_op = pytest.mark.parametrize("form", PLAIN_FORMS, ids=str)


@each_op
def test_beyond_the_gpu_limit(kernel_backend, form, dtype):
    limit = gpu_limit(form.op, dtype)
    message = rf"{form.op}.*\b{limit}"
    over = limit + 1
    for shape in [(over, over)] if form.square else [(over, 2), (2, over)]:
        operands = form.operands(np.ones((1, *shape), dtype))
        for framework in kernel_backend.frameworks:
            with pytest.raises(NotImplementedError, match=message):
                kernel_backend.run(form, *operands, framework=framework)
        with pytest.raises(NotImplementedError, match=message):
            form.route(shape, dtype, kernel_backend.device)


@each_op
def test_a_card_with_little_shared_memory_is_right_or_refuses(form, dtype):
    """Consumer cards have 99 KB. They must serve at least the sizes up to 32."""
    with Backend("emulator_99k", emulated=True, shared_bytes=99 * 1024).activated() as backend:
        for n in (32, 80, gpu_limit(form.op, dtype)):
            try:
                complaints = backend.complaints(form, form.matrices(["random"], (n, n), dtype))
            except NotImplementedError as error:
                excused = n > 32 and "shared memory" in str(error)
                complaints = [] if excused else [f"{n}x{n}: {error}"]
            assert_no(complaints)


@pytest.mark.parametrize(("op", "limit"), [("cholesky", 32768), ("qr", 16384), ("eigh", 16384)])
def test_beyond_the_limit_of_every_back_end(op, limit):
    function, shape = getattr(jaxlinalg, op), (limit + 1, limit + 1)
    message = rf"{op}.*{limit}"
    with pytest.raises(ValueError, match=message):
        function(np.broadcast_to(np.float32(1), shape))
    with pytest.raises(ValueError, match=message):
        function(torch.ones(()).expand(shape))
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(function, jax.ShapeDtypeStruct(shape, jnp.float32))
