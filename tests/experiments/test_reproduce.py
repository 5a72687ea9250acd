import re
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import nmjax
from experiments.reproduce import claims, setups
from experiments.reproduce.__main__ import main
from experiments.reproduce.exhibits import BY_KEY, comparison
from experiments.reproduce.lab import Lab
from experiments.reproduce.published import published
from experiments.reproduce.runs import Counting, Outcome, Run, Setup, Tuned
from experiments.reproduce.significance import Sample, is_cheaper, t_test
from experiments.reproduce.tables import Table
from experiments.reproduce.traces import traces
from experiments.reproduce.verdict import verdict

pytestmark = pytest.mark.usefixtures("x64")

PAGE = Path(__file__).parents[2] / "docs/reproduction.md"
NUMERALS = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII", "XIII"]
EVERYTHING = {
    *NUMERALS,
    *(f"fig{number}" for number in range(1, 15) if number != 6),
    *(f"p2-{number}" for number in range(1, 7)),
    *("monks1", "monks2", "pen-digits", "textures", "italics"),
}


def anchors(text):
    return set(re.findall(r'<a id="(.*?)">', text))


def outcome(success, evals):
    return Outcome(np.array(success, bool), np.array(evals), np.array(evals), np.array(evals))


def test_the_quick_run_makes_every_table_and_figure(tmp_path):
    main(["--quick", "--out", str(tmp_path)])
    text = (tmp_path / "reproduction.md").read_text(encoding="utf-8")
    assert anchors(text) >= EVERYTHING
    assert "quick run" in text
    assert not re.search(r"\bnan\b", text)
    images = re.findall(r"!\[.*\]\((.*)\)", text)
    assert len(images) == 13
    assert all((tmp_path / image).read_bytes().startswith(b"\x89PNG") for image in images)


def test_one_table_and_one_figure_run_alone_with_no_data(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NMJAX_DATA", str(tmp_path / "empty"))
    main(["vi", "fig12", "--quick", "--out", str(tmp_path)])
    text = capsys.readouterr().out
    assert anchors(text) == {"VI", "fig12"}
    assert "quick run" in text
    assert "230.2 ± 512.8 (13 to 1764)" in text
    assert [path.name for path in tmp_path.rglob("*.png")] == ["fig12.png"]
    assert not (tmp_path / "reproduction.md").exists()


def test_an_unknown_key_is_named(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fig6"])
    assert "fig6" in capsys.readouterr().err


def test_the_committed_page_is_from_a_whole_run_of_these_exhibits():
    text = PAGE.read_text(encoding="utf-8")
    assert anchors(text) == set(BY_KEY)
    assert "quick run" not in text
    assert all(claim.statement in text for claim in claims.CLAIMS)


def test_every_published_row_is_run():
    for key, table in BY_KEY.items():
        if isinstance(table, Table):
            assert published(key).keys() <= table.runs.keys()


@pytest.mark.parametrize(
    ("key", "labels"),
    [
        ("I", ["NMBBP", "NMBPVS", "BPM", "ABP"]),
        ("II", ["NMBBP", "NMBPVS"]),
        ("p2-1", ["Störmer", "PARTAN", "BP"]),
        ("p2-2", ["Störmer", "PARTAN", "BP"]),
        ("p2-3", ["Störmer", "PARTAN"]),
        ("p2-5", ["Störmer", "PARTAN"]),
    ],
)
def test_rows_that_are_reproduced(key, labels):
    for label in labels:
        ours = Lab().outcome(BY_KEY[key].runs[label]).figures()
        assert verdict(published(key)[label], ours) == "reproduced", label


@pytest.mark.parametrize(("key", "mean_of_successes"), [("p2-1", 21), ("p2-3", 76), ("p2-5", 126)])
def test_scgs_published_deviations_come_out_if_a_failure_counted_3001(key, mean_of_successes):
    paper = published(key)["SCG"]
    counts = np.where(np.arange(100) < paper.success, mean_of_successes, 3001)
    assert counts.mean() == pytest.approx(paper.fe_mean, abs=0.5)
    assert counts.std(ddof=1) == pytest.approx(paper.fe_std, rel=0.01)


def test_the_alphabet_is_reproduced():
    ours = Lab().outcome(BY_KEY["III"].runs["NMBBP"]._replace(trials=50)).figures()
    assert verdict(published("III")["NMBBP"], ours) == "reproduced"


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ({}, "reproduced"),
        ({"success": 56, "fe_mean": 115, "accuracy": 89, "fe_max": 1}, "reproduced"),
        ({"success": 43.9}, "near"),
        ({"fe_mean": 86}, "near"),
        ({"accuracy": 93}, "near"),
        ({"success": 65.1}, "not reproduced"),
        ({"fe_mean": 66}, "not reproduced"),
        ({"accuracy": 86.9}, "not reproduced"),
        ({"fe_mean": np.nan}, "not reproduced"),
    ],
)
def test_the_rule(ours, expected):
    paper = {"success": 50, "fe_mean": 100, "fe_max": 900, "ge_mean": np.nan, "accuracy": 90}
    assert verdict(pd.Series(paper), pd.Series(paper | {"ge_mean": 7} | ours)) == expected


def test_p1_averages_successes_and_p2_every_trial():
    trials = outcome([1, 1, 0] * 3, [10, 30, 1001] * 3)
    assert trials.figures()[["fe_mean", "fe_max", "accuracy"]].tolist() == [20, 30, 20]
    assert trials._replace(counts_failures=True).figures()["fe_mean"] == 347


def test_p2s_counting_never_passes_its_budget():
    counting = Counting(6, ours=4)
    problem = nmjax.Problem(lambda w: w**2, None, goal=1e-4, max_evals=counting.max_evals)
    trials = nmjax.run_trials(problem, nmjax.stoermer(0.1), starts=np.geomspace(0.01, 1, 400))
    counts = counting.count(trials)
    np.testing.assert_array_equal(counts, np.where(trials.success, 1 + 6 * trials.num_steps, 1001))
    assert counts[trials.success].max() == 997


@pytest.mark.parametrize("guess", [0.002, 0.1, 30])
def test_tuning_finds_the_best_rate(guess):
    """For a line through the origin and ±1, the loss is 2 |w - w*|², so the best rate is 1/4."""
    line = Setup(
        "line",
        lambda: nmjax.mlp_problem([-1, 1], [-1, 1], (), loss="sse", standardize=False, goal=1e-12),
    )
    setting = Lab().outcome(Run(line, Tuned(nmjax.bp, guess), 4)).setting
    assert 0.25 / 2**0.5 < float(setting.removeprefix("rate ")) < 0.25 * 2**0.5


def test_tuning_does_not_favour_a_rate_that_fails_at_once():
    tuned, printed = (Lab().outcome(BY_KEY["I"].runs[label]) for label in ("BPM, tuned", "BPM"))
    assert not is_cheaper(printed, tuned)


def test_the_t_test_is_scipys_on_the_samples_themselves():
    first, second = np.random.default_rng(0).normal([[0], [1]], [[1], [3]], (2, 40))
    expected = scipy.stats.ttest_ind(first[:15], second, equal_var=False)
    assert t_test(Sample.of(first[:15]), Sample.of(second)) == pytest.approx(tuple(expected))


def test_beating_counts_failures_and_errs_at_its_stated_rate():
    random = np.random.default_rng(0)

    def draw(chance, cost):
        success = random.random(200) < chance
        return outcome(success, np.where(success, random.poisson(cost, 200), 1000))

    assert is_cheaper(draw(0.95, 300), draw(0.3, 100))
    assert not is_cheaper(draw(0.3, 100), draw(0.95, 300))
    assert not is_cheaper(draw(0, 100), draw(0, 100))
    false_wins = np.mean([is_cheaper(draw(0.6, 200), draw(0.6, 200)) for _ in range(1000)])
    assert 0.01 < false_wins < 0.04  # one tail of a test at 5%


@pytest.mark.parametrize(
    ("winners", "parities", "expected"),
    [
        (["NMBPVS", "NMBBP"], 2, "✅"),
        (["NMBBP"], 1, "🟡"),
        (["NMBBP", "ABP"], 0, "❌"),
        ([], 0, "❌"),
    ],
)
def test_a_claim_needs_a_win_against_every_rival(winners, parities, expected):
    """The winners always succeed, and the others never."""
    winning = {table.runs[label] for table in comparison.TABLES for label in winners}
    lab = types.SimpleNamespace(
        outcome=lambda run: outcome([run in winning] * 20, np.arange(100, 120))
    )
    claim = claims.CLAIMS[0]
    cases = claim.cases(lab)
    assert len(cases) == 8
    assert cases["NMBPVS on parity"] + cases["NMBBP on parity"] == parities
    assert claim.verdict(cases).startswith(expected)


def test_a_method_that_always_fails_supports_no_claim_of_speed_or_success():
    lab = types.SimpleNamespace(outcome=lambda run: outcome([0] * 20, [100] * 20))
    holding = [claim.statement for claim in claims.CLAIMS if any(claim.cases(lab).values())]
    assert holding == ["Its test error is within a point of the best."]


def test_a_trace_follows_the_same_run_as_the_engine():
    problem = nmjax.problems.sincos(goal=3.0, max_evals=25)
    method = nmjax.nmbbp(horizon=setups.ADAPTIVE)
    trials = nmjax.run_trials(problem, method, trials=8)
    assert trials.success.any()
    for trace, trial in zip(traces(problem, method, 8), trials, strict=True):
        assert trace.horizon[0] == 1
        assert np.log2(0.1 / trace.rate[0]) == pytest.approx(round(np.log2(0.1 / trace.rate[0])))
        if trial.success:
            assert len(trace.value) == trial.num_steps + 1
            assert trace.value[-1] == pytest.approx(trial.value, rel=1e-4)
