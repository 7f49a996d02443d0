"""PyTorch's operators under `patch()`, beside the originals: results, errors and failure."""

import warnings

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

import jaxlinalg
from jaxlinalg._core import serving
from tests.patch.calls import BOTH, LAYOUTS, assert_alike, calls
from tests.support.smooth import gaussian

pytestmark = pytest.mark.filterwarnings("ignore:torch.(triangular_solve|lu)")
linalg = torch.linalg


def changed(x):
    return 2 * x if x.is_contiguous() and x.dtype != torch.int32 else x


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_are_the_originals(forward_backend, dtype, layout):
    listed = list(calls(dtype, forward_backend.device, LAYOUTS[layout]))
    expected = [function(*operands, **options) for function, operands, options in listed]
    with jaxlinalg.patch():  # A later call with the same layouts may take a shortcut.
        for function, operands, options in listed:
            function(*map(changed, operands), **options)
    with jaxlinalg.patch() as patch:
        got = [function(*operands, **options) for function, operands, options in listed]
    for (function, operands, options), *pair in zip(listed, got, expected, strict=True):
        assert_alike(function, *pair, (function.__name__, [x.shape for x in operands], options))
    rows = patch.report().rows
    assert sum(row.calls for row in rows if not row.refusal) == len(listed), patch.report()


@pytest.mark.parametrize("sized", BOTH)
def test_out(device, sized):
    for function, operands, options in calls("complex64", device, LAYOUTS["rows"]):
        plain = function(*operands, **options)

        def into(plain=plain, function=function, operands=operands, options=options):
            outs = tuple(x.new_zeros(x.shape if sized else 0) for x in tree_leaves(plain))
            results = function(*operands, **options, out=outs if len(outs) > 1 else outs[0])
            assert all(x is y for x, y in zip(tree_leaves(results), outs, strict=True))
            # With left=False, the originals set the conjugate bit of the caller's tensor.
            return tree_map(torch.resolve_conj, results)

        expected = into()
        with jaxlinalg.patch() as patch:
            assert_alike(function, into(), expected, (function.__name__, options))
        assert [row.refusal for row in patch.report().rows] == [""], function


def test_a_large_batch_shares_its_matrix(device):
    a = torch.tensor(gaussian((128, 128), "float64"), device=device) / 128 + torch.eye(
        128, device=device
    )
    b = torch.tensor(gaussian((300, 128, 2), "float64"), device=device)
    functions = [
        lambda: linalg.solve_triangular(a, b, upper=True),
        lambda: torch.cholesky_solve(b, a.tril()),
        lambda: linalg.solve(a, b),
    ]
    for function in functions:
        expected = function()
        with jaxlinalg.patch() as patch:
            assert_alike(None, function(), expected)
        assert [row.refusal for row in patch.report().rows] == [""]


def test_one_tensor_as_both_operands_teaches_no_shortcut(device):
    a, b = (torch.tensor(gaussian((2, 7, 7), "float64", seed), device=device).mT for seed in (0, 1))
    expected = linalg.solve_triangular(a, b, upper=True)
    with jaxlinalg.patch():
        linalg.solve_triangular(a, a, upper=True)
        assert_close(linalg.solve_triangular(a, b, upper=True), expected)


@pytest.mark.parametrize(
    "shape", [(2, 5, 3), (2, 3, 5), (4, 4), (1, 3), (3, 1), (2, 3, 4), (9, 40, 35), (9, 35, 40)]
)
@pytest.mark.parametrize("full", BOTH)
def test_an_svd_can_have_the_strides_that_inductor_expects_of_a_gpu(
    forward_backend, shape, full, monkeypatch
):
    monkeypatch.setattr("jaxlinalg._torch.aten_svd.has_row_major_vh", lambda a: True)
    monkeypatch.setattr("jaxlinalg._torch.patch._known", {})
    with FakeTensorMode():
        expected = linalg.svd(torch.empty(shape, device="cuda"), full)
    a, k = torch.tensor(gaussian(shape, "float64"), device=forward_backend.device), min(shape[-2:])
    with jaxlinalg.patch():
        for _ in range(2):
            u, s, vh = linalg.svd(a, full)
            assert [x.stride() for x in (u, s, vh)] == [x.stride() for x in expected]
            assert_close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a)


def outcome(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = [(x.shape, x.dtype) for x in tree_leaves(function())]
        except Exception as error:
            found = type(error), str(error)
    return found, [str(warning.message) for warning in caught]


def test_errors_and_warnings_are_the_originals(device):
    eye, wide = torch.eye(3, device=device), torch.ones(2, 3, device=device)
    pivots = linalg.lu_factor(eye).pivots
    functions = [
        *(lambda x=x: linalg.cholesky(x) for x in (eye.int(), eye.half(), wide, eye[0], -eye)),
        lambda: linalg.cholesky_ex(-eye[None], check_errors=True),
        lambda: linalg.cholesky(eye[:0, :0]),
        lambda: linalg.cholesky(eye, out=eye.double()),
        lambda: linalg.cholesky(eye, out=wide.clone()),
        lambda: linalg.eigh(eye, "x"),
        lambda: linalg.eigh(eye * torch.nan),
        lambda: linalg.eigvalsh(eye * torch.inf),
        lambda: linalg.qr(eye, "raw"),
        lambda: linalg.householder_product(wide, wide[:, 0]),
        lambda: linalg.householder_product(eye, eye[0].double()),
        lambda: torch.ormqr(eye, eye[0], wide),
        lambda: torch.ormqr(eye, eye[0, :1], eye),
        lambda: linalg.solve_triangular(eye, eye[0], upper=True),
        lambda: linalg.solve_triangular(eye, eye.double(), upper=True),
        lambda: linalg.solve_triangular(eye.expand(2, 3, 3), eye.expand(4, 3, 3), upper=True),
        lambda: torch.cholesky_solve(wide, eye),
        lambda: torch.cholesky_inverse(0 * eye),
        *(
            lambda f=f, x=x: f(x)
            for f in (linalg.inv, linalg.det, linalg.slogdet, linalg.lu, linalg.lu_factor)
            for x in (eye.int(), eye.half(), wide, eye[0], eye[0, 0], 0 * eye[None], eye[:0, :0])
        ),
        *(
            lambda f=f, x=x, left=left: f(eye, x, left=left)
            for f in (linalg.solve, lambda a, b, left: linalg.lu_solve(a, pivots, b, left=left))
            for x in (
                eye.double(),
                wide,
                wide.T,
                eye[0],
                eye[0, 0],
                eye[:, :0],
                eye.expand(0, 3, 3),
            )
            for left in BOTH
        ),
        lambda: linalg.solve(0 * eye, eye),
        lambda: linalg.solve(eye[:1, :1], eye[0, :1], left=False),
        lambda: linalg.solve(eye.expand(2, 3, 3), eye.expand(4, 3, 3)),
        lambda: linalg.solve(eye, eye, out=eye.double()),
        lambda: linalg.solve_ex(0 * eye[None], eye, check_errors=True),
        lambda: linalg.inv_ex(0 * eye, check_errors=True),
        lambda: linalg.lu_factor_ex(0 * wide, check_errors=True),
        lambda: linalg.lu_factor(eye, pivot=False),
        *(lambda x=x: linalg.lu_solve(eye, x, eye) for x in (pivots.long(), pivots[None])),
        *(
            lambda f=f, x=x: f(x)
            for f in (linalg.svd, linalg.svdvals, linalg.pinv)
            for x in (eye.int(), eye.half(), eye[0], eye[:0], eye * torch.nan)
        ),
        lambda: linalg.svd(eye, driver="gesvd"),
        *(
            lambda a=a, b=b: linalg.lstsq(a, b, driver="gels")
            for a in (eye, eye[None], eye[0], eye * eye[0], eye[:, :0])
            for b in (eye, eye.double(), wide, eye[0], eye[0, 0], eye[:, :0], eye.expand(2, 3, 3))
        ),
        lambda: linalg.lu_solve(eye.cpu(), 0 * pivots.cpu(), eye.cpu()),
    ]
    expected = [outcome(function) for function in functions]
    with jaxlinalg.patch():
        assert [outcome(function) for function in functions] == expected


@pytest.mark.gpu
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("function", [linalg.svd, linalg.svdvals, linalg.pinv])
@pytest.mark.parametrize("shape", [(3, 3), (4, 32, 32), (4, 2, 32), (4, 33, 8), (4, 8, 33)])
def test_an_svd_on_a_gpu_raises_just_where_the_original_does(shape, function, bad):
    a = torch.ones(shape, device="cuda").triu()
    a[..., -1, 0] = bad
    expected, _ = outcome(lambda: function(a))
    with jaxlinalg.patch():
        assert outcome(lambda: function(a))[0] == expected


@pytest.mark.gpu
def test_a_small_svd_on_a_gpu_does_not_wait_and_fails_alone():
    a = torch.eye(3, device="cuda").repeat(2, 1, 1)
    a[0, 2, 0] = torch.nan
    with jaxlinalg.patch():
        torch.cuda.set_sync_debug_mode("error")
        try:
            results = torch.ops.aten._linalg_svd(a)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert all(x[0].isnan().all() and x[1].isfinite().all() for x in results)


@pytest.mark.parametrize("upper", BOTH)
def test_a_loss_that_masks_a_failed_cholesky(forward_backend, upper):
    a = torch.tensor([[[4.0, 1], [1, 3]], [[4, 4], [4, 1]]], device=forward_backend.device)

    def run(a):
        scale = torch.ones((), device=a.device, requires_grad=True)
        factor, info = linalg.cholesky_ex(scale * a, upper=upper)
        return factor[1, 0, 0], info, *torch.autograd.grad(factor[info == 0].sum(), scale)

    expected = run(a.cpu())  # The original's batched GPU kernel leaves NaN.
    with jaxlinalg.patch():
        assert_close(run(a), expected, check_device=False)


def test_a_solve_keeps_what_comes_before_a_zero_pivot(forward_backend):
    a = torch.diag(torch.tensor([2.0, 4, 0], device=forward_backend.device))
    with jaxlinalg.patch():
        x = linalg.solve_triangular(a, torch.ones_like(a[:, :1]), upper=False)
    assert x[:2, 0].tolist() == [0.5, 0.25]
    assert not x[2].isfinite()


OPINFO = [
    *("linalg.cholesky", "linalg.cholesky_ex", "linalg.eigh", "linalg.eigvalsh", "linalg.qr"),
    *("geqrf", "linalg.householder_product", "ormqr", "linalg.solve_triangular"),
    *("triangular_solve", "cholesky_solve", "cholesky_inverse", "linalg.svd", "linalg.svdvals"),
]
GENERAL_OPINFO = [
    *("linalg.solve", "linalg.solve_ex", "linalg.inv", "linalg.inv_ex", "linalg.det", "logdet"),
    *("linalg.slogdet", "linalg.lu", "linalg.lu_factor", "linalg.lu_factor_ex", "linalg.lu_solve"),
    *("lu", "lu_solve", "linalg.tensorsolve", "linalg.tensorinv", "linalg.matrix_power"),
    *("linalg.cond", "linalg.pinv"),
]


@pytest.fixture
def op_db(monkeypatch):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    monkeypatch.setattr(serving, "SLOWER", "")  # Serve those that the original does faster too.
    monkeypatch.setattr("jaxlinalg._torch.patch._known", {})
    return op_db


def refusals(patch):
    return {row.refusal for row in patch.report().rows} - {"empty", "pivot=False was asked for"}


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_pytorchs_own_samples(forward_backend, dtype, op_db):
    for op in (op for op in op_db if op.name in OPINFO + GENERAL_OPINFO):
        samples = list(op.sample_inputs(forward_backend.device, dtype))
        expected = [op(s.input, *s.args, **s.kwargs) for s in samples]
        with jaxlinalg.patch() as patch:
            got = [op(s.input, *s.args, **s.kwargs) for s in samples]
        assert refusals(patch) == {""}, op.name
        for sample, *pair in zip(samples, got, expected, strict=True):
            assert_alike(op.op, *pair, (op.name, sample.summary()))


def derivatives(op, sample):
    """The first in forward and in reverse mode, which reuse the saved factors, and the second."""
    arguments = [sample.input, *sample.args]
    places = [i for i, x in enumerate(arguments) if getattr(x, "requires_grad", False)]
    operands = tuple(arguments[i] for i in places)

    def loss(*operands):
        given = dict(enumerate(arguments)) | dict(zip(places, operands, strict=True))
        results = tree_leaves(op(*given.values(), **sample.kwargs))
        return sum(x.real.tanh().sum() for x in results if x.dtype != torch.int32)

    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(x.detach(), x.detach().cos()) for x in operands]
        slope = forward_ad.unpack_dual(loss(*duals)).tangent
    if not (value := loss(*operands)).requires_grad:
        return slope
    first = torch.autograd.grad(value, operands)
    again = torch.autograd.grad(loss(*operands), operands, create_graph=True)
    norm = sum(x.abs().square().sum() for x in again)
    if not norm.requires_grad:
        return slope, first
    return slope, first, torch.autograd.grad(norm, operands, allow_unused=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_derivatives_of_pytorchs_own_samples(forward_backend, dtype, op_db):
    for op in (op for op in op_db if op.name in GENERAL_OPINFO):
        samples = list(op.sample_inputs(forward_backend.device, dtype, requires_grad=True))
        samples = [sample for sample in samples if sample.input.numel()]
        expected = [derivatives(op, sample) for sample in samples]
        with jaxlinalg.patch() as patch:
            got = [derivatives(op, sample) for sample in samples]
        assert refusals(patch) == {""}, op.name
        assert_close(got, expected, msg=lambda text, op=op: f"{op.name}: {text}")
