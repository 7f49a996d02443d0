"""How much workspace a large call asks for. Only its plan is made, so nothing runs."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from jaxlinalg._core.description import Spec
from jaxlinalg._core.registry import PUBLIC
from tests.support.forms import FORMS


@pytest.mark.parametrize("form", [form for form in FORMS.values() if form.scratch], ids=str)
def test_scratch_is_bounded_by_the_input(kernel_backend, form, dtype):
    """Below the first side, whole tiles and blocks can take more."""
    (limit, first), largest = form.scratch, min(form.largest)
    shapes = [(n, n) for n in (*range(first, 660), 2050, largest - 1, largest)]
    if not form.square:
        tall = [(200, 150), (257, 129), (700, 200), (2048, 64), (3000, 70), (first + 1, first)]
        tall.append((min(100_001, max(form.largest)), 3))
        shapes += tall + [shape[::-1] for shape in tall]
    for shape in shapes:
        items = form.arguments(shape, dtype)
        # Sharding may shrink the batch after the workspace has been sized.
        lone, scratch = (
            form.plan(specs, kernel_backend.device)[1].workspace_per_matrix
            for specs in ([Spec((batch, *s), d) for s, d in items] for batch in (1, 1000))
        )
        assert lone == scratch <= limit * math.prod(shape) * np.dtype(dtype).itemsize, shape
        assert scratch > 0 or max(shape) <= 144, shape


@pytest.mark.parametrize("name", ["solve", "lu_solve", "cho_solve", "lstsq"])
def test_more_right_hand_sides_add_no_more_than_an_export_leaves_room_for(emulator, name, dtype):
    sides = (1, 2, 3, 8, 33, 130, 300)
    for shape in itertools.product(sides, sides):
        if FORMS[name].square and shape[0] != shape[1]:
            continue
        few, many = (
            form.plan([Spec(*item) for item in form.arguments(shape, dtype)], "cpu")[1]
            for form in (replace(FORMS[name], vectors=count) for count in (256, 100_000))
        )
        room = PUBLIC[name][1].solve.scratch * shape[0] * 100_000 * np.dtype(dtype).itemsize
        assert many.workspace_per_matrix <= few.workspace_per_matrix + room, shape
