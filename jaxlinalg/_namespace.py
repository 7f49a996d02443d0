"""What a formula may ask of a framework, and the terms in which a derivative is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Array = Any
Arrays = Sequence[Array]
Named = Mapping[str, Any]


@dataclass(frozen=True)
class Namespace:
    """A framework's functions. Products and solves run at full precision, whatever its switches."""

    xp: Any  # jax.numpy or torch, for all that the two spell alike
    concatenate: Callable[[list[Array], int], Array]
    matmul: Callable[[Array, Array], Array]
    # These two take the arguments of the public functions.
    solve_triangular: Callable[..., Array]
    cho_solve: Callable[..., Array]
    # (a, b) gives A⁻¹ B for a general A.
    solve: Callable[[Array, Array], Array]
    # (x, *, upper) gives one triangle of a square matrix, with the diagonal halved.
    half_triangle: Callable[..., Array]
    # (rows, cols, like) gives one identity matrix, of the dtype and on the device of `like`.
    eye: Callable[[int, int, Array], Array]


Formula = Callable[[Namespace, Arrays, Arrays, Named], Arrays]


@dataclass(frozen=True)
class Rule:
    """A linear map and its adjoint, each as `(namespace, saved, changes, options) -> changes`.

    `jvp` takes the operands' tangents to those of the floating-point results. JAX transposes it
    itself; PyTorch needs `vjp`, which takes the results' cotangents to the operands'. None stands
    for zero, but not all of the changes given are None. Both are made of differentiable steps,
    which is where higher derivatives come from.
    """

    jvp: Formula
    vjp: Formula
    saves: Callable[[Arrays, Arrays], Arrays]  # picks `saved` from the operands and the results
    hermitian: bool = False  # whether the first operand's changes are to be made Hermitian

    def push(self, ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
        return self.jvp(ns, saved, self._project(tangents), options)

    def pull(self, ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
        return self._project(self.vjp(ns, saved, cotangents, options))

    def _project(self, changes: Arrays) -> Arrays:
        first, *others = changes
        return [hermitian_part(first) if self.hermitian and first is not None else first, *others]


def adjoint(a: Array) -> Array:
    return a.mT.conj()


def hermitian_part(a: Array) -> Array:
    return (a + adjoint(a)) * 0.5
