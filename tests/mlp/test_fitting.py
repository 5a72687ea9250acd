"""Weights, decay, validation, labels and ensembles."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import nmjax

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) * [1e3, 1, 1e-3]
Y = 500 * (X @ [1e-3, -1, 5e2] + RNG.normal(size=60))
WEIGHTS = RNG.integers(0, 4, 60)
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [-300, 300])]


def standardised(weights):
    centred = X - np.average(X, axis=0, weights=weights)
    return centred / np.sqrt(np.average(centred**2, axis=0, weights=weights))


@pytest.mark.parametrize("method", [None, nmjax.levenberg_marquardt()], ids=["default", "lm"])
def test_a_weighted_linear_fit_with_decay_is_ridge_regression(method):
    problem = nmjax.mlp_problem(X, Y, (), sample_weight=WEIGHTS, weight_decay=0.3)
    best = nmjax.run_trials(problem, method, trials=2).best
    ridge = Ridge(0.3 * WEIGHTS.sum()).fit(standardised(WEIGHTS), Y, WEIGHTS)
    expected = ridge.predict(standardised(WEIGHTS))
    np.testing.assert_allclose(problem.predict(best.params, X), expected, atol=0.2)
    penalised = np.average((expected - Y) ** 2, weights=WEIGHTS) + 0.3 * np.sum(ridge.coef_**2)
    assert best.value == pytest.approx(penalised, rel=1e-5)
    assert problem.score(best.params, X, Y).loss == pytest.approx(
        np.mean((expected - Y) ** 2), 1e-3
    )


def test_with_labels_it_is_logistic_regression():
    problem = nmjax.mlp_problem(X, LABELS, (), sample_weight=1e-50 * WEIGHTS, weight_decay=0.01)
    model = LogisticRegression(C=0.5 / (0.01 * WEIGHTS.sum()), tol=1e-9)
    expected = model.fit(standardised(WEIGHTS), LABELS, WEIGHTS).predict_proba(
        standardised(WEIGHTS)
    )
    params = nmjax.run_trials(problem, trials=2).best.params
    np.testing.assert_allclose(problem.outputs(params, X), expected, atol=1e-3)


@pytest.mark.parametrize("settings", [{"loss": "sse"}, {"loss": "mse"}, {"goal_on": "error_rate"}])
def test_a_weight_is_as_good_as_repeating_or_dropping_a_row(settings):
    y = LABELS if "goal_on" in settings else Y
    wild = np.where(WEIGHTS[:, None] > 0, X, 1e30)
    weighted = nmjax.mlp_problem(wild, y, sample_weight=WEIGHTS, **settings)
    repeated = nmjax.mlp_problem(X.repeat(WEIGHTS, axis=0), y.repeat(WEIGHTS), **settings)

    def measure(problem):
        start = problem.init(jax.random.key(0))
        return float((problem.goal_on or problem.loss)(start, *problem.args))

    assert measure(weighted) == pytest.approx(measure(repeated), rel=1e-5)


def test_weights_for_each_trial_give_a_bootstrap():
    counts = RNG.multinomial(60, np.full(60, 1 / 60), 40)
    problem = nmjax.mlp_problem(X, Y, (), sample_weight=nmjax.per_trial(counts))
    trials, design = nmjax.run_trials(problem), np.c_[standardised(None), np.ones(60)]
    fits = [design @ np.linalg.lstsq(design.repeat(n, 0), Y.repeat(n))[0] for n in counts]
    mean, spread = problem.ensemble(trials, X)
    np.testing.assert_allclose([mean, spread], [np.mean(fits, 0), np.std(fits, 0)], atol=0.2)


def test_early_stopping_spares_a_network_from_fitting_noise():
    held = X[40:], Y[40:]
    stopped = nmjax.mlp_problem(X[:40], Y[:40], validation=held)
    trials = nmjax.run_trials(stopped)
    np.testing.assert_allclose(stopped.score(trials.params, *held).loss, trials.validation, 1e-4)
    assert (trials.status == "stopped_early").all()
    overfitted = nmjax.run_trials(nmjax.mlp_problem(X[:40], Y[:40]))
    assert 2 * np.median(trials.validation) < np.median(
        stopped.score(overfitted.params, *held).loss
    )


def test_a_validation_fraction_takes_its_share_of_each_class():
    labels = ["rare"] + ["a"] * 39 + ["b"] * 20
    problem = nmjax.mlp_problem(X, labels, validation=0.25)
    assert pd.Series(problem.train[1]).value_counts().to_dict() == {"a": 29, "b": 15, "rare": 1}
    np.testing.assert_allclose(problem.args[0].mean(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize(
    "labels",
    [
        LABELS.tolist(),
        pd.Series(LABELS, dtype="string"),
        pd.DataFrame({"size": LABELS}),
        pd.Series(np.sign(Y) / 2).astype("category"),
        pd.cut(Y, [-np.inf, -300, 300, 1e9, np.inf]),
    ],
    ids=["list", "strings", "frame", "fractions", "intervals"],
)
@pytest.mark.parametrize("loss", [None, "mse"])
def test_strings_and_categories_are_always_labels(labels, loss):
    problem = nmjax.mlp_problem(np.c_[Y, Y], labels, loss=loss, goal=0, goal_on="error_rate")
    trials = nmjax.run_trials(problem, trials=4)
    prediction, dissent = problem.ensemble(trials, np.c_[Y, Y])
    assert prediction.tolist() == np.asarray(labels, object).ravel().tolist()
    assert not dissent.any()
    assert problem.score(trials.best.params, np.c_[Y, Y], labels).error_rate == 0


def test_an_ensemble_leaves_out_trials_that_diverged():
    problem = nmjax.mlp_problem(X, Y, max_evals=200)
    trials = nmjax.run_trials(problem, nmjax.bp(0.45))
    is_sound = trials.status != "non_finite"
    assert 0 < is_sound.sum() < 100
    expected = problem.predict(trials[is_sound].params, X).mean(axis=0)
    np.testing.assert_allclose(problem.ensemble(trials, X).prediction, expected)
    with pytest.raises(ValueError, match="no ensemble"):
        problem.ensemble(trials[~is_sound], X)


@pytest.mark.parametrize("columns", [["a"], ["c", "a"]])
def test_a_series_is_a_row_or_a_column_by_its_names(columns):
    frame = pd.DataFrame(X, columns=list("abc"))
    problem = nmjax.mlp_problem(frame[columns], Y)
    params = problem.init(jax.random.key(0))
    assert problem.predict(params, frame.iloc[7]) == problem.predict(params, frame[7:8])
    with pytest.raises(ValueError, match="lacks the columns"):
        problem.predict(params, frame["b"])


def test_float64_params_keep_their_precision_outside_x64():
    with jax.enable_x64():
        problem = nmjax.mlp_problem(X, X @ [1e-3, 1, 1e3], ())
        params = nmjax.run_trials(problem, trials=1).best.params
    np.testing.assert_allclose(problem.predict(params, X), X @ [1e-3, 1, 1e3], atol=1e-8)
    assert problem.score(params, *problem.train).loss < 1e-16


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sample_weight", WEIGHTS[1:]),
        ("sample_weight", -WEIGHTS),
        ("sample_weight", 0 * WEIGHTS),
        ("sample_weight", np.ones((60, 60))),
        ("x", pd.DataFrame({"code": pd.Categorical(["010", "2"] * 30)})),
        ("x", pd.DataFrame({"n": pd.array([1, None] * 30), "flag": True})),
        ("weight_decay", -1),
        ("validation", 1.5),
        ("validation", 0.001),
        ("validation", X),
        ("validation", (X[:, :2], Y)),
        ("patience", 0),
    ],
)
def test_bad_input_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=f"`{name}"):
        nmjax.mlp_problem(**{"x": X, "y": Y, name: value})
