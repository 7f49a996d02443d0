"""The chart and the tables that are made from the benchmark's files."""

import pytest

from benchmarks import record
from benchmarks.cases import Case
from benchmarks.hardware import Hardware
from benchmarks.measure import Refused, Timed, TooSlow
from benchmarks.publish import main as publish
from benchmarks.report import Row


def row(text, from_torch, from_jax, jax, torch, **options):
    times = {"jaxlinalg-torch": from_torch, "jaxlinalg-jax": from_jax, "jax": jax, "torch": torch}
    outcomes = {
        name: Timed(x / 1e3, 2.0, True) if isinstance(x, int) else x for name, x in times.items()
    }
    return Row(Case.parse("eigh", text, **options), outcomes)


def write(path, rows, card="Card"):
    with path.open("w") as file:
        record.write_heading(file, Hardware(card, 1e8, {"float32": 1e13}), autotune=False)
        for each in rows:
            record.write_row(file, each)
    return str(path)


@pytest.fixture
def run(tmp_path):
    rows = [
        row("64x8", 1, 2, 8, TooSlow(0.009)),
        row("1x16", 2, 8, Refused("no"), 4),
        row("64x8", 5, 1, 3, 10, gradient=True),
        row("1x16", 1, 1, 4, 4, precision="fast"),
    ]
    return write(tmp_path / "run.jsonl", rows)


def test_the_tables_show_wins_and_losses(run, capsys):
    publish([run])
    lines = capsys.readouterr().out.splitlines()
    assert "| 64 × 8 | 1 | 2 | 8 (JAX) | 8.0× | 27.6% | 2.0 | 2.0 |  |" in lines
    assert "| 1 × 16 | 2 | 8 | 4 (PyTorch) | 2.0× | 0.8% | 2.0 | 2.0 | 1 |" in lines
    assert "| `eigh` | 2 | 4.0× | 2.0× to 8.0× | 1.4× | 0.50× to 4.0× |" in lines
    assert "| `eigh` 64 × 8 | 5 | 10 | 2.0× | 1 | 3 | 3.0× |" in lines
    assert "| `eigh` 1 × 16, jaxlinalg from JAX | 8 | 4 (PyTorch) | 0.50× |" in lines


def test_the_chart_shows_wins_and_losses(run, tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks import chart

    top, bottom = chart.draw(record.read_run(tmp_path / "run.jsonl")).axes
    assert {(8, 8), (16, 0.5)} <= {tuple(xy) for line in top.lines for xy in line.get_xydata()}
    assert top.get_ylim()[0] < 0.5
    assert sum(len(points.get_offsets()) for points in bottom.collections) == 6
    publish([run, "--chart", str(tmp_path / "speed.svg")])
    assert "<svg" in (tmp_path / "speed.svg").read_text()


def test_a_page_changes_only_between_its_marks(run, tmp_path):
    page, later = tmp_path / "page.md", write(tmp_path / "b", [row("64x8", 1, 2, 7, 9)])
    page.write_text("before\n<!-- benchmark: eigh -->\nstale\n<!-- /benchmark -->\nafter\n")
    publish([run, later, "--update", str(page)])
    text = page.read_text()
    assert text.startswith("before\n<!-- benchmark: eigh -->\n\n| Case")
    assert text.endswith("|\n\n<!-- /benchmark -->\nafter\n")
    assert "7.0×" in text
    assert "8.0×" not in text


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("--chart kept.svg", "old", "--overwrite"),
        ("--chart new.txt", "old", r".svg or .png"),
        ("--update kept.svg", "old", "needs pairs"),
        ("--update kept.svg", "<!-- benchmark: qr -->\n<!-- /benchmark -->", "asks for qr"),
        ("--update kept.svg", "<!-- benchmark: eigh -->\n" * 2 + "<!-- /benchmark -->", "pairs"),
        ("kept.svg", "[1]", "was not written by"),
        ("missing", "old", "No such file"),
        ("other", "old", "differ in machine"),
    ],
)
def test_refusals(run, tmp_path, monkeypatch, capsys, arguments, content, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "other", [], card="Another")
    (tmp_path / "kept.svg").write_text(content)
    with pytest.raises(SystemExit, match="2"):
        publish([run, *arguments.split()])
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert (tmp_path / "kept.svg").read_text() == content
