import dataclasses
import html
import re
import statistics
import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from markdown_it import MarkdownIt

import nmjax
from tests.helpers import bowl, rosenbrock

PARITY = nmjax.problems.parity()


@pytest.fixture(scope="module")
def study():
    return nmjax.compare(PARITY, {"still": optax.sgd(0.0), "NMBBP": nmjax.nmbbp()}, trials=200)


def test_each_method_runs_as_it_would_alone(study):
    alone = nmjax.run_trials(PARITY, nmjax.nmbbp(), trials=200)
    np.testing.assert_array_equal(study["NMBBP"].value, alone.value)
    np.testing.assert_array_equal(study["still"].params[0][0], nmjax.draw_starts(PARITY, 200)[0][0])


def test_summary(study):
    trials, row = study["NMBBP"], study.to_frame().loc["NMBBP"]
    evals = [int(trial.num_evals) for trial in trials if trial.success]
    expected = {
        "success": len(evals) / 200,
        "evals_min": min(evals),
        "evals_mean": statistics.mean(evals),
        "evals_max": max(evals),
        "evals_std": statistics.stdev(evals),
        "evals_per_success": sum(trials.num_evals.tolist()) / len(evals),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert f"{row.evals_mean:.0f}" in str(study)


def test_a_method_that_never_succeeds(study):
    row = study.to_frame().loc["still"]
    assert (row.success, row.evals_per_success) == (0, np.inf)
    assert np.isnan(row.evals_mean)
    assert "nan" not in str(study).lower()
    assert study.winner == "NMBBP"
    assert "NMBBP wins, with the fewest evaluations per success" in str(study)


@pytest.mark.parametrize("goal", [None, -1.0])
def test_with_no_goal_met_the_lowest_loss_wins(goal):
    problem = nmjax.problems.parity(goal=goal, max_evals=50)
    study = nmjax.compare(problem, {"still": optax.sgd(0.0), "NMBBP": nmjax.nmbbp()})
    assert "NMBBP wins, with the lowest median loss" in str(study)
    assert study.tests().p_value[0] == study.tests().p_loss[0] < 1e-9


def test_labels_stay_text_and_a_tie_is_called_one():
    study = nmjax.compare(PARITY, {"<b>a</b>": nmjax.nmbbp(), "{0} & b": nmjax.nmbbp()})
    assert "<b>a</b> and {0} & b tie" in str(study)
    assert "<b>" not in study._repr_html_()
    assert study._repr_html_().count("&lt;b&gt;a&lt;/b&gt;") == 3
    assert study.tests()[["p_cost", "p_success", "p_loss"]].eq(1).all(axis=None)


def test_labels_stay_text_in_every_format(study):
    labels = ["[1] a|b_c *d* `e` $f$ <i> \\ & 5% #{~^}--", "two\nlines\x1b[0m", "007"]
    odd = nmjax.Study(PARITY, dict.fromkeys(labels, study["NMBBP"]))
    shown = [labels[0], "two\\nlines\\x1b[0m", "007"]
    rendered = MarkdownIt("commonmark").enable("table").render(odd.to_markdown())
    for page in rendered, odd._repr_html_():
        cells = re.findall(r"<tr>\s*<td[^>]*>(.*?)</td>", page)[:3]
        assert [html.unescape(cell).strip() for cell in cells] == shown
        assert "<" not in "".join(cells)
    assert all(label in str(odd) for label in shown)
    assert (
        r"{[}1] a\textbar{}b\_c {*}d{*} \textasciigrave{}e\textasciigrave{} \$f\$ "
        r"\textless{}i\textgreater{} \textbackslash{} \& 5\% "
        r"\#\{\textasciitilde{}\textasciicircum{}\}-{}-"
    ) in odd.to_latex()


def test_frames_of_each_trial(study):
    trials, frame = study["NMBBP"], study.to_frame(per_trial=True).loc["NMBBP"]
    assert frame.status.tolist() == [str(status) for status in trials.status]
    np.testing.assert_array_equal(frame.num_evals, trials.num_evals)
    assert frame.equals(trials.to_frame())
    assert trials.summary()["goal_met"] == study.to_frame().goal_met["NMBBP"] == frame.success.sum()


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 1e3)])
def test_with_no_goal_converging_is_not_winning(scale, offset):
    """The six-hump camel's minima are -1.0316, -0.2155 and 2.1043, each in two places."""
    camel = nmjax.problems.six_hump_camel(tolerance=None)
    problem = nmjax.Problem(
        lambda w, a, b: a * camel.loss(w) + b, camel.init, (1.0 * scale, 1.0 * offset)
    )
    study = nmjax.compare(problem, {"local": nmjax.default()}, trials=200)
    trials, row = study["local"], study.to_frame().loc["local"]
    minima, is_best = trials.minima(), (trials.value - offset) / scale < -1
    np.testing.assert_allclose(
        (minima.value - offset) / scale, [-1.0316, -0.2155, 2.1043], atol=2e-4
    )
    assert row.converged == minima["count"].sum() == trials.success.sum() > 190
    assert row.success == minima.share[0] == is_best.mean() < 0.6
    assert row.evals_per_success == trials.num_evals.sum() / is_best.sum()
    assert study.minima()["local"].tolist() == minima["count"].tolist()
    assert trials[minima.trial[0]].value == trials.best.value
    assert "Distinct minima: 3" in str(trials)
    assert len(trials.minima(tolerance=1.0 * scale)) == 2


def test_far_starts_do_not_blur_the_minima():
    """Each weight ends in one of two wells, of -0.3054 and 0.2941."""
    problem = nmjax.Problem(
        lambda w: ((w**2 - 1) ** 2 + 0.3 * w).sum(), lambda key: 100 * jax.random.normal(key, (2,))
    )
    trials = nmjax.run_trials(problem)
    np.testing.assert_allclose(trials.minima().value, [-0.6109, -0.0113, 0.5883], atol=1e-4)
    np.testing.assert_array_equal(trials.to_frame().found_best, trials.value < -0.6)


def test_a_minimum_of_zero_is_one_minimum():
    problem = nmjax.Problem(rosenbrock, lambda key: jax.random.normal(key, (2,)))
    assert nmjax.run_trials(problem).minima().share.tolist() == [1]


def test_trials_that_all_fail_still_report():
    problem = nmjax.Problem(rosenbrock, None)
    study = nmjax.compare(
        problem, dict.fromkeys("ab", nmjax.default()), starts=np.full((100, 2), np.nan)
    )
    assert "No trial has a finite loss" in str(study)
    assert not study.tests().significant.any()
    assert study.minima().empty


def test_several_problems(study):
    methods = {"still": optax.sgd(0.0), "NMBBP": nmjax.nmbbp()}
    problems = {"parity": PARITY, "short": nmjax.problems.parity(max_evals=5)}
    studies = nmjax.compare(problems, methods, trials=200)
    assert studies.winner == "NMBBP"
    assert studies.to_frame().success["parity", "NMBBP"] == study["NMBBP"].success.mean()
    assert studies.tests().p_cost[0] == pytest.approx(2 * study.tests().p_cost[0], abs=0)
    assert str(studies).count("*loss") == 1
    assert len(studies.to_frame(per_trial=True)) == 800
    assert list(nmjax.compare([PARITY], methods, trials=200)) == ["problem 1"]


@pytest.mark.parametrize("methods", [{}, [nmjax.nmbbp()], {"a": nmjax.nmbpm(), "b": "adam"}])
def test_bad_methods_are_named_before_anything_is_compiled(methods, compiles_nothing):
    with compiles_nothing(), pytest.raises((TypeError, ValueError), match="`methods"):
        nmjax.compare(PARITY, methods)


def test_jacobians_are_shown_only_if_some_method_used_any(study):
    assert "jacobians" not in f"{study} {list(study.to_frame())}".lower()
    methods = {"LM": nmjax.levenberg_marquardt(), "NMBBP": nmjax.nmbbp()}
    mixed = nmjax.compare(PARITY, methods, trials=200)
    trials, frame = mixed["LM"], mixed.to_frame()
    mean = trials.num_jacobians[trials.success].mean()
    assert frame["jacobians_mean"].to_dict() == {"LM": pytest.approx(mean), "NMBBP": 0}
    assert frame.loc["LM", "grads_max"] == 0
    assert "Jacobians" in str(mixed)
    assert f"{mean:.1f}" in str(mixed)


class Newton(NamedTuple):
    needs = ("grad", "hessian")

    def init(self, weights, space):
        return None

    def propose(self, state, here, last):
        return state, -here.grad / jnp.diag(here.hessian)


def test_hessians_are_counted_and_charged(study):
    """Newton's method solves a quadratic in one step, but takes a Hessian at each end of it."""
    problem = nmjax.Problem(bowl, lambda key: jax.random.normal(key, (20,)), goal=1e-6)
    methods = {"Newton": nmjax.nonmonotone(Newton()), "NMBBP": nmjax.nmbbp()}
    race = nmjax.compare(problem, methods, trials=10)
    frame = race.to_frame()
    assert frame["hessians_mean"].to_dict() == {"Newton": 2, "NMBBP": 0}
    assert frame.loc["Newton", ["evals_mean", "evals_per_success"]].tolist() == [2, 2 + 2 * 20]
    assert race.winner == "NMBBP"
    assert "each Hessian as 20 evaluations" in " ".join(str(race).split())
    assert "hessians" not in f"{study} {list(study.to_frame())}".lower()
    uncounted = dataclasses.replace(race["NMBBP"], num_hessians=None)  # as from an older store
    report = " ".join(str(nmjax.Study(problem, dict(race, Old=uncounted))).split())
    assert "no count of any that Old took" in report


def test_printing_a_table_does_not_import_matplotlib():
    script = """
import sys, jax, nmjax
problem = nmjax.Problem(lambda w: (w - 1) ** 2, jax.random.normal)
study = nmjax.compare(problem, {"NMBBP": nmjax.nmbbp()}, trials=3)
assert "pandas" not in sys.modules
print(study, study["NMBBP"], nmjax.Studies({"bowl": study}), study.to_latex())
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_empty_selection_has_no_summary():
    trials = nmjax.run_trials(nmjax.problems.parity(), trials=100)
    with pytest.raises(ValueError, match="no trials were selected"):
        trials[trials.value < 0].summary()
