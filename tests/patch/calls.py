"""A call to each of PyTorch's operators with each option and layout, and how to compare them."""

import functools
import itertools

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from tests.support.smooth import gaussian

linalg, BOTH = torch.linalg, (False, True)

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.mT.contiguous().mT,
    "adjoint": lambda x: x.mH.contiguous().resolve_conj().mH,
    "conjugate": lambda x: x.conj().resolve_conj().conj(),
    "gaps": lambda x: torch.stack([x, x], -1)[..., 0],
}


def _draw(dtype, device, layout, *shape, diagonal=0):
    x = torch.tensor(gaussian(shape, dtype, len(shape) + shape[-1]), device=device)
    return layout(x + diagonal * torch.eye(*shape[-2:], device=device))


def calls(dtype, device, layout):
    """(function, operands, options) for every operator and option."""
    draw = functools.partial(_draw, dtype, device, layout)
    a = draw(2, 4, 4, diagonal=9)
    for upper in BOTH:
        yield linalg.cholesky_ex, [a], {"upper": upper, "check_errors": upper}
        yield linalg.cholesky, [a[0]], {"upper": upper}
        yield linalg.eigh, [a], {"UPLO": "Lu"[upper]}
        yield linalg.eigvalsh, [a], {"UPLO": "lU"[upper]}
        factor = layout(linalg.cholesky(a, upper=upper).contiguous())
        yield torch.cholesky_inverse, [factor], {"upper": upper}
        for b in (draw(2, 4, 3), draw(4, 1), draw(3, 1, 4, 2)):
            yield torch.cholesky_solve, [b, factor], {"upper": upper}
    for upper, flag, unit in itertools.product(BOTH, repeat=3):
        options = {"upper": upper, "unitriangular": unit}
        for m, b in ((a, (2, 4, 3)), (a[0], (3, 4, 1)), (a, (4, 2))):
            side = draw(*b) if flag else draw(*b[:-2], b[-1], 4)
            yield linalg.solve_triangular, [m, side], options | {"left": flag}
            yield torch.triangular_solve, [draw(*b), m], options | {"transpose": flag}
    for x in (draw(2, 5, 3), draw(3, 5), draw(5, 1)):
        for mode in ("reduced", "complete", "r"):
            yield linalg.qr, [x], {"mode": mode}
        yield torch.geqrf, [x], {}
    h, tau = torch.geqrf(draw(2, 5, 3))
    yield linalg.householder_product, [layout(h.contiguous()), tau[:, :2]], {}
    for left, transpose in itertools.product(BOTH, repeat=2):
        c = draw(2, 5, 2) if left else draw(2, 2, 5)
        yield torch.ormqr, [layout(h.contiguous()), tau, c], {"left": left, "transpose": transpose}
    yield from general_calls(dtype, device, layout)
    yield from svd_calls(dtype, device, layout)


def general_calls(dtype, device, layout):
    """Those of the LU family."""
    draw = functools.partial(_draw, dtype, device, layout)
    a = draw(2, 4, 4, diagonal=1)
    for x in (a, a[0], draw(3, 1, 1)):
        for function in (linalg.inv, linalg.inv_ex, linalg.det, linalg.slogdet):
            yield function, [x], {}
    for x in (a, draw(2, 5, 3), draw(3, 5), draw(5, 1)):
        for function in (linalg.lu, linalg.lu_factor, linalg.lu_factor_ex):
            yield function, [x], {}
    for m, b in ((a, (2, 4, 3)), (a[0], (3, 4, 1)), (a, (4, 3)), (a, (3, 1, 4, 2)), (a, (1, 4, 1))):
        factor, pivots = linalg.lu_factor(m)
        for left in BOTH:
            side = draw(*b) if left else draw(*b[:-2], b[-1], 4)
            yield linalg.solve_ex, [m, side], {"left": left, "check_errors": left}
            for adjoint in BOTH:
                operands = [layout(factor.contiguous()), pivots, side]
                yield linalg.lu_solve, operands, {"left": left, "adjoint": adjoint}
    for m, vectors in ((a, draw(2, 4)), (a, draw(2, 4)[0]), (a[0], draw(2, 4)[0])):
        yield linalg.solve, [m, vectors], {}


def svd_calls(dtype, device, layout):
    """Those of the SVD and of least squares."""
    draw = functools.partial(_draw, dtype, device, layout)
    for x in (draw(2, 4, 4), draw(2, 5, 3), draw(3, 5), draw(5, 1), draw(1, 3)):
        for full in BOTH:
            yield linalg.svd, [x], {"full_matrices": full}
        yield linalg.svdvals, [x], {}
        yield linalg.pinv, [x], {}
    for a, b in (
        ((2, 5, 3), (2, 5, 4)),
        ((2, 5, 3), (2, 5)),
        ((1, 5, 3), (2, 5, 1)),
        ((2, 3, 5), (1, 3, 2)),
        ((3, 17), (3,)),  # Alone, a smaller one goes to the original.
        ((17, 17), (17, 2)),
    ):
        side = draw(*b) if len(b) > 1 else draw(2, *b)[0]
        yield linalg.lstsq, [draw(*a, diagonal=3), side], {"driver": "gels"}


def assert_alike(function, got, expected, message=None, views=True):
    assert type(got) is type(expected)
    for i, (x, y) in enumerate(zip(tree_leaves(got), tree_leaves(expected), strict=True)):
        assert x.stride() == y.stride() or x.numel() == 0, message
        lazily_conjugated = function is linalg.svd and i == 2 and y.is_cuda  # docs/drop-in.md
        assert x.is_conj() == (y.is_conj() and not lazily_conjugated), message
        assert x._is_view() == y._is_view() or not views, message
        if function is linalg.svd and i != 1:  # Beyond the k-th, vectors have a free basis.
            x, y = (z.narrow(-1 - i // 2, 0, got.S.shape[-1]) for z in (x, y))
        if function is linalg.svd or (function is linalg.eigh and i == 1):  # Phases are free.
            x, y = x.abs(), y.abs()
        assert_close(x, y, msg=lambda text: f"{message}: {text}")


def assert_served(patch):
    assert {row.refusal for row in patch.report().rows} == {""}, patch.report()
