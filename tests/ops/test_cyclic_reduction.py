"""eigh's reduction of a float32 matrix of up to 513 rows in one block, which a full batch takes."""

import dataclasses

import numpy as np
import pytest

from tests.support.backends import BACKENDS
from tests.support.checks import assert_no, assert_same_bits
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.guards import guarded_complaints
from tests.support.large import multiprocessors, repeated_complaints, sample

EIGH, EIGVALSH = FORMS["eigh"], FORMS["eigvalsh"]


def one_multiprocessor(name="emulator"):
    return dataclasses.replace(BACKENDS[name], multiprocessors=1).activated()


def test_hard_families():
    with one_multiprocessor() as backend:
        names = sample(backend, EIGH.families, 3)
        assert_no(backend.complaints(EIGH, EIGH.matrices(names, (194, 194), "float32"), names))


@pytest.mark.parametrize("n", [290, 420, 513])
def test_both_thread_orders_give_the_same_bits(n):
    """The first columns lie in shared memory, or one or all four columns of tiles are streamed."""
    operands, results = EIGVALSH.random(1, (n, n), "float32"), []
    for name in ("emulator", "emulator_reversed"):
        with one_multiprocessor(name) as backend:
            results.append(backend.run(EIGVALSH, *operands))
    assert_same_bits(*results)
    assert_no(EIGVALSH.complaints(operands, results[0]))


def test_streamed_tiles_stay_in_the_workspace():
    with one_multiprocessor() as backend:
        operands = EIGVALSH.random(1, (386, 386), "float32")
        assert_no(guarded_complaints(backend.device, EIGVALSH, operands))


@pytest.mark.parametrize("n", [193, 257, 258, 385, 386, 450, 512, 513, 514])
def test_on_a_card(gpu, n):
    a = EIGH.matrices(EIGH.families, (n, n), "float32")
    assert_no(repeated_complaints(gpu, EIGH, a, multiprocessors("cuda"), EIGH.families))


def test_a_failure_stays_in_its_matrix(gpu):
    faults = [(0, (399, 3), np.nan, 1)] * 20
    assert_no(plant(gpu, EIGVALSH, EIGVALSH.random(2 * len(faults), (400, 400), "float32"), faults))
