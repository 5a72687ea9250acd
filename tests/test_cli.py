import os
import subprocess
import sys

import pytest

import nmjax
from nmjax.cli import main


def test_prints_the_study(capsys):
    assert (
        main(["compare", "xor", "--methods", "NMBBP,nmbpm", "--trials", "70", "--seed", "4"]) == 0
    )
    methods = {"NMBBP": nmjax.nmbbp(), "NMBPM": nmjax.nmbpm()}
    assert (
        str(nmjax.compare(nmjax.problems.xor(), methods, trials=70, seed=4))
        in capsys.readouterr().out
    )


def test_a_problem_with_a_test_set_shows_its_test_error(capsys):
    assert main(["compare", "heart2", "--methods", "scg", "--trials", "4"]) == 0
    assert "test error" in capsys.readouterr().out


def test_a_numbered_test_function_gets_scattered_starts(capsys):
    assert main(["compare", "mgh5", "--methods", "scg", "--trials", "8"]) == 0
    problem = nmjax.problems.mgh("beale", spread=0.1)
    assert str(nmjax.compare(problem, {"SCG": nmjax.scg()}, trials=8)) in capsys.readouterr().out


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
    assert second.stdout == first.stdout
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
    ],
)
def test_bad_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", *arguments])
    assert message in capsys.readouterr().err.splitlines()[-1]
