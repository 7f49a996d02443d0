"""The SVD and least squares in `jaxlinalg.jax` and `jaxlinalg.torch`, against the originals."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import jaxlinalg.jax
import jaxlinalg.torch
from tests.patch.calls import BOTH, LAYOUTS, assert_alike, svd_calls
from tests.support.backends import place
from tests.support.smooth import gaussian

A, B = gaussian((2, 5, 3), "complex128"), gaussian((2, 5, 2), "complex128", 1)
NEARLY_DEFICIENT = np.diag(np.float32([*[1] * 99, 6e-6]))
GRADED = np.diag([1, 1e-3, 1e-6]).astype("float32")
LOW_RANK = A[0, :, :2] @ A[1, :2]


class TestJax:
    @pytest.fixture(autouse=True)
    def x64(self):
        with jax.enable_x64(True):
            yield

    @staticmethod
    def everything(library, a, b):
        results = [library.svdvals(a), library.svd(a, compute_uv=False), library.pinv(a)]
        for x, options in ((a, {}), (a.mT, {}), (a[:, :3], {"hermitian": True})):
            u, s, vh = library.svd(x, full_matrices=False, **options)
            results += [s, u @ vh]
        results.append(library.pinv(a[:, :3] + a[:, :3].conj().mT, hermitian=True))
        for x, y in ((a[0], b[0]), (a[0], b[0, :, 0]), (a[0].T, b[0, :3])):
            results += library.lstsq(x, y)
        return results

    def assert_alike(self, function, rtol=1e-10):
        for x, y in zip(function(jaxlinalg.jax), function(jnp.linalg), strict=True):
            np.testing.assert_allclose(x, y, rtol=rtol, atol=rtol, strict=True)

    def test_results(self, device, kernels):
        a, b = (place("jax", device, x) for x in (A, B))
        self.assert_alike(lambda library: self.everything(library, a, b))
        assert kernels >= {"svd", "svdvals", "pinv", "lstsq"}
        ours, theirs = jaxlinalg.jax.svd(a), jnp.linalg.svd(a)
        assert (ours._fields, ours.U.shape) == (theirs._fields, theirs.U.shape)

    def test_gradients(self, device):
        a, b = (place("jax", device, x) for x in (A.real, B.real))

        def gradients(library):
            def loss(a, b):
                return sum(jnp.tanh(y).sum() for y in self.everything(library, a, b)[:-3])

            return jax.jit(jax.grad(loss, (0, 1)))(a, b)

        self.assert_alike(gradients)

    @pytest.mark.parametrize("rtol", [None, -1, 0, 1e-2, np.float32(1e-4), jnp.float32(1e-4)])
    def test_tolerances(self, rtol):
        def function(library):
            inverses = library.pinv(GRADED, rtol), library.pinv(GRADED, rcond=rtol)
            return *inverses, *library.lstsq(GRADED, GRADED, rtol)

        self.assert_alike(function, rtol=1e-6)

    def test_the_default_cutoff_is_the_originals(self):
        for library in (jaxlinalg.jax, jnp.linalg):
            assert library.lstsq(NEARLY_DEFICIENT, NEARLY_DEFICIENT)[2] == 99

    @pytest.mark.parametrize("a", [A[0], LOW_RANK, np.tri(5, dtype="int64")])
    def test_residuals_as_numpy_gives_them(self, a):
        self.assert_alike(lambda library: library.lstsq(a, B[0], numpy_resid=True))

    def test_under_strict_promotion(self):
        with jax.numpy_dtype_promotion("strict"):
            self.assert_alike(lambda library: [library.pinv(A), *library.lstsq(A[0], B[0], -1)])

    def test_jit_drops_the_singular_values_that_go_unused(self):
        program = jax.jit(lambda a, b: jaxlinalg.jax.lstsq(a, b)[0]).lower(A[0], B[0]).as_text()
        assert "_lstsq" in program and "_svdvals" not in program

    @pytest.mark.parametrize(
        ("call", "error", "words"),
        [
            (lambda x: x.pinv(A, 0.1, rcond=0.1), ValueError, "only one of rtol and rcond"),
            (lambda x: x.svd(A, hermitian=True), ValueError, "square matrices"),
            (lambda x: x.lstsq(A[:1], B[:1]), TypeError, "takes batches"),
            (lambda x: x.lstsq(A[0], B[0, :4]), ValueError, "lstsq: needs b of shape"),
        ],
    )
    def test_errors(self, call, error, words):
        with pytest.raises(error, match=words):
            call(jaxlinalg.jax)
        with pytest.raises((TypeError, ValueError)):
            call(jnp.linalg)


def _ours(function):
    return getattr(jaxlinalg.torch, function.__name__.removeprefix("linalg_"))


def _assert_same(function):
    got, expected = function(jaxlinalg.torch), function(torch.linalg)
    assert type(got) is type(expected)
    assert_close(tree_leaves(got), tree_leaves(expected))


class TestTorch:
    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_results(self, device, layout):
        for function, operands, options in svd_calls("complex128", device, LAYOUTS[layout]):
            got, expected = (f(*operands, **options) for f in (_ours(function), function))
            if function is torch.linalg.lstsq:  # The original's solution has gaps.
                assert_close(tuple(got), tuple(expected))
            else:
                assert_alike(function, got, expected, views=False)

    def test_out(self, device):
        for function, operands, options in svd_calls("float32", device, LAYOUTS["rows"]):
            call = functools.partial(_ours(function), *operands, **options)
            expected = tree_leaves(call())
            outs = [x.new_empty(0) for x in expected]
            call(out=outs if len(outs) > 1 else outs[0])
            assert_close(outs, expected)

    @pytest.mark.parametrize("driver", [None, "gelsy", "gelsd", "gelss"])
    @pytest.mark.parametrize("a", [A, A[:1], np.stack([A[0], LOW_RANK])], ids=len)
    def test_the_drivers_of_a_cpu(self, driver, a):
        a, b = torch.tensor(a), torch.tensor(B)
        for rcond in (1e-10, 0.5 if driver in ("gelsd", "gelss") else 1e-8):
            ours = jaxlinalg.torch.lstsq(a, b, rcond, driver=driver)
            # PyTorch's gelsy may start from pivots that it has not set, so it is no reference.
            right = torch.linalg.lstsq(a, b, rcond, driver="gelsd")
            assert_close((ours.solution, ours.rank), (right.solution, right.rank))
            filled = right if driver in ("gelsd", "gelss") else [b.real.new_empty(0)] * 4
            assert_close(ours[1::2], tuple(filled[1::2]))

    def test_the_default_cutoff_is_the_originals(self):
        a = torch.tensor(NEARLY_DEFICIENT)
        assert jaxlinalg.torch.lstsq(a, a, driver="gelsd").rank == 99
        assert torch.linalg.lstsq(a, a, driver="gelsd").rank == 99

    def test_lstsq_is_right_at_deficient_rank(self, device):
        a, b = (torch.tensor(x, device=device) for x in (LOW_RANK, B[0]))
        expected = np.linalg.lstsq(LOW_RANK, B[0])[0]
        np.testing.assert_allclose(jaxlinalg.torch.lstsq(a, b).solution.cpu(), expected)

    def test_gels_drops_no_singular_value(self, device):
        a = torch.tensor(GRADED, device=device) ** 2
        _assert_same(lambda library: library.lstsq(a, a, driver="gels"))

    @pytest.mark.parametrize(
        "options",
        [
            *({name: x} for name in ("rcond", "rtol", "atol") for x in (1e-2, 0, -1.0)),
            {},
            {"atol": 1e-2, "rtol": 1e-4},
            {"atol": 1e-13},
            {"rtol": torch.tensor(1e-4)},
        ],
        ids=str,
    )
    def test_tolerances(self, options):
        _assert_same(lambda library: library.pinv(torch.tensor(GRADED) ** 2, **options))

    def test_a_hermitian_pinv_reads_the_lower_triangle(self, device):
        a = torch.tensor(A[:, :3] + np.triu(np.full((3, 3), np.nan), 1), device=device)
        _assert_same(lambda library: library.pinv(a, hermitian=True))

    def test_a_hermitian_pinv_has_the_originals_gradient(self, device):
        a = torch.tensor(A.conj().mT @ A, device=device)
        _assert_same(
            lambda library: torch.func.grad(
                lambda a: library.pinv(a, hermitian=True)[0, 0, 1].real
            )(a)
        )

    def test_the_originals_keywords(self, device):
        a, b = (torch.tensor(x, device=device) for x in (A, B))
        _assert_same(lambda library: library.pinv(input=a))
        _assert_same(lambda library: library.lstsq(input=a, b=b, driver="gels"))

    def test_residuals_under_vmap(self):
        a, b = torch.tensor(A), torch.tensor(B)
        got = torch.vmap(functools.partial(jaxlinalg.torch.lstsq, driver="gelsd"))(a, b)
        assert_close(tuple(got), tuple(torch.linalg.lstsq(a, b, driver="gelsd")))

    def test_vectorized_tangents_of_complex_residuals(self, device):
        assert torch.autograd.gradcheck(
            lambda a, b: jaxlinalg.torch.lstsq(a, b, driver="gels").residuals,
            [torch.tensor(x[0], device=device, requires_grad=True) for x in (A, B)],
            fast_mode=True,
            check_forward_ad=True,
            check_batched_forward_grad=True,
        )

    @pytest.mark.parametrize("compiled", BOTH)
    def test_gradients(self, device, compiled):
        a, b = (torch.tensor(x, device=device, requires_grad=True) for x in (A.real, B.real))

        def loss(library):
            u, s, vh = library.svd(a, full_matrices=False)
            results = u @ vh, s, library.svdvals(a), library.pinv(a), library.lstsq(a, b).solution
            return sum(x.tanh().sum() for x in results)

        ours = torch.compile(loss, backend="aot_eager", fullgraph=True) if compiled else loss
        got, expected = ours(jaxlinalg.torch), loss(torch.linalg)
        assert_close(*(torch.autograd.grad(x, (a, b)) for x in (got, expected)))

    @pytest.mark.parametrize("name", ["svd", "svdvals", "pinv"])
    def test_a_matrix_that_is_not_finite_raises(self, device, name):
        a = torch.tensor(A, device=device)
        a[1, 2, 0] = torch.nan
        with pytest.raises(torch.linalg.LinAlgError, match=r"Batch element 1.*non-finite"):
            getattr(jaxlinalg.torch, name)(a)

    @pytest.mark.parametrize(
        ("call", "words"),
        [
            (lambda x, a: x.svd(a, driver="gesvd"), "driver must be"),
            (lambda x, a: x.svdvals(a.long()), "floating-point"),
            (lambda x, a: x.pinv(a, hermitian=True), "pinv: needs square"),
            (lambda x, a: x.pinv(a[0, 0]), "pinv: needs at least 2 dimensions"),
            (lambda x, a: x.lstsq(a, a, driver="qr"), "driver must be"),
            (lambda x, a: x.lstsq(a[0], a), "as many dimensions"),
            (lambda x, a: x.lstsq(a, a.mT), "lstsq: needs b of shape"),
            (lambda x, a: x.lstsq(a, a.float()), "same dtype"),
        ],
    )
    def test_errors(self, call, words):
        a = torch.tensor(A.real)
        with pytest.raises(RuntimeError, match=words):
            call(jaxlinalg.torch, a)
        with pytest.raises(RuntimeError):
            call(torch.linalg, a)
