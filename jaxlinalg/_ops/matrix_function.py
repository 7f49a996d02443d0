"""V f(w) Vᴴ from an eigendecomposition, with a derivative that holds at equal w.

In the basis V, its change has the change of f(w) on the diagonal, which the framework finds, and so
includes whatever f closes over. Off the diagonal it is Vᴴ dA V times the divided differences of f
(the Daleckii–Krein formula). That part stands in for the change of V, which is unbounded where
eigenvalues meet.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, overload

from jaxlinalg._core.description import Operand, Operation, without
from jaxlinalg._core.dispatch import adapter, call, framework_of
from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, adjoint
from jaxlinalg._core.registry import add, public
from jaxlinalg._core.rule import Rule
from jaxlinalg._ops.common import A, Precision, T, at_full_precision
from jaxlinalg._ops.divided_differences import (
    Sample,
    divided_differences,
    means,
    means_from_ends,
    nodes,
)
from jaxlinalg._ops.eigh import EIGH, Triangle

Function = Callable[[Array], Array]


def _evaluate(f: Function, w: Array) -> Array:
    values = f(w)
    if framework_of(type(values)) != framework_of(type(w)):
        raise TypeError(
            f"{MATRIX_FUNCTION}: needs an f that returns an array of the framework of a; "
            f"got {type(values).__name__}"
        )
    if values.shape != w.shape:
        raise ValueError(
            f"{MATRIX_FUNCTION}: needs an elementwise f, which keeps the eigenvalues' "
            f"shape {tuple(w.shape)}; got the shape {tuple(values.shape)}"
        )
    return values


def _sample(ns: Namespace, f: Function, w: Array, values: Array, with_slopes: bool) -> Arrays:
    """The assembly's operands from w on. `values` are f(w).

    The framework's derivative of f does not keep a zero cotangent zero. So a matrix whose values
    are not finite takes it at positive points, and it is left to the differences where f′ is not.
    """
    xp, values = ns.xp, ns.constant(values)
    failed = ~xp.isfinite(values).all(-1)[..., None]
    positive = ns.constant(xp.where(xp.isfinite(w), abs(w), 0)) + 1.25
    w, lost = xp.where(failed, positive, w), xp.where(failed, values, 0)
    if not with_slopes:
        return w, f(w) + lost, values

    fixed, ones = ns.constant(w), xp.ones_like(w)
    plain = ns.constant(ns.slopes(f, fixed, ones)[1])
    values, slopes = ns.slopes(f, xp.where(xp.isfinite(plain), w, fixed), ones)
    # An elementwise f has a diagonal Jacobian. Powers of two try that without rounding.
    (weights,) = ns.on_shards(lambda local: [_weights(ns, *local)], [fixed], [w.ndim - 1])
    coupling = ns.constant(ns.slopes(f, fixed, weights)[1]) - weights * plain
    above, below = (ns.slopes(f, points, ones) for points in nodes(ns, w))
    return w, values + lost, slopes, xp.stack([*above, *below, coupling], -2)


def _weights(ns: Namespace, w: Array) -> Array:
    """Signed powers of two, which differ between neighbours along every axis."""
    xp, ones = ns.xp, ns.xp.ones_like(w)
    indices = (ns.arange(w.shape[-1 - i], w)[(..., *[None] * i)] % 6 for i in range(w.ndim))
    place = sum(indices, ones) % 6
    sizes = xp.where(place < 2, ones, xp.where(place < 4, ones / 2, ones / 4))
    return xp.where(place % 2 == 0, sizes, -sizes)


def _differences(ns: Namespace, w: Array, values: Array, slopes: Array, *inner: Array) -> Array:
    at = Sample(w, values, slopes)
    if not inner:  # In a program of format 1, or where `a` is not differentiated.
        elementwise = ns.xp.ones_like(w).sum(-1) > 0
        return divided_differences(ns, at, means_from_ends(ns, at), elementwise)
    *rows, coupling = (inner[0][..., i, :] for i in range(5))
    above, below = nodes(ns, w)
    found = means(ns, at, Sample(above, *rows[:2]), Sample(below, *rows[2:]))
    coupled = abs(coupling) > 8 * float(ns.xp.finfo(w.dtype).eps) * abs(slopes)
    return divided_differences(ns, at, found, ~coupled.any(-1))


def _spoilt(values: Array, v: Array) -> Array:
    """V, but NaN for a matrix whose values are not finite."""
    return v + (values - values).sum(-1)[..., None, None]


def _jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (v, *samples), da, dvalues = saved, tangents[0], tangents[3]
    v = _spoilt(samples[1], v)
    left = ns.xp.zeros_like(v) if dvalues is None else v * dvalues[..., None, :]
    if da is not None:
        inner = ns.matmul(adjoint(v), ns.matmul(da, v))
        left = left + ns.matmul(v, _differences(ns, *samples) * inner)
    return [ns.matmul(left, adjoint(v))]


def _vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (v, *samples), (g,) = saved, cotangents
    v = _spoilt(samples[1], v)
    inner = ns.matmul(adjoint(v), ns.matmul(g, v))
    ga = ns.matmul(ns.matmul(v, _differences(ns, *samples).conj() * inner), adjoint(v))
    return [ga, None, None, inner.diagonal(0, -2, -1)]


def _assemble(ns: Namespace, v: Array, values: Array) -> Array:
    return ns.matmul(v * values[..., None, :], adjoint(v))


# The eigendecomposition that it starts with, under the name that its errors give.
MATRIX_FUNCTION = replace(EIGH, name="matrix_function")
ASSEMBLE = Operation(
    "assemble",
    "",
    (
        A,
        Operand("v", 2, differentiated=False),
        Operand("w", 1, differentiated=False),
        Operand("values", 1),
        Operand("slopes", 1, differentiated=False),
        # f and f′ at the nodes above, the same below, and what shows f not to be elementwise.
        Operand("inner", 2, optional=True, late=True, differentiated=False),
    ),
    (),
    lambda items, _: (items[1],),
    lambda ns, a, v, w, values, *_: [_assemble(ns, v, values)],
    rule=Rule(
        _jvp,
        _vjp,
        lambda operands, _: operands[1:],
        lambda _, saved: saved[2].sum(-1),
        hermitian=True,
    ),
)
_ASSEMBLE_FROM_ENDS = without(ASSEMBLE, (5,))
add(ASSEMBLE)


@overload
def matrix_function(
    a: T, f: Callable[[T], T], *, UPLO: Triangle = ..., precision: Precision = ...
) -> T: ...
@overload
def matrix_function(
    a: Sequence[T], f: Callable[[T], T], *, UPLO: Triangle = ..., precision: Precision = ...
) -> list[T]: ...
@public(MATRIX_FUNCTION)
def matrix_function(
    a: Any, f: Function, *, UPLO: Triangle = "L", precision: Precision = "full"
) -> Any:
    """`V f(w) Vᴴ`, where `w` and `V` are the results of `eigh`.

    `f` is an elementwise function of `a`'s framework, and gets all the eigenvalues, `(..., n)`, at
    once. Where f′ is finite, the first derivative is right at equal and nearly equal eigenvalues
    too, and reaches the values that `f` closes over.
    """
    if not callable(f):
        raise TypeError(f"{MATRIX_FUNCTION}: needs a function as f; got {f!r}")
    w, v = call(MATRIX_FUNCTION, (a,), at_full_precision((UPLO, precision)))
    return _apply(f, a, w, v)


def _apply(f: Function, a: Array, w: Array, v: Array) -> Array:
    if isinstance(a, list | tuple):  # f sees no other item's eigenvalues.
        return [_apply(f, *item) for item in zip(a, w, v, strict=True)]
    ns = adapter(MATRIX_FUNCTION, a).ns
    values = _evaluate(f, w)
    with ns.standard_promotion():
        dtype = ns.common_dtype([v, values])
        v, values = ns.astype(v, dtype), ns.astype(values, dtype)
        if w.shape[-1] == 0 or not ns.may_be_differentiated([a, values]):
            return ns.fused(_assemble, v, values)
        # Only a derivative with respect to `a` reads the slopes.
        with_slopes = ns.may_be_differentiated([a])
        samples = _sample(ns, lambda x: ns.astype(f(x), dtype), w, values, with_slopes)
    operation = ASSEMBLE if with_slopes else _ASSEMBLE_FROM_ENDS
    return call(operation, (ns.astype(a, dtype), v, *samples), ())[0]
