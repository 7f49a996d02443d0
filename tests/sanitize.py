"""Launch every GPU kernel on about the least input that reaches it, for compute-sanitizer to watch.

    compute-sanitizer --tool memcheck --error-exitcode 1 python tests/sanitize.py
    compute-sanitizer --tool racecheck --error-exitcode 1 python tests/sanitize.py --up-to 2048

Inputs are made and results checked on the CPU, so the only kernels launched are jaxlinalg's. Give
racecheck no filter of kernels or launches: even one that matches nothing crashes it on a large QR.
"""

import argparse
import itertools
import os
import sys
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.residuals import bound
from tests.support.forms import DTYPES, FORMS, PLAIN_FORMS
from tests.support.large import large_routes
from tests.support.shapes import Routes
from tests.support.smooth import cholesky_gradient, gradient_operands
from tests.support.tridiagonals import equal_wells, hard_tridiagonals


def cases(form, dtype, device, full):
    """The form, batch, shape and name of each launch."""
    routes = Routes(form, dtype, device)
    small = {routes[s]: s for s in (routes.largest_each() if full else routes.one_each())}
    yield from ((form, 2, shape, route) for route, shape in small.items())
    for route, (variant, batch, n) in large_routes(form, dtype, device).items():
        if route not in small or route == "blocked":  # Only now has it several blocks.
            yield variant, batch, (n, n), route
    yield from form.launches(dtype, device)


def pullbacks(dtype, device):
    """Launch the fused gradient of Cholesky. Gives whether each result is the CPU's formula's."""
    for n in (3, 7, 13, 31, 67, 259):
        print(f"pullback {dtype} {n}", end=" ", flush=True)
        a, cotangent = gradient_operands(3, n, dtype)
        got = cholesky_gradient(a.to(device), cotangent.to(device)).cpu()
        expected = cholesky_gradient(a, cotangent)
        yield (got - expected).norm() <= bound(n, n) * np.finfo(dtype).eps * expected.norm()


def conditioning(dtype, device):
    """Launch QR's wide panels on columns that cancel, in a block, a small and a large cluster."""
    qr = FORMS["qr"]
    for rows, cols in (261, 35), (1100, 35), (2100, 33):
        print(f"conditioning {dtype} {rows}x{cols}", end=" ", flush=True)
        a = qr.random(2, (rows, cols), dtype)[0]
        a = np.stack([a[0].cumsum(-1).cumsum(-1), np.triu(a[1], -3)])
        yield not qr.complaints([a], [x.cpu().numpy() for x in qr(torch.from_numpy(a).to(device))])


def close_eigenvalues(dtype, device):
    """Launch eigh on tridiagonal matrices that split, or need the twisted solver's second try."""
    eigh = FORMS["eigh"]
    print(f"close eigenvalues {dtype}", end=" ", flush=True)
    families = hard_tridiagonals(161, dtype, np.random.default_rng(0))
    a = np.stack([*families.values(), equal_wells(161).astype(dtype)])
    yield not eigh.complaints([a], [x.cpu().numpy() for x in eigh(torch.from_numpy(a).to(device))])


def launch(form, batch, shape, dtype, device):
    """Run on copies of a sound matrix, and a failing one. Say whether all went as it should."""
    operands = [np.repeat(x, batch, axis=0) for x in form.random(1, shape, dtype)]
    operands[0][1] = np.nan
    outputs = form(*(torch.from_numpy(x).to(device) for x in operands))
    outputs = [x.cpu().numpy() for x in outputs]
    complaints = form.complaints([x[:3:2] for x in operands], [x[:3:2] for x in outputs])
    return not complaints and np.isnan(outputs[0][1]).all()


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    others = {"pullbacks": pullbacks, "conditioning": conditioning, "close": close_eigenvalues}
    parser.add_argument(
        "--forms", nargs="+", choices=[*FORMS, *others], default=[*map(str, PLAIN_FORMS), *others]
    )
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--full", action="store_true", help="each small route's largest shape")
    parser.add_argument(
        "--up-to", type=int, default=2**31, metavar="N", help="leave out what needs a longer side"
    )
    args = parser.parse_args(argv)

    def launches(form, dtype):
        for variant, batch, shape, name in cases(form, dtype, args.device, args.full):
            if max(shape) <= args.up_to:
                print(f"{variant} {dtype} {(batch, *shape)}: {name}", end=" ", flush=True)
                yield launch(variant, batch, shape, dtype, args.device)

    wrong = 0
    for name, dtype in itertools.product(args.forms, args.dtypes):
        other = others.get(name)
        for right in other(dtype, args.device) if other else launches(FORMS[name], dtype):
            print("ok" if right else "WRONG", flush=True)
            wrong += not right
    return 1 if wrong else 0


if __name__ == "__main__":
    # One allocation for each tensor, or memcheck would not see an overrun into the cache's block.
    os.environ.setdefault("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    sys.exit(main())
