"""Cholesky's pivots at the end of the range."""

import numpy as np
import pytest

import jaxlinalg


# In registers; resident, with a last panel that is narrow, partly full or whole; and beyond float32
# by tiles.
@pytest.mark.parametrize("n", [16, 36, 37, 48, 152])
def test_subnormal_pivots(kernel_backend, dtype, n):
    """Every number here is exact, and the factor's are normal."""
    limits, rows = np.finfo(dtype), [0, 7, 13, 15, n - 1]
    scales = np.ones((len(rows), n, 1))
    scales[range(len(rows)), rows] = 2.0 ** (limits.minexp // 2 - 4)
    expected = (scales * (np.eye(n) + np.eye(n, k=-1) / 2 + np.eye(n, k=-5) / 4)).astype(dtype)
    factor = kernel_backend.run(jaxlinalg.cholesky, expected @ expected.mT)
    np.testing.assert_allclose(factor / scales, expected / scales, rtol=0, atol=4 * limits.eps)
