"""A v = λ B v, as in LAPACK's sygvd: with B = L Lᴴ, eigh of L⁻¹ A L⁻ᴴ gives λ and Lᴴ v.

Each step has a rule that keeps a zero cotangent zero, so the whole needs none of its own.
"""

from collections.abc import Callable
from dataclasses import replace

from jaxlinalg._core.broadcast import promote
from jaxlinalg._core.description import Operation, Options, Spec, dtype_name
from jaxlinalg._core.dispatch import call
from jaxlinalg._core.namespace import Array, Arrays, Named
from jaxlinalg._ops.cholesky import cholesky_ex
from jaxlinalg._ops.common import A, B, Items, at_full_precision
from jaxlinalg._ops.mirror import MIRROR
from jaxlinalg._ops.pairs import namespace_of_pair
from jaxlinalg._ops.triangular import solve_triangular


def generalized(standard: Operation) -> Callable[[Array, Array, Options], Arrays]:
    """From a form of eigh, the function of `(a, b, options)` that has the same results."""

    def results(items: Items, options: Named) -> tuple[Spec, ...]:
        found, n = standard.results(items, options), items[0].shape[0]
        if items[1].shape != items[0].shape:
            raise ValueError(f"needs b of shape (..., {n}, {n})")
        return found

    described = replace(standard, operands=(A, B), results=results)  # only for its checks

    def solve(a: Array, b: Array, options: Options) -> Arrays:
        ns, upper = namespace_of_pair(described, a, b, options), options[0] == "U"
        if a.shape != b.shape or a.dtype != b.dtype:
            (item, _), _, _ = promote(ns, described, (a, b), options, (a, b))
            a, b = ns.astype(a, item.dtype), ns.astype(b, item.dtype)
        else:
            described.check([Spec(tuple(a.shape), dtype_name(a.dtype))] * 2, options)

        # At full precision: the errors of these steps grow with the condition of B.
        factor, failed = cholesky_ex(b, upper=upper)
        (c,) = call(MIRROR, (a,), options[:1])
        c = solve_triangular(factor, c, upper=upper, adjoint=upper)
        c = solve_triangular(factor, c, upper=upper, adjoint=not upper, left=False)
        found = list(call(standard, (c,), at_full_precision(options)))
        if len(found) > 1:
            found[1] = solve_triangular(factor, found[1], upper=upper, adjoint=not upper)
        if len(found) > 2:
            with ns.standard_promotion():
                found[2] = ns.xp.where(failed == 0, found[2], failed + a.shape[-1])
        return found

    return solve
