"""Tells which kernels a piece of code reached."""

import pytest

from jaxlinalg import _backends


@pytest.fixture
def kernels(monkeypatch):
    """The names of the kernels planned so far. Every launch, and every lowering, needs a plan."""
    planned, outputs = set(), _backends.outputs

    class Named:
        def __init__(self, operation, launch):
            self.kernel, self._launch = operation.kernel, launch

        def __getattr__(self, name):
            return getattr(self._launch, name)

    def spy(signature, launch):
        planned.add(launch.kernel)  # `patch` plans too, but only a real call allocates.
        return outputs(signature, launch)

    plan = _backends.plan
    monkeypatch.setattr(_backends, "plan", lambda op, *rest: Named(op, plan(op, *rest)))
    monkeypatch.setattr(_backends, "outputs", spy)
    for clear in _backends.cache_clearers:
        clear()
    return planned
