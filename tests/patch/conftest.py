import pytest


@pytest.fixture(autouse=True)
def small_least_squares_too(monkeypatch):
    monkeypatch.setattr("jaxlinalg._torch.aten_svd.LEAST_CPU_BATCH", 0)
