"""The command line of the programs that study one factorization on the GPU."""

import argparse
from collections.abc import Sequence

import torch

from benchmarks.cases import Case


def parse_cases(description: str, argv: Sequence[str] | None) -> list[Case]:
    """The cases to run. Exits with a message if one is malformed, or if there is no GPU."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("op", choices=("cholesky", "qr", "geqrf", "eigh", "eigvalsh"))
    parser.add_argument("cases", nargs="+", help="BATCHxN or BATCHxROWSxCOLS, then maybe :DTYPE")
    args = parser.parse_args(argv)
    try:
        cases = [Case.parse(args.op, text) for text in args.cases]
    except ValueError as error:
        parser.error(str(error))
    if not all(case.well_posed for case in cases):
        parser.error("only qr and geqrf take matrices that are not square")
    if not torch.cuda.is_available():
        parser.error("this times the GPU kernels, and PyTorch finds no GPU")
    return cases
