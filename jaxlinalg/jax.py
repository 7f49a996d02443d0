"""The signatures, defaults and results of `jax.numpy.linalg`, plus `precision`."""

import functools
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxlinalg import nn  # noqa: F401 - A saved program may need its custom calls.
from jaxlinalg._core import registry
from jaxlinalg._core.description import Operation, Options
from jaxlinalg._core.namespace import adjoint, hermitian_part
from jaxlinalg._jax import primitives
from jaxlinalg._jax.sharding import align
from jaxlinalg._ops import determinant, general
from jaxlinalg._ops.cholesky import CHOLESKY, SYMMETRIZING_CHOLESKY
from jaxlinalg._ops.common import Precision
from jaxlinalg._ops.eigh import EIGH, EIGVALSH, SYMMETRIZING_EIGH, SYMMETRIZING_EIGVALSH, EighResult
from jaxlinalg._ops.least_squares import LSTSQ, LSTSQ_AS_PINV, PINV, least_squares
from jaxlinalg._ops.qr import GEQRF, QR, QRResult
from jaxlinalg._ops.svd import SVD, SVDVALS, SVDResult

__all__ = [
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
]

_SYMMETRIZING = {
    CHOLESKY: SYMMETRIZING_CHOLESKY,
    EIGH: SYMMETRIZING_EIGH,
    EIGVALSH: SYMMETRIZING_EIGVALSH,
}

registry.subscribe(primitives.register_targets)


def cholesky(
    a: ArrayLike,
    *,
    upper: bool = False,
    symmetrize_input: bool = True,
    precision: Precision = "full",
) -> jax.Array:
    """As `jax.numpy.linalg.cholesky`, which, unsymmetrized, reads the lower triangle either way."""
    transposed = upper and not symmetrize_input
    options = (bool(upper and symmetrize_input), precision)
    (factor,) = _call(CHOLESKY, a, options, symmetrize_input)
    result: jax.Array = adjoint(factor) if transposed else factor
    return result


def qr(a: ArrayLike, mode: str = "reduced", *, precision: Precision = "full") -> Any:
    """As `jax.numpy.linalg.qr`, where `"full"` means `"reduced"`, and `"raw"` transposes `h`."""
    if mode == "raw":
        h, tau = _call(GEQRF, a, (precision,))
        return QRResult(h.mT, tau)
    if mode not in ("reduced", "complete", "r", "full"):
        raise ValueError(
            "jaxlinalg.jax.qr: mode must be 'reduced', 'complete', 'r', 'raw' or 'full'; "
            f"got {mode!r}"
        )
    results = _call(QR, a, ("reduced" if mode == "full" else mode, precision))
    return results[0] if mode == "r" else QRResult(*results)


def eigh(
    a: ArrayLike,
    UPLO: str | None = None,
    symmetrize_input: bool = True,
    *,
    precision: Precision = "full",
) -> EighResult[jax.Array]:
    """As `jax.numpy.linalg.eigh`."""
    options = ("L" if UPLO is None else UPLO, precision)
    return EighResult(*_call(EIGH, a, options, symmetrize_input))


def eigvalsh(
    a: ArrayLike,
    UPLO: str | None = "L",
    *,
    symmetrize_input: bool = True,
    precision: Precision = "full",
) -> jax.Array:
    """As `jax.numpy.linalg.eigvalsh`."""
    options = ("L" if UPLO is None else UPLO, precision)
    return _call(EIGVALSH, a, options, symmetrize_input)[0]


def solve(a: ArrayLike, b: ArrayLike, *, precision: Precision = "full") -> jax.Array:
    """As `jax.numpy.linalg.solve`. The solution for a singular matrix is NaN throughout."""
    general.SOLVE.encode((precision,))
    x: jax.Array = _solve(_array(general.SOLVE, a), _array(general.SOLVE, b), precision)
    return x


def inv(a: ArrayLike, *, precision: Precision = "full") -> jax.Array:
    """As `jax.numpy.linalg.inv`. The inverse of a singular matrix is NaN throughout."""
    return _call(general.INV, a, (precision,))[0]


def det(a: ArrayLike, *, precision: Precision = "full") -> jax.Array:
    """As `jax.numpy.linalg.det`."""
    return _call(determinant.DET, a, (precision,))[0]


def slogdet(
    a: ArrayLike, *, method: str | None = None, precision: Precision = "full"
) -> determinant.SlogdetResult[jax.Array]:
    """As `jax.numpy.linalg.slogdet`, which takes the calls with `method="qr"`."""
    if method == "qr":
        return determinant.SlogdetResult(*jnp.linalg.slogdet(a, method=method))
    if method not in (None, "lu"):
        raise ValueError(
            f"jaxlinalg.jax.slogdet: method must be None, 'lu' or 'qr'; got {method!r}"
        )
    return determinant.SlogdetResult(*_call(determinant.SLOGDET, a, (precision,)))


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
    *,
    precision: Precision = "full",
) -> Any:
    """As `jax.numpy.linalg.svd`, which takes the calls with `subset_by_index`."""
    if subset_by_index is not None:
        return jnp.linalg.svd(a, full_matrices, compute_uv, hermitian, subset_by_index)
    a = _symmetrized(SVD, a) if hermitian else a
    if not compute_uv:
        return svdvals(a, precision=precision)
    return SVDResult(*_call(SVD, a, (bool(full_matrices), precision)))


def svdvals(x: ArrayLike, /, *, precision: Precision = "full") -> jax.Array:
    """As `jax.numpy.linalg.svdvals`."""
    return _call(SVDVALS, x, (precision,))[0]


def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
    precision: Precision = "full",
) -> jax.Array:
    """As `jax.numpy.linalg.pinv`, which takes the calls whose tolerance is an array."""
    if rtol is not None and rcond is not None:
        raise ValueError("jaxlinalg.jax.pinv: needs only one of rtol and rcond; got both")
    rtol = rtol if rcond is None else rcond
    if not isinstance(rtol, numbers.Real | None):
        return jnp.linalg.pinv(a, rtol, hermitian)
    a = _symmetrized(PINV, a) if hermitian else _array(PINV, a)
    default = 10 * max(a.shape[-2:], default=0) * _eps(a)
    return _call(PINV, a, (default if rtol is None else max(float(rtol), 0), precision))[0]


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    rcond: float | None = None,
    *,
    numpy_resid: bool = False,
    precision: Precision = "full",
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """As `jax.numpy.linalg.lstsq`, which takes the calls whose `rcond` is an array.

    The residuals and the singular values are computed apart, so `jit` drops those that go unused.
    """
    if not isinstance(rcond, numbers.Real | None):
        return jnp.linalg.lstsq(a, b, rcond, numpy_resid=numpy_resid)
    a, b = _array(LSTSQ, a), _array(LSTSQ, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise TypeError(
            f"jaxlinalg.jax.lstsq: needs a matrix, and a matrix or a vector; got shapes {a.shape} "
            f"and {b.shape}. jaxlinalg.lstsq takes batches."
        )
    options = (_eps(a, b) if rcond is not None and rcond < 0 else rcond, precision)
    LSTSQ.encode(options)
    x, residuals, rank, s = _lstsq(a, b, options)
    if numpy_resid and (a.shape[0] <= a.shape[1] or rank < a.shape[1]):
        residuals = residuals[:0]
    return x, residuals, rank, s


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _lstsq(a: jax.Array, b: jax.Array, options: Options) -> Any:
    a, b = _promoted(a, b)
    x, rank = least_squares(LSTSQ_AS_PINV, a, b, (*options, True))
    miss = b - jnp.matmul(a, x, precision="highest")
    residuals = jnp.atleast_1d((miss * miss.conj()).real.sum(0))
    return x, residuals, rank.astype(int), svdvals(a, precision=options[-1])


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _solve(a: jax.Array, b: jax.Array, precision: Precision) -> jax.Array:
    return general.solve(*_promoted(a, b), precision=precision)


def _promoted(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    dtype = _inexact(jnp.result_type(a, b))
    return a.astype(dtype), b.astype(dtype)


def _eps(*arrays: jax.Array) -> float:
    """Of the dtype in which they are computed."""
    dtype = np.dtype(_inexact(jnp.result_type(*arrays)))
    return float(np.finfo(dtype if dtype.itemsize >= 4 else np.float32).eps)


def _symmetrized(operation: Operation, a: ArrayLike) -> jax.Array:
    a = _array(operation, a)
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise ValueError(f"{operation}: needs square matrices if hermitian=True; got {a.shape}")
    mean: jax.Array = hermitian_part(a.astype(_inexact(a.dtype)))
    return mean


def _inexact(dtype: Any) -> Any:
    """As `jax.numpy` converts."""
    if jnp.isdtype(dtype, ("bool", "integral")):
        return "float64" if dtype.itemsize == 8 else "float32"
    return dtype


def _array(operation: Operation, a: ArrayLike) -> jax.Array:
    if not (isinstance(a, ArrayLike) or hasattr(a, "__jax_array__")):  # type: ignore[arg-type]
        raise TypeError(f"{operation}: needs a JAX or NumPy array; got {type(a).__name__}")
    return a if isinstance(a, jax.Array) else jnp.asarray(a)


def _call(
    operation: Operation, a: ArrayLike, options: Options, symmetrize: bool = False
) -> list[jax.Array]:
    array = _array(operation, a)
    operation.encode(options)  # Explains an option that `jit` could not hash.
    results: list[jax.Array] = _jitted(operation, array, options, bool(symmetrize))
    return results


@functools.partial(jax.jit, static_argnums=(0, 2, 3), inline=True)
def _jitted(operation: Operation, a: jax.Array, options: Options, symmetrize: bool) -> Any:
    a = a.astype(_inexact(a.dtype))
    signature = primitives.check(operation, [a], options)
    (a,) = align([a.astype(signature.operands[0].dtype)], len(signature.batch))
    if symmetrize:
        return primitives.call(_SYMMETRIZING[operation], [a], (*options, True))
    if operation in _SYMMETRIZING:
        a = _read_triangle(a, options[0] == "U")
    return primitives.call(operation, [a], options)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _read_triangle(a: jax.Array, upper: bool) -> jax.Array:
    """`a`, with the tangent of the Hermitian matrix that one of its triangles stands for."""
    return a


@_read_triangle.defjvp
def _mirror(
    upper: bool, operands: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    da = adjoint(tangents[0]) if upper else tangents[0]
    return _read_triangle(operands[0], upper), hermitian_part(jnp.tril(da) + jnp.tril(da, -1))
