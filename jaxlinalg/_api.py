"""The public factorizations and solves.

Each takes a JAX array, a PyTorch tensor, or a NumPy or CuPy array, of shape `(..., rows, cols)`,
and returns the same kind on the same device. `precision="fast"` allows products in reduced
precision.
"""

from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

from jaxlinalg import _operations as operations
from jaxlinalg._dispatch import apply_function, call
from jaxlinalg._solve import solve

Array = TypeVar("Array")
Precision = Literal["full", "fast"]
Triangle = Literal["L", "U"]


class CholeskyExResult(NamedTuple, Generic[Array]):
    L: Array
    info: Array


class QRResult(NamedTuple, Generic[Array]):
    Q: Array
    R: Array


class GeqrfResult(NamedTuple, Generic[Array]):
    h: Array
    tau: Array


class EighResult(NamedTuple, Generic[Array]):
    eigenvalues: Array
    eigenvectors: Array


class EighExResult(NamedTuple, Generic[Array]):
    eigenvalues: Array
    eigenvectors: Array
    info: Array


def cholesky(a: Array, *, upper: bool = False, precision: Precision = "full") -> Array:
    """Factor Hermitian positive definite matrices as `L Lᴴ`, or as `Uᴴ U` if `upper`.

    Reads only the triangle that it returns; the other is zero. A matrix that is not positive
    definite, or not finite, gives NaN throughout.
    """
    return call(operations.CHOLESKY, (a,), (upper, precision))[0]


def cholesky_ex(
    a: Array, *, upper: bool = False, precision: Precision = "full"
) -> CholeskyExResult[Array]:
    """`cholesky`, with an int32 `info` per matrix: 0, or the order of the first failing minor."""
    return CholeskyExResult(*call(operations.CHOLESKY_EX, (a,), (upper, precision)))


@overload
def qr(
    a: Array, *, mode: Literal["reduced", "complete"] = ..., precision: Precision = ...
) -> QRResult[Array]: ...
@overload
def qr(a: Array, *, mode: Literal["r"], precision: Precision = ...) -> Array: ...
def qr(a: Any, *, mode: str = "reduced", precision: Precision = "full") -> Any:
    """Factor `m` × `n` matrices as `Q R`, with LAPACK's signs.

    With `k = min(m, n)`, `"reduced"` gives Q of `m` × `k` and R of `k` × `n`, `"complete"` gives
    Q of `m` × `m` and R of `m` × `n`, and `"r"` gives the reduced R alone. A matrix that is not
    finite gives NaN throughout.
    """
    results = call(operations.QR, (a,), (mode, precision))
    return results[0] if mode == "r" else QRResult(*results)


def geqrf(a: Array, *, precision: Precision = "full") -> GeqrfResult[Array]:
    """QR in LAPACK's compact form.

    `h` holds R on and above its diagonal and the Householder vectors below it. `tau` holds their
    `min(m, n)` coefficients.
    """
    return GeqrfResult(*call(operations.GEQRF, (a,), (precision,)))


def householder_product(h: Array, tau: Array, *, precision: Precision = "full") -> Array:
    """Form Q, of `m` × `min(m, n)`, from the results of `geqrf`.

    A shorter `tau` gives the product of only the first reflectors.
    """
    return call(operations.HOUSEHOLDER_PRODUCT, (h, tau), (precision,))[0]


def eigh(a: Array, *, UPLO: Triangle = "L", precision: Precision = "full") -> EighResult[Array]:
    """The eigenvalues, never decreasing, and eigenvectors, in columns, of Hermitian matrices.

    Reads only the triangle that `UPLO` names. A matrix that is not finite, or does not converge,
    gives NaN throughout.
    """
    return EighResult(*call(operations.EIGH, (a,), (UPLO, precision)))


def eigh_ex(
    a: Array, *, UPLO: Triangle = "L", precision: Precision = "full"
) -> EighExResult[Array]:
    """`eigh`, with an int32 `info` per matrix: 0, or 1 for a matrix that failed."""
    return EighExResult(*call(operations.EIGH_EX, (a,), (UPLO, precision)))


def eigvalsh(a: Array, *, UPLO: Triangle = "L", precision: Precision = "full") -> Array:
    """The eigenvalues of `eigh`, without the cost of the vectors."""
    return call(operations.EIGVALSH, (a,), (UPLO, precision))[0]


def matrix_function(
    a: Array, f: Callable[[Array], Array], *, UPLO: Triangle = "L", precision: Precision = "full"
) -> Array:
    """`V f(w) Vᴴ`, where `w` and `V` are the results of `eigh`.

    `f` is an elementwise function of `a`'s framework, and gets all the eigenvalues, `(..., n)`, at
    once. Where f′ is finite, the first derivative is right at equal and nearly equal eigenvalues
    too, and reaches the values that `f` closes over.
    """
    if not callable(f):
        raise TypeError(f"{operations.MATRIX_FUNCTION}: needs a function as f; got {f!r}")
    w, v = call(operations.MATRIX_FUNCTION, (a,), (UPLO, precision))
    return apply_function(f, a, w, v)


def solve_triangular(
    a: Array,
    b: Array,
    *,
    upper: bool = False,
    adjoint: bool = False,
    left: bool = True,
    precision: Precision = "full",
) -> Array:
    """X with `A X = B`, or `Aᴴ X = B` if `adjoint`, for a triangular A and `b` of `(..., n, k)`.

    Without `left`, it solves `X A = B` for `b` of `(..., k, n)`. Reads only the named triangle.
    Batches broadcast. A solution that is not finite is NaN throughout its vector.
    """
    x: Array = solve(operations.SOLVE_TRIANGULAR, a, b, (upper, adjoint, left, precision))
    return x


def cho_solve(
    factor: Array, b: Array, *, upper: bool = False, precision: Precision = "full"
) -> Array:
    """X with `L Lᴴ X = B`, or `Uᴴ U X = B` if `upper`, from the result of `cholesky`.

    In all else it is like `solve_triangular`.
    """
    x: Array = solve(operations.CHO_SOLVE, factor, b, (upper, precision))
    return x
