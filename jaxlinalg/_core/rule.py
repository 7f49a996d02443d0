"""The terms in which a derivative is given, and what keeps it right, NaN or refused."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, for_items, hermitian_part

LinearMap = Callable[[Namespace, Arrays, Arrays, Named], Arrays]


@dataclass(frozen=True, eq=False)
class Rule:
    """A linear map and its adjoint, each as `(namespace, saved, changes, options) -> changes`.

    `jvp` takes the operands' tangents to those of the floating-point results, and `vjp` the
    results' cotangents to the operands'. None stands for zero, but not all of the changes given are
    None. Both are made of differentiable steps, which is where higher derivatives come from.
    """

    jvp: LinearMap
    vjp: LinearMap
    saves: Callable[[Arrays, Arrays], Arrays]  # picks `saved` from the operands and the results
    # From `saved`, a number for each item of the batch that is not finite if the item failed. None
    # for maps that keep a zero change zero themselves. The others save a batch of matrices.
    witness: Callable[[Namespace, Arrays], Array] | None
    hermitian: bool = False  # whether the first operand's changes are to be made Hermitian
    constants: tuple[int, ...] = ()  # the results that are only for `saved`, and have no derivative
    # A cheaper `vjp` for when only the last operand needs a cotangent. XLA finds that by itself.
    last_vjp: LinearMap | None = None

    def push(self, ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
        return self._apply(self.jvp, ns, saved, self._project(tangents), options)

    def pull(
        self,
        ns: Namespace,
        saved: Arrays,
        cotangents: Arrays,
        options: Named,
        only_last: bool = False,
    ) -> Arrays:
        vjp = self.last_vjp if only_last and self.last_vjp else self.vjp
        return self._project(self._apply(vjp, ns, saved, cotangents, options))

    def _project(self, changes: Arrays) -> Arrays:
        first, *others = changes
        return [hermitian_part(first) if self.hermitian and first is not None else first, *others]

    def _apply(
        self, linear: LinearMap, ns: Namespace, saved: Arrays, changes: Arrays, options: Named
    ) -> Arrays:
        """`linear`, but an item whose changes are all zero gets zeros, even where it is NaN."""
        if self.witness is None:
            return linear(ns, saved, changes, options)
        present = [x for x in changes if x is not None]
        if not ns.differentiated:
            batch_rank = max([x.ndim for x in saved]) - 2
            found = linear(ns, saved, changes, options)
            return _each(lambda x: ns.zero_idle(x, present, batch_rank), found)

        xp, witness = ns.xp, self.witness(ns, saved)
        # PyTorch takes no axes to mean all of them, so a scalar gets one.
        arrays = [x[..., None] if x.ndim == witness.ndim else x for x in present]
        given = [(x, tuple(range(witness.ndim, x.ndim))) for x in arrays]
        witness, size = witness.real, sum(abs(x).sum(axes) for x, axes in given)
        idle = size == 0
        # The next derivative must not pass through a failed item's NaN either. It reaches such an
        # item through the witness alone, whose own rule keeps a zero cotangent zero.
        failed = ~xp.isfinite(witness)

        def held(x: Array) -> Array:
            return xp.where(for_items(failed, x), ns.constant(x), x)

        def finished(x: Array) -> Array:
            # A zero that hides a singularity of the map has no derivative.
            hidden = for_items(idle & ~failed, x) & xp.isnan(x)
            zero = nondifferentiable(ns, for_items(size + witness, x), hidden)
            lost = xp.where(failed & ~idle, witness + xp.where(failed, math.nan, 0), 0)
            return xp.where(hidden | for_items(failed, x), 0, x) + zero + for_items(lost, x)

        # A cotangent is not held: PyTorch may find a JVP by differentiating with respect to it.
        changes = _each(held, changes) if linear is self.jvp else changes
        return _each(finished, linear(ns, _each(held, saved), changes, options))


def nondifferentiable(ns: Namespace, x: Array, where: Array) -> Array:
    """Zeros, whose derivative with respect to the real `x` is NaN wherever `where` holds."""
    root = ns.xp.sqrt(ns.xp.where(where, x - ns.constant(x), 1))
    return root - root


def _each(function: Callable[[Array], Array], arrays: Arrays) -> Arrays:
    return [None if x is None else function(x) for x in arrays]
