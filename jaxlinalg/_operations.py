"""Each operation's description: its operands, options, checks and results."""

from collections.abc import Sequence
from dataclasses import replace

from jaxlinalg._description import Choice, Operand, Operation, Spec
from jaxlinalg._namespace import Named

Items = Sequence[Spec]

MAX_CHOLESKY = 32768
MAX_EIGH = 16384
MAX_QR_SHORT_SIDE = 16384
MAX_QR_LONG_SIDE = 2**31 - 1

_A = (Operand("a", rank=2),)
_INFO = Spec((), "int32")
_PRECISION = Choice("precision", ("full", "fast"))
_UPPER = Choice("upper", (False, True))
_ADJOINT = Choice("adjoint", (False, True))
_LEFT = Choice("left", (False, True))
_UPLO = Choice("UPLO", ("L", "U"))
_MODE = Choice("mode", ("reduced", "complete", "r"))


def _square(a: Spec, limit: int) -> Spec:
    rows, cols = a.shape
    if rows != cols:
        raise ValueError("needs square matrices, of shape (..., n, n)")
    if rows > limit:
        raise ValueError(f"needs n of at most {limit}")
    return a


def _qr_sides(a: Spec) -> tuple[int, int, int]:
    rows, cols = a.shape
    if min(rows, cols) > MAX_QR_SHORT_SIDE or max(rows, cols) > MAX_QR_LONG_SIDE:
        raise ValueError(
            f"needs a shorter side of at most {MAX_QR_SHORT_SIDE} "
            f"and a longer side of at most {MAX_QR_LONG_SIDE}"
        )
    return rows, cols, min(rows, cols)


def _cholesky(items: Items, options: Named) -> tuple[Spec, ...]:
    return (_square(items[0], MAX_CHOLESKY),)


def _qr(items: Items, options: Named) -> tuple[Spec, ...]:
    (a,) = items
    rows, cols, k = _qr_sides(a)
    inner = rows if options["mode"] == "complete" else k
    q, r = Spec((rows, inner), a.dtype), Spec((inner, cols), a.dtype)
    return (r,) if options["mode"] == "r" else (q, r)


def _geqrf(items: Items, options: Named) -> tuple[Spec, ...]:
    (a,) = items
    _, _, k = _qr_sides(a)
    return a, Spec((k,), a.dtype)


def _householder_product(items: Items, options: Named) -> tuple[Spec, ...]:
    h, tau = items
    rows, _, k = _qr_sides(h)
    if tau.dtype != h.dtype:
        raise TypeError("needs the same dtype in h and tau")
    if tau.shape[0] > k:
        raise ValueError(f"needs at most min(rows, cols) = {k} reflectors in tau")
    return (Spec((rows, k), h.dtype),)


def _eigvalsh(items: Items, options: Named) -> tuple[Spec, ...]:
    a = _square(items[0], MAX_EIGH)
    real = {"complex64": "float32", "complex128": "float64"}.get(a.dtype, a.dtype)
    return (Spec(a.shape[:1], real),)


def _eigh(items: Items, options: Named) -> tuple[Spec, ...]:
    return *_eigvalsh(items, options), items[0]


def _solve(items: Items, options: Named) -> tuple[Spec, ...]:
    a, b = items
    n, left = _square(a, MAX_CHOLESKY).shape[0], options.get("left", True)
    if b.dtype != a.dtype:
        raise TypeError("needs the same dtype in both operands")
    if b.shape[0 if left else 1] != n:
        raise ValueError(
            f"needs b of shape (..., {n}, k)" if left else f"needs b of shape (..., k, {n})"
        )
    return (b,)


def _with_info(plain: Operation) -> Operation:
    return replace(
        plain,
        name=f"{plain.name}_ex",
        results=lambda items, options: (*plain.results(items, options), _INFO),
    )


# XLA copies an input that it may not overwrite, which from this size on adds less than a tenth.
_DONATED_A = (Operand("a", rank=2, alias=0, alias_from=20480**2),)

CHOLESKY = Operation("cholesky", "cholesky", _DONATED_A, (_UPPER, _PRECISION), _cholesky)
CHOLESKY_EX = _with_info(CHOLESKY)
QR = Operation("qr", "qr", _A, (_MODE, _PRECISION), _qr)
GEQRF = Operation("geqrf", "geqrf", _A, (_PRECISION,), _geqrf)
HOUSEHOLDER_PRODUCT = Operation(
    "householder_product",
    "householder_product",
    (Operand("h", rank=2), Operand("tau", rank=1)),
    (_PRECISION,),
    _householder_product,
)
EIGH = Operation("eigh", "eigh", _A, (_UPLO, _PRECISION), _eigh)
EIGH_EX = _with_info(EIGH)
EIGVALSH = Operation("eigvalsh", "eigh", _A, (_UPLO, _PRECISION), _eigvalsh)
# The eigendecomposition that matrix_function starts with, under the name that its errors give.
MATRIX_FUNCTION = replace(EIGH, name="matrix_function")
SOLVE_TRIANGULAR = Operation(
    "solve_triangular",
    "solve_triangular",
    (*_A, Operand("b", rank=2)),
    (_UPPER, _ADJOINT, _LEFT, _PRECISION),
    _solve,
)
CHO_SOLVE = Operation(
    "cho_solve",
    "cho_solve",
    (Operand("factor", rank=2), Operand("b", rank=2)),
    (_UPPER, _PRECISION),
    _solve,
)

# Cholesky's reverse derivative, for eager PyTorch on a GPU. It is no operator or primitive.
CHOLESKY_PULLBACK = Operation(
    "cholesky",
    "cholesky_pullback",
    (Operand("factor", rank=2), Operand("cotangent", rank=2)),
    (_UPPER,),
    _solve,
)

# For jaxlinalg.jax: these factor (A + Aᴴ) / 2, which their kernels form as they read.
SYMMETRIZING = {
    plain: replace(plain, options=(*plain.options, Choice("symmetrize", (False, True))))
    for plain in (CHOLESKY, EIGH, EIGVALSH)
}

OPERATIONS = {
    operation.name: operation
    for operation in (
        CHOLESKY,
        CHOLESKY_EX,
        QR,
        GEQRF,
        HOUSEHOLDER_PRODUCT,
        EIGH,
        EIGH_EX,
        EIGVALSH,
        MATRIX_FUNCTION,
        SOLVE_TRIANGULAR,
        CHO_SOLVE,
    )
}
