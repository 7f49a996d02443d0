"""How much workspace a large call asks for. Only its plan is made, so nothing runs."""

import math

import numpy as np
import pytest

from jaxlinalg._description import Spec
from tests.forms import FORMS
from tests.shapes import LARGEST

# Below this side, rounding up to whole tiles and blocks can take more.
FIRST = 528

# In multiples of the input.
LIMITS = {"cholesky": 1, "qr": 2, "qr_r": 2, "geqrf": 2, "householder_product": 2}


@pytest.mark.parametrize("form", [FORMS[name] for name in LIMITS], ids=str)
def test_scratch_is_bounded_by_the_input(kernel_backend, form, dtype):
    largest = LARGEST[form.op]
    shapes = [(n, n) for n in (512, *range(FIRST, FIRST + 130), 2050, largest - 1, largest)]
    if not form.square:
        tall = [(700, 200), (2048, 64), (3000, 70), (100_001, 3)]
        shapes += tall + [shape[::-1] for shape in tall]
    for shape in shapes:
        items = [shape, (min(shape),)] if form.op == "householder_product" else [shape]
        # Sharding may shrink the batch after the workspace has been sized.
        (scratch,) = {
            form.plan(specs, kernel_backend.device)[1].workspace_per_matrix
            for specs in ([Spec((batch, *item), dtype) for item in items] for batch in (1, 1000))
        }
        assert 0 < scratch <= LIMITS[form.name] * math.prod(shape) * np.dtype(dtype).itemsize, shape


def test_cholesky_never_asks_for_more_than_its_input(kernel_backend, dtype):
    for n in range(1, FIRST):
        plan = FORMS["cholesky"].plan([Spec((1, n, n), dtype)], kernel_backend.device)[1]
        assert plan.workspace_per_matrix <= n * n * np.dtype(dtype).itemsize, n
