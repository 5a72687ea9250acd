import jax
import numpy as np
import pandas as pd
import pytest

import nmjax

X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1]


def fit(x, y, **settings):
    problem = nmjax.mlp_problem(x, y, **settings)
    return problem, nmjax.run_trials(problem, trials=8)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0.0), (1e4, 1.8e12)])
@pytest.mark.parametrize("method", [nmjax.nmbbp(), nmjax.nmbpm()])
def test_raw_units_train_like_clean_ones_in_float32(scale, offset, method):
    """Such as timestamps, whose differences a cast to float32 would lose."""
    x, y = X * [60, 1e-6] + [1.8e9, 0], Y * scale + offset
    clean, raw = nmjax.mlp_problem(X, Y, max_evals=8), nmjax.mlp_problem(x, y, max_evals=8)
    expected, trials = (nmjax.run_trials(problem, method, trials=8) for problem in (clean, raw))
    np.testing.assert_allclose(trials.value, expected.value * scale**2, rtol=1e-2)
    errors = np.mean((raw.predict(trials.params, x) - y) ** 2, axis=1)
    np.testing.assert_allclose(trials.value, errors, rtol=1e-3)
    assert raw.loss(trials.best.params, *raw.args) == pytest.approx(trials.best.value, rel=1e-4)


def test_the_goal_is_in_the_users_units():
    y = np.c_[1000 * Y, 300 * X[:, 0]]
    problem, trials = fit(X, y, loss="sse", goal=5e4)
    assert trials.success.all()
    errors = np.sum((problem.predict(trials.params, X) - y) ** 2, axis=(1, 2))
    assert (errors > 1e4).all()
    assert (errors < 5.001e4).all()


def test_constant_columns_and_a_single_row():
    x = np.c_[X, np.full(40, 0.1), np.tile([0.3, 0.1 + 0.2], 20)]
    problem, trials = fit(x, np.c_[Y, np.full(40, 7.0)], goal=1e-3)
    assert trials.success.all()
    nudged = problem.predict(trials.best.params, x + 1e-9)
    np.testing.assert_allclose(nudged, problem.predict(trials.best.params, x), atol=1e-4)
    assert fit([[1, 2]], [3], goal=1e-6)[1].success.all()


def test_a_constant_target_does_not_outweigh_small_ones():
    _, trials = fit(X, np.c_[1e-6 * Y, np.zeros(40)], goal=1e-15)
    assert trials.success.all()


def test_predictions_have_the_shape_of_y():
    problem, trials = fit(X[:, 0], Y, max_evals=5)
    together = problem.predict(trials.params, [0.1, 0.2, 0.3])
    assert together.shape == (8, 3)
    np.testing.assert_allclose(
        together[2], problem.predict(trials[2].params, [0.1, 0.2, 0.3]), 1e-5
    )
    mapped = jax.jit(jax.vmap(problem.predict, (0, None)))(trials.params, np.array([0.1, 0.2, 0.3]))
    np.testing.assert_allclose(mapped, together, atol=1e-5)
    column, trials = fit(X[:, 0], Y[:, None], max_evals=5)
    assert column.predict(trials.best.params, [0.1, 0.2, 0.3]).shape == (3, 1)


def test_data_as_users_hold_it():
    x = np.c_[np.arange(8), np.arange(8) % 2].astype(float)
    frame = pd.DataFrame({"count": range(8), "flag": [False, True] * 4})
    clean, expected = fit(x, x[:, 0] ** 2, max_evals=10)
    for held in [(frame, frame["count"] ** 2), (x.tolist(), [i**2 for i in range(8)])]:
        np.testing.assert_array_equal(fit(*held, max_evals=10)[1].value, expected.value)
    named, params = nmjax.mlp_problem(frame, x[:, 0] ** 2), expected.best.params
    shuffled = frame.assign(note="text")[["note", "flag", "count"]]
    np.testing.assert_array_equal(named.predict(params, shuffled), clean.predict(params, x))
    with pytest.raises(ValueError, match=r"`x` lacks the columns \['flag'\]"):
        named.predict(params, frame[["count"]])


def test_later_changes_to_the_data_do_not_reach_the_problem():
    x = X.copy()
    problem = nmjax.mlp_problem(x, Y, standardize=False)
    x[:] = np.nan
    np.testing.assert_array_equal(problem.args[0], X)


@pytest.mark.parametrize("names", [["low", "mid", "high"], [7, -1, 3]])
def test_class_labels_come_back_as_labels(names):
    labels = np.array(names)[np.digitize(X[:, 0], [-0.3, 0.3])]
    problem, trials = fit(X, pd.Series(labels, dtype=object), loss="cross_entropy", goal=0.01)
    np.testing.assert_array_equal(problem.predict(trials.best.params, X), labels)
    np.testing.assert_allclose(problem.outputs(trials.params, X).sum(axis=-1), 1, rtol=1e-5)


def with_nan(array):
    return np.where(np.arange(len(array)) == 3, np.nan, array.T).T


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[:30]}, "`x` has 30 rows but `y` has 40"),
        ({"x": with_nan(X)}, "`x` has NaN .* row 3"),
        ({"y": with_nan(Y)}, "`y` has NaN .* row 3"),
        ({"y": np.ma.masked_greater(Y, 0)}, "`y` has NaN"),
        ({"y": [None] * 40}, "`y`"),
        ({"x": X * np.inf}, "`x` has NaN or infinite"),
        ({"x": X[:0], "y": Y[:0]}, "`x` has no rows"),
        ({"x": X[:, :0]}, "`x` has no columns"),
        ({"x": X[..., None]}, "`x` must have one or two axes"),
        ({"x": [[1, 2], [3]]}, "`x` must be a table"),
        ({"x": X * 1j}, "`x` must be a table"),
        ({"x": np.arange(40).astype("datetime64[D]")}, "`x` must be a table"),
        ({"y": [["a", "b"]] * 40}, "`y` must be a table"),
        ({"x": pd.DataFrame({"size": Y, "town": "Patras"})}, r"`x` .* in columns \['town'\]"),
        ({"y": Y * 1e-19}, "`y` varies by"),
        ({"y": Y, "loss": "cross_entropy"}, "`y` must hold class labels"),
        ({"y": ["a", None] * 20, "loss": "cross_entropy"}, "`y` must hold labels"),
        ({"y": ["a"] * 40, "loss": "cross_entropy"}, "`y` must hold at least two"),
        ({"y": np.ones((40, 2)), "loss": "cross_entropy"}, "`y` must sum to 1"),
        ({"y": X, "loss": "cross_entropy"}, "`y` must hold probabilities"),
        ({"y": Y > 0, "loss": "cross_entropy", "output": "tanh"}, "`output`"),
        ({"hidden": (4, 0)}, "`hidden`"),
        ({"hidden": None}, "`hidden`"),
        ({"activation": "sigmoid"}, "`activation` must be one of 'tanh', 'logistic'"),
        ({"output": "softmax"}, "`output`"),
        ({"loss": "mae"}, "`loss`"),
        ({"init": "xavier"}, "`init`"),
        ({"max_evals": -1}, "`max_evals`"),
        ({"goal": "small"}, "`goal`"),
    ],
)
def test_bad_input_is_named_before_anything_is_compiled(change, message, compiles_nothing):
    with compiles_nothing(), pytest.raises((TypeError, ValueError), match=message):
        nmjax.mlp_problem(**{"x": X, "y": Y} | change)


def test_predict_names_bad_input():
    problem, trials = fit(X, Y, max_evals=1)
    with pytest.raises(ValueError, match=r"`x` must have shape \(rows, 2\)"):
        problem.predict(trials.best.params, X[:, 0])
    with pytest.raises(ValueError, match="`params`"):
        problem.predict(trials.best, X)


def test_the_bare_loss_names_shapes_that_disagree():
    problem, trials = fit(X, Y, max_evals=1)
    with pytest.raises(ValueError, match="`y` has shape"):
        problem.loss(trials.best.params, X, Y)
    with pytest.raises(ValueError, match="`params`"):
        nmjax.minimize(problem.loss, trials.params, args=problem.args)
