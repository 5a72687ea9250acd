import io
import json
import os
import re
import subprocess
import sys

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import nmjax
from nmjax.cli import main


def untimed(report):
    return report.partition("Why trials stopped")[0]


def test_prints_the_study(capsys):
    assert (
        main(["compare", "xor", "--methods", "NMBBP,nmbpm", "--trials", "70", "--seed", "4"]) == 0
    )
    methods = {"NMBBP": nmjax.nmbbp(), "NMBPM": nmjax.nmbpm()}
    study = nmjax.compare(nmjax.problems.xor(), methods, trials=70, seed=4)
    assert untimed(f"xor: {study}") == untimed(capsys.readouterr().out)


def test_writes_tables_and_a_plot(tmp_path, capsys):
    command = ["compare", "xor", "--methods", "nmbbp", "--trials", "70", "--max-evals", "50"]
    files = ["--output", f"{tmp_path}/t.csv", "--plot", f"{tmp_path}/p.png"]
    assert main([*command, *files, "--format", "json", "--store", f"{tmp_path}/run"]) == 0
    trials = nmjax.run_trials(nmjax.problems.xor(max_evals=50), nmjax.nmbbp(), trials=70)
    (row,), table = json.loads(capsys.readouterr().out), pd.read_csv(tmp_path / "t.csv")
    assert row["method"] == table.method[0] == "NMBBP"
    assert row["goal_met"] == table.goal_met[0] == trials.success.sum()
    assert plt.imread(tmp_path / "p.png").std() > 0
    assert len(nmjax.load(tmp_path / "run")["NMBBP"]) == 70


UNSOLVED = ["compare", "xor", "--methods", "bp", "--trials", "4", "--max-evals", "2"]


def ascii_stdout(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    return stream.buffer


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], b" inf ("),
        (["--format", "markdown"], b" inf ("),
        (["--format", "latex"], rb" $\infty$ ("),
        (["--format", "csv"], b",inf,"),
        (["--format", "json"], b'"evals_per_success":null'),
    ],
)
def test_a_cost_with_no_successes_is_printed_in_ascii(arguments, expected, monkeypatch):
    printed = ascii_stdout(monkeypatch)
    assert main([*UNSOLVED, *arguments]) == 0
    assert expected in printed.getvalue()


@pytest.mark.parametrize("arguments", [["list"], ["--help"], ["compare", "--help"]])
def test_the_help_is_ascii(arguments, monkeypatch):
    printed = ascii_stdout(monkeypatch)
    with pytest.raises(SystemExit, match="0"):
        sys.exit(main(arguments))
    assert b"methods" in printed.getvalue()


def test_a_report_is_ascii_but_for_its_labels_and_is_typeset_where_it_can_be():
    problem, methods = nmjax.problems.xor(), {"inf": nmjax.bp(1e-6), "NMBBP": nmjax.nmbbp()}
    studies = nmjax.compare({"a": problem, "b": problem}, methods, trials=8)
    for report in studies, studies["a"], studies["a"]["inf"]:
        assert str(report).isascii()
        assert "inf (" in str(report)
        assert "∞ (" in report._repr_html_()
    assert re.search(r"^ inf +&", studies["a"].to_latex(), re.MULTILINE)


def test_files_are_written_though_the_reader_has_gone(tmp_path, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    files = ["--output", f"{tmp_path}/t.csv", "--plot", f"{tmp_path}/p.png"]
    # Closing the stream flushes it, as Python does at exit, and that must not fail either.
    with open(writing, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main([*UNSOLVED, *files]) == 141
    assert list(pd.read_csv(tmp_path / "t.csv").method) == ["BP"]
    assert plt.imread(tmp_path / "p.png").std() > 0


def test_a_file_that_cannot_be_written_loses_nothing_else(tmp_path, capsys):
    (tmp_path / "t.csv").symlink_to(tmp_path / "nowhere/t.csv")
    with pytest.raises(SystemExit, match="2"):
        main([*UNSOLVED, "--output", f"{tmp_path}/t.csv", "--plot", f"{tmp_path}/p.png"])
    printed = capsys.readouterr()
    assert "evals/success" in printed.out
    assert "t.csv" in printed.err
    assert (tmp_path / "p.png").exists()


def test_lists_problems_and_methods(capsys):
    assert main(["list", "methods"]) == 0
    words = capsys.readouterr().out.split()
    assert "nmbbp" in words
    assert "parity" not in words


def test_a_problem_with_a_test_set_shows_its_test_error(capsys):
    assert main(["compare", "heart2", "--methods", "scg", "--trials", "4"]) == 0
    assert "test error" in capsys.readouterr().out


def test_a_numbered_test_function_gets_scattered_starts(capsys):
    assert main(["compare", "mgh5", "--methods", "scg", "--trials", "8"]) == 0
    problem = nmjax.problems.mgh("beale", spread=0.1)
    assert (
        untimed(str(nmjax.compare(problem, {"SCG": nmjax.scg()}, trials=8)))
        in capsys.readouterr().out
    )


def test_a_bad_data_file_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NMJAX_DATA", str(tmp_path))
    (tmp_path / "fonts").mkdir()
    (tmp_path / "fonts/6x10.bdf").write_text("<html>")
    with pytest.raises(SystemExit, match="2"):
        main(["compare", "alphabet"])
    assert "6x10.bdf fails its checksum" in capsys.readouterr().err


def test_runs_as_a_program_and_compiles_only_the_first_time(tmp_path):
    command = [
        sys.executable,
        "-m",
        "nmjax",
        "compare",
        "parity",
        "--float64",
        "--methods",
        "nmbbp,bp",
    ]
    settings = {
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path),
        "JAX_EXPLAIN_CACHE_MISSES": "1",
    }
    first, second = (
        subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=True,
        )
        for _ in range(2)
    )
    assert "1,000 trials" in first.stdout
    assert " wins, with the fewest evaluations per success" in first.stdout
    assert untimed(second.stdout) == untimed(first.stdout)
    assert "PERSISTENT COMPILATION CACHE MISS" in first.stderr
    assert "PERSISTENT COMPILATION CACHE MISS" not in second.stderr


def test_help_lists_problems_and_methods(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["compare", "--help"])
    assert {"parity", "sincos", "xor", "cancer{1,2,3}", "mgh{1..35}", "nmbbp", "adam"} <= set(
        capsys.readouterr().out.split()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nope"], "parity"),
        (["mgh36"], "mgh{1..35}"),
        (["xor", "--methods", "nope"], "nmbbp"),
        (["xor", "--trials", "0"], "`trials`"),
        (["xor", "--seed", "-1"], "`seed`"),
        (["xor", "--output", "table.xlsx"], ".csv"),
        (["xor", "--plot", "nowhere/plot.png"], "a folder that exists"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", *arguments])
    assert message in capsys.readouterr().err.splitlines()[-1]
