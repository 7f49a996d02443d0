"""Turn the files of `python -m benchmarks --json` into a chart and Markdown tables.

    python -m benchmarks.publish report.jsonl gradient.jsonl
    python -m benchmarks.publish *.jsonl --chart docs/speed.svg --overwrite
    python -m benchmarks.publish *.jsonl --update README.md docs/performance.md

Without options it prints every table. Where two files have the same case, the later one counts.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks import tables
from benchmarks.record import Run, read_run


def _merge(runs: Sequence[Run]) -> Run:
    """One caption describes them all, so they must agree on the machine and the versions."""
    known: dict[str, str] = {}
    for run in runs:
        for name, value in ({"machine": run.hardware.name} | run.versions).items():
            if known.setdefault(name, value) != value:
                raise ValueError(f"the runs differ in {name}: {known[name]} and {value}")
    del known["machine"]
    rows = {row.case: row for run in runs for row in run.rows}
    return Run(runs[0].hardware, known, all(run.autotune for run in runs), list(rows.values()))


def _filled(page: Path, run: Run) -> str:
    try:
        return tables.fill(page.read_text(encoding="utf-8"), run)
    except ValueError as error:
        raise ValueError(f"{page} {error}") from None


def _draw(run: Run, path: Path, overwrite: bool) -> None:
    if path.suffix not in (".svg", ".png"):
        raise ValueError(f"--chart needs a name that ends in .svg or .png; got {path}")
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists; --overwrite replaces it")
    try:
        from benchmarks import chart
    except ModuleNotFoundError as error:
        raise ValueError(f"--chart needs matplotlib: {error}") from None
    chart.save(run, path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.publish",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="an .svg or a .png")
    parser.add_argument("--overwrite", action="store_true", help="let --chart replace a file")
    parser.add_argument(
        "--update",
        nargs="+",
        type=Path,
        default=[],
        metavar="PAGE",
        help="rewrite what lies between <!-- benchmark: NAME --> and <!-- /benchmark -->",
    )
    args = parser.parse_args(argv)
    try:
        run = _merge([read_run(path) for path in args.runs])
        pages = {page: _filled(page, run) for page in args.update}
        if args.chart:
            _draw(run, args.chart, args.overwrite)
        for page, text in pages.items():
            page.write_text(text, encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not args.chart and not pages:
        for name, text in tables.blocks(run).items():
            if text:
                print(f"<!-- benchmark: {name} -->\n\n{text}\n\n<!-- /benchmark -->\n")


if __name__ == "__main__":
    main()
