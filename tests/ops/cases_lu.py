"""LU with partial pivoting, and the solutions, inverses and determinants that follow from it."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
import torch

from benchmarks.families import RECTANGULAR
from benchmarks.residuals import adjoint, double, power_of_two, product_minus
from jaxlinalg._core.description import Spec
from tests.ops.cases_triangular import TimedSolve, gaussian_entries
from tests.support.case import Benchmark, Form
from tests.support.large import multiprocessors


def _unitary(d):
    return np.linalg.qr(d.noise()).Q


def _scaled(power):
    """Matrices that lie near one end of the dtype's range, and their inverses near the other."""
    return lambda d: _unitary(d) * float(np.finfo(d.dtype).max) ** power


def _of_unit_volume(d):
    return _unitary(d) * np.geomspace(0.5, 2, d.rows) @ _unitary(d)


def _halves(power):
    """Columns whose product passes one end of the range halfway, and comes back."""

    def draw(d):
        signs = np.sign((d.cols - 1) / 2 - np.arange(d.cols))
        return _of_unit_volume(d) * float(np.finfo(d.dtype).max) ** (power * signs)

    return draw


_GRADED = ("columns_down", "columns_up", "rows_down", "rows_up", "extreme_columns")
REGULAR = {name: RECTANGULAR[name] for name in ("random", "exchange", *_GRADED)} | {
    "ill_conditioned": lambda d: _unitary(d) * np.geomspace(1, 200 * d.eps, d.rows) @ _unitary(d),
    "near_overflow": _scaled(0.9),
    "near_underflow": _scaled(-0.8),
}
# Their determinants are in range at any size.
MODERATE = {
    "random": _of_unit_volume,
    "exchange": RECTANGULAR["exchange"],
    "permutation": lambda d: d.rng.permutation(np.eye(d.rows)),
    "near_overflow": _halves(0.7),
    "near_underflow": _halves(-0.7),
}


def rows_in_order(pivots, rows):
    """The row of A that each row of P A is, for a batch of LAPACK's swaps."""
    order, each = np.tile(np.arange(rows), (len(pivots), 1)), np.arange(len(pivots))
    for step, other in enumerate(pivots.T):
        order[each, step], order[each, other] = order[each, other], order[each, step].copy()
    return order


def triangles(factor):
    rows, k = factor.shape[-2], min(factor.shape[-2:])
    return np.tril(factor[..., :k], -1) + np.eye(rows, k), np.triu(factor[..., :k, :])


def getrf(a):
    """Without SciPy's warning for a singular matrix."""
    return scipy.linalg.get_lapack_funcs("getrf", [a])(a)[:2]


def _column_scales(a):
    return power_of_two(abs(double(a)).max(-2, keepdims=True))


def system_error(norm, a, x, b):
    """With A's columns on one scale, on which partial pivoting does not depend."""
    scales = _column_scales(a)
    return _error_of_scaled(norm, double(a) / scales, double(x) * scales.mT, b)


def _error_of_scaled(norm, a, x, b):
    """A X - B beside the size of its terms, for an A of order one."""
    size = power_of_two(abs(x).max((1, 2), keepdims=True))
    x, b = x / size, double(b) / size
    terms = np.linalg.matrix_norm(a, keepdims=True) * abs(x) / np.sqrt(a.shape[-1]) + abs(b)
    return norm.relative(product_minus(a, x, b), terms)


class _General(Form):
    largest = (32768, 32768)
    square = True
    draws = REGULAR
    scalable = ("random",)
    scratch = (2.01, 1)  # A factor that is not returned, as much again, and their alignment.

    def info_at(self, place):
        return place[1] + 1


class LuFactor(_General):
    op = "lu_factor"
    square = False
    draws = RECTANGULAR
    scratch = (1, 1)

    def results(self, shape, dtype):
        return [(shape, dtype), ((min(shape),), "int32")]

    def lapack(self, a):
        return getrf(a)

    def residual(self, norm, a, factor, pivots):
        """P A - L U beside |L| |U|, which allows for the pivots' growth."""
        rows, scales = a.shape[1], _column_scales(a)
        valid = ((pivots >= np.arange(pivots.shape[1])) & (pivots < rows)).all(1)
        order = rows_in_order(pivots.clip(0, rows - 1), rows)
        lower, upper = triangles(double(factor))
        bounded = abs(lower).max((1, 2)) <= (1.415 if a.dtype.kind == "c" else 1.001)
        permuted = np.take_along_axis(double(a) / scales, order[..., None], 1)
        missed = product_minus(lower, upper / scales, permuted)
        error = norm.relative(missed, abs(lower) @ abs(upper / scales))
        return np.where(valid & bounded, error, np.inf)


@dataclass(frozen=True)
class Solve(_General):
    vectors: int = 2  # How many right-hand sides the generic tests give it.

    op = "solve"
    has_info = True

    def operands(self, a):
        """The right-hand sides' scale keeps the solution in range."""
        scales = np.sqrt(np.sqrt(_column_scales(a)))
        b = gaussian_entries(np.random.default_rng(a.shape), (*a.shape[:2], self.vectors), a.dtype)
        b *= scales.max(-1, keepdims=True) * scales.min(-1, keepdims=True)
        return a, b.astype(a.dtype)

    def arguments(self, shape, dtype):
        return [(shape, dtype), self.results(shape, dtype)[0]]

    def results(self, shape, dtype):
        return [((shape[0], self.vectors), dtype), ((), "int32")]

    def route(self, shape, dtype, device):
        """For its own number of vectors."""
        items = self.arguments(shape[-2:], np.dtype(dtype).name)
        return self.plan([Spec((*shape[:-2], *s), d) for s, d in items], device)[1].route

    def lapack(self, a, b):
        return [scipy.linalg.lu_solve(getrf(a), b)]

    def residual(self, norm, a, b, x):
        return system_error(norm, a, x, b)

    def pivot_faults(self, steps):
        return [(0, (slice(None), k), 0.0, k + 1) for k in steps]

    def launches(self, dtype, device):
        for n in (3, 13, 29, 50, 270):
            yield replace(self, vectors=35), 3, (n, n), "many vectors"
        for n in (3, 7, 13, 29) if dtype == "float32" else ():
            yield self, 256 * multiprocessors(device) // n + 1, (n, n), "many"


class LuSolve(Solve):
    op = "lu_solve"
    has_info = False
    scratch = (1, 1)

    def operands(self, a):
        factor, pivots = LU_FACTOR.reference(a)
        b = super().operands(a)[1]
        if self.options.get("adjoint"):  # Or a row's terms could overflow, as in LAPACK.
            b = (b / abs(b).max((1, 2), keepdims=True) * _column_scales(a).mT).astype(a.dtype)
        return factor, pivots, b

    def arguments(self, shape, dtype):
        return [(shape, dtype), (shape[:1], "int32"), *self.results(shape, dtype)]

    def results(self, shape, dtype):
        return super().results(shape, dtype)[:1]

    def lapack(self, factor, pivots, b):
        return [scipy.linalg.lu_solve((factor, pivots), b, 2 * self.options.get("adjoint", 0))]

    def residual(self, norm, factor, pivots, b, x):
        (lower, upper), scales = triangles(double(factor)), _column_scales(np.triu(factor))
        order = np.argsort(rows_in_order(pivots, b.shape[1]))[..., None]
        a = np.take_along_axis(product_minus(lower, upper / scales, 0), order, 1)
        if self.options.get("adjoint"):
            return _error_of_scaled(norm, adjoint(a), double(x), b / scales.mT)
        return _error_of_scaled(norm, a, x * scales.mT, b)

    def other_faults(self, shape):
        return [(1, shape[0] // 2, row, 0) for row in (-1, shape[0], 2**31 - 1)]

    def pivot_faults(self, steps):
        return [(0, (k, k), 0.0, 0) for k in steps]


class Inv(_General):
    op = "inv"
    has_info = True
    pivot_faults = Solve.pivot_faults

    def results(self, shape, dtype):
        return [(shape, dtype), ((), "int32")]

    def lapack(self, a):
        return [scipy.linalg.lu_solve(getrf(a), np.eye(len(a), dtype=a.dtype))]

    def residual(self, norm, a, x):
        """The better of A X - I and X A - I: a stable inverse promises only one."""
        identity = np.eye(a.shape[-1])
        right, left = system_error(norm, a, x, identity), system_error(norm, a.mT, x.mT, identity)
        return np.fmin(right, left)


def _product_of_pivots(factor, pivots):
    signs = np.where(pivots == np.arange(pivots.shape[-1]), 1, -1).astype(np.longdouble)
    return (factor.diagonal(0, -2, -1) * signs).prod(-1)


def _exact_determinant(a):
    """A long double and a power of two, corrected for the factors' rounding. And the condition."""
    scales = _column_scales(a)
    a = double(a) / scales
    factor, pivots = LU_FACTOR.reference(a)
    permuted = np.take_along_axis(a, rows_in_order(pivots, a.shape[-1])[..., None], 1)
    inverse = np.linalg.inv(permuted)
    correction = np.einsum("bij,bji->b", inverse, product_minus(*triangles(factor), permuted))
    units = power_of_two(abs(factor.diagonal(0, -2, -1)))[:, None]
    product = _product_of_pivots(factor / units, pivots)
    exponent = (np.log2(scales) + np.log2(units)).sum((1, 2)).astype(np.longdouble)
    condition = np.linalg.matrix_norm(a) * np.linalg.matrix_norm(inverse)
    return product - product * correction, exponent, condition


class Det(_General):
    op = "det"
    draws = MODERATE
    scalable = ()
    strict = True

    def results(self, shape, dtype):
        return [((), dtype)]

    def empty_results(self, shape, dtype):
        one, *others = super().empty_results(shape, dtype)
        return [one + 1, *others]

    def lapack(self, a):
        """Not NumPy's, which goes through the logarithm."""
        return [_product_of_pivots(*getrf(a)).astype(a.dtype)]

    def residual(self, norm, a, determinant):
        """The least relative change of A that would explain it."""
        exact, exponent, condition = _exact_determinant(a)
        return (abs(determinant / (exact * np.exp2(exponent)) - 1) / condition).astype(float)


class Slogdet(Det):
    op = "slogdet"
    draws = REGULAR | {"gaussian": REGULAR["random"], "random": lambda d: 3 * _of_unit_volume(d)}
    scalable = ("random", "gaussian")

    def results(self, shape, dtype):
        return [((), dtype), ((), np.finfo(dtype).dtype.name)]

    def lapack(self, a):
        return list(np.linalg.slogdet(a))

    def residual(self, norm, a, sign, logarithm):
        """As the determinant's, but for the rounding of a large logarithm."""
        exact, exponent, condition = _exact_determinant(a)
        due = np.log(abs(exact)) + exponent * np.log(np.longdouble(2))
        turned, moved = abs(sign - exact / abs(exact)), abs(logarithm - due)
        errors = [turned / condition, moved / (condition + abs(due)), abs(abs(double(sign)) - 1)]
        return np.max(errors, 0).astype(float)


def _system_error(measures, a, x, b):
    terms = measures.size(a) * measures.size(x) / a.shape[-1] ** 0.5 + measures.size(b)
    return measures.size(measures.product_minus(a, x, b)) / terms


def _changes(noise, a, *others):
    """dA = A M moves a solution or an inverse by -M X."""
    m = noise(*a.shape)
    return a @ m, [-m @ others[-1]]


class TimedGeneralSolve(TimedSolve):
    changes = staticmethod(_changes)

    def operands(self, noise, rows, cols):
        return noise(rows), noise(cols)

    def multiply_adds(self, rows, cols):
        return rows**3 / 3 + rows**2 * cols

    def residual(self, measures, a, b, x):
        return _system_error(measures, a, x, b)

    def torch_peer(self):
        return lambda a, b: torch.linalg.solve_ex(a, b).result  # It does not wait for the device.


class TimedInv(Benchmark):
    changes = staticmethod(_changes)

    def multiply_adds(self, rows, cols):
        return rows**3

    def residual(self, measures, a, x):
        identity = torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)
        right = _system_error(measures, a, x, identity)
        return right.minimum(_system_error(measures, a.mT, x.mT, identity))

    def torch_peer(self):
        return lambda a: torch.linalg.inv_ex(a).inverse


POSITION = 6
FORMS = [
    SOLVE := Solve("solve"),
    INV := Inv("inv"),
    LU_FACTOR := LuFactor("lu_factor"),
    LU_SOLVE := LuSolve("lu_solve"),
    LU_SOLVE_ADJOINT := LuSolve("lu_solve_adjoint", {"adjoint": True}),
    DET := Det("det"),
    SLOGDET := Slogdet("slogdet"),
]
BENCHMARKS = [TimedGeneralSolve(SOLVE), TimedInv(INV)]
