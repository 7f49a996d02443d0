"""What the GPU kernels do not serve is refused by name, never answered wrongly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import jaxlinalg
from tests.backends import SMALL_CARD
from tests.checks import assert_no
from tests.forms import PLAIN_FORMS
from tests.shapes import LARGEST, SMALL, longest_side

each_op = pytest.mark.parametrize("form", PLAIN_FORMS, ids=str)


@each_op
def test_every_size_is_served_or_refused_by_name(kernel_backend, form, dtype):
    limit = longest_side(form, dtype, kernel_backend.device, LARGEST[form.op])
    if limit == LARGEST[form.op]:
        longer = limit if form.square else 2**31 - 1
        assert form.route((1, longer, limit), dtype, kernel_backend.device)
        return
    assert form.op.startswith("eig"), f"{form} stops at {limit}"
    assert limit >= 96
    message, shape = rf"{form.op}.*\b{limit}", (1, limit + 1, limit + 1)
    for framework in kernel_backend.frameworks:
        with pytest.raises(NotImplementedError, match=message):
            kernel_backend.run(form, np.ones(shape, dtype), framework=framework)
    with pytest.raises(NotImplementedError, match=message):
        form.route(shape, dtype, kernel_backend.device)


@each_op
def test_a_card_with_little_shared_memory(form, dtype):
    """Consumer cards have 99 KB. Only an operation with a limit may refuse, and only beyond 32."""
    sides = (32, 80, SMALL, 144, 224) if form.op == "cholesky" else (32, 80, SMALL)
    with SMALL_CARD.activated() as backend:
        limit = longest_side(form, dtype, backend.device, LARGEST[form.op])
        limited = limit < LARGEST[form.op]
        assert not limited or form.op.startswith("eig"), f"{form} stops at {limit}"
        for n in (min(side, limit) if limited else side for side in sides):
            try:
                complaints = backend.complaints(form, form.matrices(["random"], (n, n), dtype))
            except NotImplementedError as error:
                excused = limited and n > 32 and "shared memory" in str(error)
                complaints = [] if excused else [f"{n}x{n}: {error}"]
            assert_no(complaints)


@pytest.mark.parametrize("op", ["cholesky", "qr", "eigh"])
def test_beyond_the_limit_of_every_back_end(op):
    limit = LARGEST[op]
    function, shape = getattr(jaxlinalg, op), (limit + 1, limit + 1)
    message = rf"{op}.*{limit}"
    with pytest.raises(ValueError, match=message):
        function(np.broadcast_to(np.float32(1), shape))
    with pytest.raises(ValueError, match=message):
        function(torch.ones(()).expand(shape))
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(function, jax.ShapeDtypeStruct(shape, jnp.float32))
