"""What `dispatch` takes from this package."""

from jaxlinalg._jax.lists import call_at_once
from jaxlinalg._jax.namespace import NAMESPACE
from jaxlinalg._jax.primitives import call
from jaxlinalg._jax.solve import solve

__all__ = ["NAMESPACE", "call", "call_at_once", "solve"]
