"""Launch every GPU kernel on a tiny batch, for compute-sanitizer to watch.

    compute-sanitizer --tool memcheck --error-exitcode 1 python tests/sanitize.py
    compute-sanitizer --tool racecheck --error-exitcode 1 python tests/sanitize.py --forms eigh

Inputs are made and results checked on the CPU, so the only kernels launched are jaxlinalg's.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.forms import DTYPES, FORMS, PLAIN_FORMS
from tests.shapes import Routes


def launch(form, shape, dtype, device):
    """Factor a sound matrix and a failing one, and say whether both came out as they should."""
    operands = form.random(2, shape, dtype)
    operands[0][1] = np.nan
    outputs = form(*(torch.from_numpy(x).to(device) for x in operands))
    outputs = [x.cpu().numpy() for x in outputs]
    complaints = form.complaints([x[:1] for x in operands], [x[:1] for x in outputs])
    return not complaints and np.isnan(outputs[0][1]).all()


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(map(str, PLAIN_FORMS)))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--full", action="store_true", help="each route's largest shape")
    args = parser.parse_args(argv)

    wrong = 0
    for form in (FORMS[name] for name in args.forms):
        for dtype in args.dtypes:
            routes = Routes(form, dtype, args.device)
            for shape in routes.largest_each() if args.full else routes.one_each():
                print(f"{form} {dtype} {shape}: {routes[shape]}", end=" ", flush=True)
                right = launch(form, shape, dtype, args.device)
                print("ok" if right else "WRONG", flush=True)
                wrong += not right
    return 1 if wrong else 0


if __name__ == "__main__":
    # One allocation for each tensor, or memcheck would not see an overrun into the cache's block.
    os.environ.setdefault("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    sys.exit(main())
