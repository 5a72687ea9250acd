"""Error rates and test scores, against NumPy on `predict`'s answers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import nmjax

X = np.random.default_rng(0).normal(size=(100, 3))
LABELS = np.argmax(X + 0.3 * np.random.default_rng(1).normal(size=X.shape), axis=1)
ONE_HOT = np.eye(3)[LABELS]


def wrong_class(predicted, y):
    return predicted.argmax(axis=-1) != y.argmax(axis=-1)


# The targets, the settings, and which of `predict`'s answers are wrong.
CODINGS = {
    "labels": (np.array(list("abc"))[LABELS], {"loss": "cross_entropy"}, np.not_equal),
    "one-hot, scaled": (ONE_HOT, {}, wrong_class),
    "0.1 and 0.9": (0.1 + 0.8 * ONE_HOT, {"output": "logistic"}, wrong_class),
    "soft": (0.1 + 0.7 * ONE_HOT, {"loss": "cross_entropy"}, wrong_class),
    "bipolar": (np.where(LABELS, 1, -1), {}, lambda predicted, y: np.sign(predicted) != y),
    "dates": (
        20240101 + (LABELS > 0),
        {},
        lambda predicted, y: (predicted > 20240101.5) != (y > 20240101.5),
    ),
    "multi-label": (
        X > 0,
        {"loss": "cross_entropy", "output": "logistic"},
        lambda predicted, y: (predicted.round() != y).any(axis=-1),
    ),
}


@pytest.mark.parametrize(("y", "settings", "is_wrong"), CODINGS.values(), ids=CODINGS)
def test_the_goal_and_the_scores_agree_with_predict(y, settings, is_wrong):
    test = X[70:], y[70:]
    problem = nmjax.mlp_problem(
        X[:70], y[:70], 4, goal=0.1, goal_on="error_rate", max_evals=8, test=test, **settings
    )
    trials = nmjax.run_trials(problem, nmjax.nmbbp(), trials=24)
    training_errors = is_wrong(problem.predict(trials.params, X[:70]), y[:70]).sum(axis=1)
    np.testing.assert_array_equal(trials.success, training_errors <= 7)
    assert 0 < trials.success.sum() < 24
    assert trials.best.success
    scores = problem.score(trials.params, *problem.train)
    np.testing.assert_array_equal(scores.error_rate, training_errors / 70)
    np.testing.assert_allclose(scores.loss, trials.value, rtol=1e-4)

    expected = is_wrong(problem.predict(trials.params, test[0]), test[1]).mean(axis=1)
    np.testing.assert_array_equal(problem.score(trials.params).error_rate, expected)
    assert problem.score(trials[3].params).error_rate == expected[3]


@pytest.mark.parametrize("is_x64", [False, True])
@pytest.mark.parametrize(("errors", "rows"), [(36, 1200), (3, 100), (7, 70), (0, 9), (29, 100)])
def test_a_rate_equal_to_the_goal_meets_it_and_one_more_error_does_not(errors, rows, is_x64):
    always_zero = [(np.zeros((1, 1)), np.zeros(1))]
    with jax.enable_x64(is_x64):
        problem = nmjax.mlp_problem([0, 1], [0, 1], (), standardize=False, goal_on="error_rate")
        for count in errors, errors + 1:
            result = nmjax.minimize(
                problem.loss,
                always_zero,
                args=(np.zeros((rows, 1)), 1.0 * (np.arange(rows)[:, None] < count)),
                goal=errors / rows,
                goal_on=problem.goal_on,
                max_evals=1,
            )
            assert result.success == (count == errors)


def test_ties_go_to_the_first_class_and_nan_is_wrong():
    problem = nmjax.mlp_problem(X, ONE_HOT, (), standardize=False, test=(X, ONE_HOT))
    assert problem.score([(np.zeros((3, 3)), np.zeros(3))]).error_rate == np.mean(LABELS != 0)
    assert problem.score([(np.zeros((3, 3)), np.full(3, np.nan))]).error_rate == 1


@pytest.mark.parametrize(("loss", "reduce"), [("mse", np.mean), ("sse", np.sum)])
def test_the_test_loss_is_in_the_users_units_with_columns_matched_by_name(loss, reduce):
    x = pd.DataFrame(X, columns=list("abc"))
    y = pd.DataFrame({"time": 1.8e9 + 50 * x.a, "late": 30.0 * (x.index >= 70)})
    test = x[70:][list("cab")], y[70:][["late", "time"]]
    problem = nmjax.mlp_problem(x[:70], y[:70], 2, loss=loss, test=test)
    params = nmjax.draw_starts(problem, 5)
    squares = (problem.predict(params, x[70:]) - y[70:].to_numpy()) ** 2
    scores = problem.score(params)
    np.testing.assert_allclose(scores.loss, reduce(squares, axis=(1, 2)), rtol=1e-5)
    assert scores.error_rate is None


def test_a_test_set_may_lack_a_class():
    problem = nmjax.mlp_problem(X, LABELS, (), loss="cross_entropy", test=(X[:2], [2, 2]))
    always_two = [(np.zeros((3, 3)), np.log([1.0, 1.0, 2.0]))]
    assert problem.score(always_two) == (pytest.approx(np.log(2)), 0)


def test_targets_that_only_happen_to_take_two_values_have_no_error_rate():
    problem = nmjax.mlp_problem([0, 1], [0, 4], (), test=([0, 1, 2], [0, 2, 4]))
    assert problem.score([(np.zeros((1, 1)), np.zeros(1))]) == (pytest.approx(8 / 3), None)


def test_codes_that_went_through_float32_are_the_same_codes():
    y = 0.1 + 0.8 * ONE_HOT
    problem = nmjax.mlp_problem(X, y.astype(np.float32), (), standardize=False, test=(X, y))
    assert problem.score([(np.eye(3), np.zeros(3))]).error_rate == wrong_class(X, y).mean()


def test_compare_shows_the_test_scores():
    problem = nmjax.mlp_problem(
        X[:70], ONE_HOT[:70], 4, goal=0.1, goal_on="error_rate", test=(X[70:], ONE_HOT[70:])
    )
    study = nmjax.compare(problem, {"NMBBP": nmjax.nmbbp()}, trials=24)
    wrong = wrong_class(problem.predict(study["NMBBP"].params, X[70:]), ONE_HOT[70:])
    assert study.to_frame().loc["NMBBP", "test_error_median"] == np.median(wrong.mean(axis=1))
    assert "an error rate of 0.1 or less" in str(study)
    assert "test error" in str(study)


def classifier(**settings):
    return nmjax.mlp_problem(X, ONE_HOT, **settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nmjax.mlp_problem(X, X, goal_on="error_rate"), "needs classes"),
        (lambda: classifier(goal_on="accuracy"), "`goal_on`"),
        (lambda: classifier(goal=3, goal_on="error_rate"), "fraction"),
        (lambda: dataclasses.replace(classifier(goal_on="error_rate"), goal=-1), "fraction"),
        (lambda: classifier(test=X), "pair"),
        (lambda: classifier(test=(X[:5], ONE_HOT)), r"`test\[0\]` has 5 rows"),
        (lambda: classifier(test=(X, LABELS)), r"`test\[1\]` must have shape \(rows, 3\)"),
        (lambda: classifier(test=(X, 2 * ONE_HOT - 1)), "as in training: 0 and 1"),
        (lambda: classifier(test=(X, 0 * ONE_HOT)), "one of its classes"),
        (lambda: classifier(test=(X, 1 - ONE_HOT)), "one of its classes"),
        (lambda: classifier(loss="cross_entropy", test=(X, 1 - ONE_HOT)), "one of its classes"),
        (lambda: nmjax.mlp_problem([1, 2], [-1, 1], test=([1, 2], [0, 1])), "-1 and 1"),
        (
            lambda: nmjax.mlp_problem([1, 2], [0, 2], goal_on="error_rate", test=([1], [1])),
            "0 and 2",
        ),
        (
            lambda: nmjax.mlp_problem([1, 2], [-1, 1], output="logistic", goal_on="error_rate"),
            "Code them as 0 and 1",
        ),
        (lambda: classifier(test=(X * jnp.nan, ONE_HOT)), r"`test\[0\]` has NaN"),
        (
            lambda: nmjax.mlp_problem(X, LABELS, loss="cross_entropy", test=(X, LABELS + 1)),
            r"training did not: \[3\]",
        ),
        (lambda: classifier().score(nmjax.draw_starts(classifier(), 1)), "`test` set"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
