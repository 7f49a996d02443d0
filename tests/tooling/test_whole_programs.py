"""The benchmark of whole programs, shrunk: each agrees with its plain self, and misses no call."""

import re
import sys

import pytest

from benchmarks import optimizer
from benchmarks.programs import __main__ as programs
from benchmarks.timing import time_once
from tests.support.backends import require_torchscript


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_program(name, capsys, monkeypatch):
    if name in ("gpytorch", "botorch"):
        require_torchscript()  # They do.
    monkeypatch.setattr(programs, "time_steadily", time_once)
    shrink = "128" if name in ("soap_eigh", "soap_qr", "galore") else "16"
    assert programs.main([name, "--shrink", shrink, "--report"]) == 0
    table, report = capsys.readouterr()
    assert table.rstrip().endswith("| none |")
    assert "  served" in report


def test_the_optimizer_learns_as_it_does_with_a_loop(capsys, monkeypatch):
    monkeypatch.setattr(optimizer, "time_steadily", time_once)
    monkeypatch.setattr("sys.path", sys.path.copy())
    assert optimizer.main(["--shrink", "64"]) == 0
    first, last = re.search(r"One list.*\| (\S+),.* (\S+) \|", capsys.readouterr().out).groups()
    assert float(last) < float(first)
