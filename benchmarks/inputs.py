"""Random operands for a case, drawn on the device that will use them."""

import torch

from benchmarks.cases import Case

Operands = tuple[torch.Tensor, ...]


def make_operands(case: Case, device: str) -> Operands:
    """Gaussian matrices: made Hermitian for eigh, and covariances of such for Cholesky."""
    generator, dtype = torch.Generator(device).manual_seed(0), getattr(torch, case.dtype)

    def noise(cols: int) -> torch.Tensor:
        shape = (case.batch, case.rows, cols)
        return torch.randn(shape, generator=generator, dtype=dtype, device=device)

    if case.op in ("qr", "geqrf"):
        return (noise(case.cols),)
    if case.op in ("eigh", "eigvalsh"):
        a = noise(case.rows)
    else:
        samples = noise(2 * case.rows + 2)
        a = samples @ samples.mH / samples.shape[-1]
    a = ((a + a.mH) / 2).contiguous()
    if case.op == "cho_solve":
        return torch.linalg.cholesky(a).contiguous(), noise(case.cols)
    return (a,)
