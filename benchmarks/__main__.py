"""Time jaxlinalg, from PyTorch and from JAX, beside torch.linalg and jax.numpy.linalg.

    python -m benchmarks
    python -m benchmarks --suite large --precision fast
    python -m benchmarks --ops qr geqrf --cases 4096x100x30 512x64:c64
    python -m benchmarks --ops eigh --libraries jaxlinalg-jax jax
    python -m benchmarks --gradient --cases 4096x32 64x256

Progress goes to stderr and the tables to stdout. The exit status is 1 if jaxlinalg refused a case
or got one wrong.
"""

import argparse
import os
import sys
from collections.abc import Sequence

import torch

from benchmarks.cases import DTYPES, SUITES, Case, suite_cases
from benchmarks.families import FAMILIES
from benchmarks.hardware import measure_hardware
from benchmarks.libraries import OURS, PEERS, bind
from benchmarks.measure import Timed, measure
from benchmarks.report import Row, describe, report
from benchmarks.timing import time_on_host


def _parse(argv: Sequence[str] | None) -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--ops", nargs="+", choices=FAMILIES, default=["cholesky", "qr", "eigh"])
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--suite", choices=SUITES, default="small", help="default: %(default)s")
    sizes.add_argument(
        "--cases",
        nargs="+",
        metavar="CASE",
        help=f"BATCHxN or, for QR, BATCHxROWSxCOLS; append :DTYPE for one of {', '.join(DTYPES)}",
    )
    parser.add_argument(
        "--gradient", action="store_true", help="time the value and the gradient of a loss on it"
    )
    parser.add_argument("--precision", choices=["full", "fast"], default="full", help="jaxlinalg's")
    parser.add_argument("--libraries", nargs="+", choices=OURS + PEERS, default=OURS + PEERS)
    parser.add_argument(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda" if torch.cuda.is_available() else "cpu",
        help="default: cuda, if there is a GPU",
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=0.4,
        metavar="SECONDS",
        help="leave out a peer when a sliver of the batch suggests a longer call (%(default)s)",
    )
    args = parser.parse_args(argv)
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU that PyTorch can use")
    if args.gradient and "geqrf" in args.ops:
        parser.error("--gradient cannot take geqrf, which has no derivative")
    if args.gradient and args.precision == "fast":
        parser.error("--gradient checks its results against the bound of --precision full")
    try:
        cases = [
            case
            for op in args.ops
            for text in args.cases or suite_cases(args.suite, op, args.device)
            if (case := Case.parse(op, text, args.gradient, args.precision)).well_posed
        ]
    except ValueError as error:
        parser.error(str(error))
    if not cases:
        parser.error("only qr and geqrf take matrices that are not square")
    return args, cases


def _progress(text: str, end: str = "") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _run(case: Case, args: argparse.Namespace) -> Row:
    a, outcomes = case.make_input(), {}
    for library in args.libraries:
        _progress(f"  {library} ")
        outcomes[library] = measure(library, case, a, args.device, args.patience)
        _progress(describe(outcomes[library]))
        torch.cuda.empty_cache()  # A peer's workspace may be most of the card.
    return Row(case, outcomes)


def _succeeded(row: Row, library: str) -> bool:
    outcome = row.outcomes.get(library)
    return isinstance(outcome, Timed) and outcome.accurate


def _host_seconds(op: str, device: str) -> float:
    return time_on_host(bind("jaxlinalg-torch", op, Case.parse(op, "1x4").make_input(), device))


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave memory for PyTorch.
    args, cases = _parse(argv)

    _progress("Measuring the hardware", end="\n")
    hardware = measure_hardware(args.device, {case.dtype for case in cases})
    rows = []
    for number, case in enumerate(cases, 1):
        _progress(f"[{number:2}/{len(cases)}] {case!s:32}")
        rows.append(_run(case, args))
        _progress("", end="\n")
    working = dict.fromkeys(row.case.op for row in rows if _succeeded(row, "jaxlinalg-torch"))
    host_seconds = {op: _host_seconds(op, args.device) for op in working}

    print(f"\n{report(rows, hardware, host_seconds)}")
    ours = [library for library in args.libraries if library in OURS]
    return 0 if all(_succeeded(row, library) for row in rows for library in ours) else 1


if __name__ == "__main__":
    sys.exit(main())
