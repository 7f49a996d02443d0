"""Launch the kernels of jaxlinalg.nn on the tests' cases, for compute-sanitizer to watch.

    compute-sanitizer --tool memcheck --error-exitcode 1 python -m tests.nn.sanitize
    compute-sanitizer --tool racecheck --error-exitcode 1 python -m tests.nn.sanitize --ops softmax

Inputs are made and results checked on the CPU.
"""

import argparse
import os

from tests.nn.case import all_cases


def main(argv=None):
    cases = all_cases()
    names = sorted({case.function.__name__ for case in cases})
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ops", nargs="+", choices=names, default=names)
    parser.add_argument("--large", action="store_true", help="the large cases too")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args(argv)
    for case in cases:
        if case.function.__name__ in args.ops and (args.large or not case.large):
            print(case, end=" ", flush=True)
            arrays = case.arrays()
            case.check(arrays, case.run("torch", args.device, arrays))
            print("ok", flush=True)


if __name__ == "__main__":
    # One allocation for each tensor, or memcheck would not see an overrun into the cache's block.
    os.environ.setdefault("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    main()
