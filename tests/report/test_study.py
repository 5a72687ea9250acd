import statistics

import numpy as np
import optax
import pytest

import nmjax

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
    assert f"{row.evals_mean:.1f}" in str(study)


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


def test_labels_stay_text_and_a_tie_is_called_one():
    study = nmjax.compare(PARITY, {"<b>a</b>": nmjax.nmbbp(), "{0} & b": nmjax.nmbbp()})
    assert "<b>a</b> and {0} & b tie" in str(study)
    assert "<b>" not in study._repr_html_()
    assert study._repr_html_().count("&lt;b&gt;a&lt;/b&gt;") == 2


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
