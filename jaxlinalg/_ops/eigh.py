"""The eigendecomposition of Hermitian matrices."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, Literal, NamedTuple, overload

from jaxlinalg._core.description import Choice, Operand, Operation, Spec, real_dtype, with_flags
from jaxlinalg._core.dispatch import call
from jaxlinalg._core.lists import as_result
from jaxlinalg._core.namespace import Array, Arrays, Named, Namespace, adjoint, hermitian_part
from jaxlinalg._core.registry import public
from jaxlinalg._core.rule import Rule
from jaxlinalg._ops.common import (
    PRECISION,
    A,
    Items,
    Precision,
    T,
    at_full_precision,
    first_entry,
    square,
    with_info,
)
from jaxlinalg._ops.gaps import over_first_entry, over_gaps, smooth_if_distinct, ties
from jaxlinalg._ops.generalized import generalized

MAX_SIDE = 16384
Triangle = Literal["L", "U"]


class EighResult(NamedTuple, Generic[T]):
    eigenvalues: T
    eigenvectors: T


class EighExResult(NamedTuple, Generic[T]):
    eigenvalues: T
    eigenvectors: T
    info: T


def _values(items: Items, options: Named) -> tuple[Spec, ...]:
    a = square(items[0], MAX_SIDE)
    return (Spec(a.shape[:1], real_dtype(a.dtype)),)


def _values_and_vectors(items: Items, options: Named) -> tuple[Spec, ...]:
    return *_values(items, options), items[0]


# With E = Vᴴ dA V, dw is E's diagonal and (Vᴴ dV)ᵢⱼ = Eᵢⱼ / (wⱼ − wᵢ). Only E's Hermitian part,
# or a cotangent's skew part, may meet a gap. The rest would be magnified, and would swamp the
# result before it cancelled.


def _jvp(ns: Namespace, saved: Arrays, tangents: Arrays, options: Named) -> Arrays:
    (w, v), (da,) = saved, tangents
    moved = ns.matmul(da, v)
    # Not read off E, so that the eigenvalues alone cost one product.
    dw = (v.conj() * moved).real.sum(-2)
    if ns.differentiated:
        dw = dw * smooth_if_distinct(ns, w)
    tied = ties(ns, w)
    dv = ns.matmul(v, over_gaps(ns, hermitian_part(ns.matmul(adjoint(v), moved)), w, tied, tied))
    if v.dtype != w.dtype:
        dv = dv + v * over_first_entry(ns, dv[..., :1, :].imag, v)
    return [dw, dv]


def turns_phase(xp: Any, m: Array) -> Array:
    """For each Vᴴ gV, whether the loss depends on a vector's phase by more than rounding explains.

    The caller's own products may have run in TF32.
    """
    turn = xp.amax(abs(m.diagonal(0, -2, -1).imag), -1)
    return turn > float(xp.finfo(turn.dtype).eps) ** 0.4 * xp.amax(abs(m), (-2, -1))


_PULLBACK = Operation(
    "eigh_pullback",
    "eigh_pullback",
    (Operand("projected", rank=2), Operand("w", rank=1), Operand("gw", rank=1)),
    (),
    lambda items, _: (items[0],),
)


def _vjp_by_kernel(ns: Namespace, w: Array, v: Array, gw: Array, gv: Array) -> Array:
    """One call finds the ties and divides by the gaps, in place of forty."""
    vh = adjoint(v)
    m = ns.matmul(vh, gv)
    (inner,) = call(_PULLBACK, (m, w, ns.xp.zeros_like(w) if gw is None else gw), ())
    if m.dtype != w.dtype:
        inner = ns.xp.where(turns_phase(ns.xp, m)[..., None, None], math.nan, inner)
    return ns.matmul(ns.matmul(v, inner), vh)


def _vjp(ns: Namespace, saved: Arrays, cotangents: Arrays, options: Named) -> Arrays:
    (w, v), (gw, gv), xp = saved, cotangents[:2], ns.xp
    if gv is not None and ns.has_pullbacks:
        return [_vjp_by_kernel(ns, w, v, gw, gv)]
    left = None
    if gw is not None:
        left = v * (gw * smooth_if_distinct(ns, w) if ns.differentiated else gw)[..., None, :]
    if gv is not None:
        m, tied = ns.matmul(adjoint(v), gv), ties(ns, w)
        # V f(w) Vᴴ gives no cotangent to a vector whose f is zero, as log's is at 1. So a tied
        # eigenvalue that counts beside any vector is as bad as a tied vector.
        used = (gv != 0).any(-2) if gw is None else (gv != 0).any(-2) | (gw != 0)
        undefined = tied & used[..., None, :]
        if m.dtype != w.dtype:
            undefined = undefined | turns_phase(xp, m)[..., None, None]
            if ns.differentiated:  # This is zero, but its derivative in gv is the JVP's turn.
                turn = m.diagonal(0, -2, -1).imag[..., None, :]
                m = m + adjoint(v[..., :1, :]) * over_first_entry(ns, turn - ns.constant(turn), v)
        turned = ns.matmul(v, over_gaps(ns, (m - adjoint(m)) * 0.5, w, tied, undefined))
        left = turned if left is None else left + turned
    return [ns.matmul(left, adjoint(v))]


def _without_vectors(eigh: Operation) -> Operation:
    return replace(
        eigh,
        name="eigvalsh",
        results=_values,
        rule=None,
        fuller=lambda options: (eigh, options, slice(0, 1)),
    )


EIGH = Operation(
    "eigh",
    "eigh",
    (A,),
    (Choice("UPLO", ("L", "U")), PRECISION),
    _values_and_vectors,
    rule=Rule(_jvp, _vjp, lambda _, results: results[:2], first_entry, hermitian=True),
    rule_options=at_full_precision,  # "fast" parts equal eigenvalues by more than a tie allows.
    padding="zero eigenvalues",
)
EIGH_EX = with_info(EIGH)
EIGVALSH = _without_vectors(EIGH)
SYMMETRIZING_EIGH = with_flags(EIGH, "symmetrize")  # as for Cholesky
SYMMETRIZING_EIGVALSH = _without_vectors(SYMMETRIZING_EIGH)
_eigh_of_pair, _eigh_ex_of_pair, _eigvalsh_of_pair = map(generalized, (EIGH, EIGH_EX, EIGVALSH))


@overload
def eigh(
    a: T, b: T | None = ..., *, UPLO: Triangle = ..., precision: Precision = ...
) -> EighResult[T]: ...
@overload
def eigh(
    a: Sequence[T], *, UPLO: Triangle = ..., precision: Precision = ...
) -> list[EighResult[T]]: ...
@public(EIGH)
def eigh(a: Any, b: Any = None, *, UPLO: Triangle = "L", precision: Precision = "full") -> Any:
    """The eigenvalues, never decreasing, and eigenvectors, in columns, of Hermitian matrices.

    With a positive definite `b`, they solve `A v = λ B v`, and `Vᴴ B V = I`. Batches broadcast.

    Reads only the triangles that `UPLO` names. A matrix that is not finite or does not converge, or
    a `b` that is not positive definite, gives NaN throughout.
    """
    if b is not None:
        return EighResult(*_eigh_of_pair(a, b, (UPLO, precision)))
    return as_result(EighResult, call(EIGH, (a,), (UPLO, precision)))


@overload
def eigh_ex(
    a: T, b: T | None = ..., *, UPLO: Triangle = ..., precision: Precision = ...
) -> EighExResult[T]: ...
@overload
def eigh_ex(
    a: Sequence[T], *, UPLO: Triangle = ..., precision: Precision = ...
) -> list[EighExResult[T]]: ...
@public(EIGH_EX)
def eigh_ex(a: Any, b: Any = None, *, UPLO: Triangle = "L", precision: Precision = "full") -> Any:
    """`eigh`, with an int32 `info` per matrix: 0, or 1 for a matrix that failed.

    If `b` failed, it is n plus the order of its first failing minor, as in LAPACK.
    """
    if b is not None:
        return EighExResult(*_eigh_ex_of_pair(a, b, (UPLO, precision)))
    return as_result(EighExResult, call(EIGH_EX, (a,), (UPLO, precision)))


@overload
def eigvalsh(a: T, b: T | None = ..., *, UPLO: Triangle = ..., precision: Precision = ...) -> T: ...
@overload
def eigvalsh(a: Sequence[T], *, UPLO: Triangle = ..., precision: Precision = ...) -> list[T]: ...
@public(EIGVALSH)
def eigvalsh(a: Any, b: Any = None, *, UPLO: Triangle = "L", precision: Precision = "full") -> Any:
    """The eigenvalues of `eigh`, without the cost of the vectors."""
    if b is not None:
        return _eigvalsh_of_pair(a, b, (UPLO, precision))[0]
    return call(EIGVALSH, (a,), (UPLO, precision))[0]
