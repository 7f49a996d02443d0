"""The kernels whose blocks share a matrix in a cluster, and what serves a card without clusters."""

import numpy as np
import pytest

from tests.support.backends import BACKENDS, CARDS, SMALL_CARD
from tests.support.checks import assert_no
from tests.support.faults import plant
from tests.support.forms import FORMS
from tests.support.large import repeated_complaints

QR, EIGH, EIGVALSH = FORMS["qr"], FORMS["eigh"], FORMS["eigvalsh"]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_qr_without_clusters(dtype):
    with SMALL_CARD.activated() as backend:
        assert_no(backend.complaints(QR, QR.matrices(["random"], (270, 70), dtype)))


@pytest.mark.parametrize(
    ("name", "dtype", "n"),
    [
        ("emulator", "float32", 520),
        ("emulator", "complex128", 200),
        ("emulator_reversed", "complex128", 200),
    ],
)
def test_a_reduction_in_a_cluster(name, dtype, n):
    """One block cannot hold these triangles."""
    with BACKENDS[name].activated() as backend:
        assert_no(backend.complaints(EIGVALSH, EIGVALSH.matrices(["random"], (n, n), dtype)))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("eigvalsh", (200, 200)),
        *(("qr", (rows, 35)) for rows in (500, 1100)),
        *(("lu_factor", (rows, 21)) for rows in (1024, 2100)),
    ],
    ids=str,
)
def test_clusters_of_eight_blocks_with_little_shared_memory(name, shape):
    form = FORMS[name]
    with CARDS[120].activated() as backend:
        assert_no(backend.complaints(form, form.matrices(["random"], shape, "complex128")))


@pytest.mark.parametrize("batch", [1, 3])
def test_a_reduction_without_clusters(batch):
    """It starts in memory: with several blocks for a lone matrix, and with one in a batch."""
    a = EIGVALSH.matrices(["random"], (230, 230) if batch == 1 else (140, 140), "complex128")
    with SMALL_CARD.activated() as backend:
        assert_no(repeated_complaints(backend, EIGVALSH, a, batch))


@pytest.mark.parametrize(("batch", "n"), [(1, 1700), (9, 1190), (70, 450), (300, 390)])
def test_each_way_to_share_a_reduction(gpu, dtype, batch, n):
    n = n * 2 // (np.dtype(dtype).itemsize // 4 + 1) + 1  # Wider scalars fill a block sooner.
    a = EIGVALSH.matrices(["random"], (n, n), dtype)
    assert_no(repeated_complaints(gpu, EIGVALSH, a, batch))


def test_a_failure_stays_in_its_cluster(gpu, dtype):
    faults = [(0, (449, 3), np.nan, 1)]
    assert_no(plant(gpu, EIGH, EIGH.random(2, (450, 450), dtype), faults))
