import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from experiments.cascade_correlation import DEFAULTS, Settings, predict, train
from experiments.quickprop import quickprop
from experiments.reproduce.cascade import cascade_correlation

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 16)
CORNERS = np.array(list(itertools.product([-1.0, 1.0], repeat=4)))
PARITY = CORNERS.prod(axis=1) > 0


def quickprop_steps(slopes, **settings):
    optimizer = quickprop(**settings)
    state, steps = optimizer.init(0.0), []
    for slope in slopes:
        step, state = optimizer.update(slope, state)
        steps.append(step)
    return steps


def train_many(x, y):
    results = jax.vmap(lambda key: train(key, x, y))(KEYS)
    return results, jax.vmap(predict, (0, None))(results.network, x)


def test_after_overshooting_quickprop_lands_on_each_parabolas_minimum():
    def loss(params):
        return 3 * (params["a"] - 2) ** 2 + 7 * (params["b"] + 5) ** 2

    optimizer = quickprop(0.25)
    params = {"a": 0.0, "b": 1.0}
    state = optimizer.init(params)
    for _ in range(2):
        updates, state = optimizer.update(jax.grad(loss)(params), state)
        params = optax.apply_updates(params, updates)
    np.testing.assert_allclose([params["a"], params["b"]], [2, -5], rtol=1e-6)


@pytest.mark.parametrize(
    ("slopes", "steps"),
    [
        pytest.param([4.0, 2.0], [-0.4, -0.4 - 0.2], id="half way: as far again, and descent"),
        pytest.param([4.0, 3.9], [-0.4, -1.2 - 0.39], id="a distant vertex is capped"),
        pytest.param([4.0, 4.0], [-0.4, -1.2 - 0.4], id="a line is capped"),
        pytest.param([-4.0, -5.0], [0.4, 1.2 + 0.5], id="a maximum is not sought"),
        pytest.param([4.0, 0.0, 0.0, 1.0], [-0.4, 0, 0, -0.1], id="descent restarts it"),
    ],
)
def test_quickprop_steps(slopes, steps):
    actual = quickprop_steps(slopes, learning_rate=0.1, max_growth=3.0)
    np.testing.assert_allclose(actual, steps, rtol=1e-6)


def test_a_separable_task_gets_no_hidden_units():
    y = CORNERS[:, 0] + CORNERS[:, 1] > 0
    results, outputs = train_many(CORNERS, y)
    assert (results.network.num_hidden == 0).all()
    assert (outputs.round() == y).all()


def test_parity_is_solved_with_few_hidden_units():
    results, outputs = train_many(CORNERS, PARITY)
    assert results.success.all()
    assert np.abs(outputs - PARITY).max() < DEFAULTS.tolerance
    assert results.network.num_hidden.min() >= 1
    assert np.median(results.network.num_hidden) <= 2


@pytest.mark.usefixtures("x64", "strict")
def test_several_outputs_are_learnt_under_jit():
    y = np.column_stack([CORNERS[:, 0] > 0, PARITY, CORNERS[:, 1] != CORNERS[:, 2]])
    result = jax.jit(train)(KEY, CORNERS, y)
    outputs = predict(result.network, CORNERS)
    assert outputs.dtype == jnp.float64
    np.testing.assert_array_equal(outputs.round(), y)


@pytest.mark.usefixtures("x64")
def test_installed_units_stay_frozen_and_feed_later_ones():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(60, 2)), rng.integers(2, size=60)
    one, three = (train(KEY, x, noise, Settings(max_hidden=limit)) for limit in (1, 3))
    assert (one.network.num_hidden, three.network.num_hidden) == (1, 3)
    assert not three.success
    first, weights = one.network.hidden_weights[0], three.network.hidden_weights
    np.testing.assert_allclose(weights[0, :4], first, rtol=1e-6)
    # Each unit hears the bias, the two inputs and the units before it.
    np.testing.assert_array_equal(weights != 0, np.tri(3, 6, k=2))
    assert (three.network.output_weights[:3] != one.network.output_weights[:3]).all()


def test_a_new_unit_starts_with_minus_its_scaled_covariance_with_the_error():
    y = PARITY + 3.0  # so that the error is far from centred
    idle = DEFAULTS.outputs._replace(rate=1e-12, max_epochs=1)
    network = train(KEY, CORNERS, y, Settings(max_hidden=1, logistic=False, outputs=idle)).network
    inputs = np.column_stack([np.ones(16), CORNERS])
    error = inputs @ network.output_weights[:5] - y
    unit = np.exp(-((inputs @ network.hidden_weights[0, :5]) ** 2) / 2)
    expected = -np.cov(unit, error, bias=True)[0, 1] / np.mean(error**2)
    np.testing.assert_allclose(network.output_weights[5], expected, rtol=1e-4)


def test_linear_outputs_fit_targets_beyond_the_logistics_range():
    x = np.linspace(-3, 3, 41)[:, None]
    y = 5 * np.exp(-((2 * x[:, 0] - 1) ** 2) / 2) - 2
    result = train(KEY, x, y, Settings(logistic=False, tolerance=0.1))
    assert result.success
    np.testing.assert_allclose(predict(result.network, x), y, atol=0.1)


def test_a_phase_ends_when_its_patience_or_its_epochs_run_out():
    # No score changes by this much. Patience ends the outputs' phases; the candidates never start.
    outputs = DEFAULTS.outputs._replace(min_change=1e9, patience=3)
    candidates = DEFAULTS.candidates._replace(min_change=1e9, max_epochs=20)
    settings = Settings(max_hidden=1, tolerance=1e-9, outputs=outputs, candidates=candidates)
    assert train(KEY, CORNERS, PARITY, settings).num_epochs == 3 + 20 + 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train(KEY, CORNERS[:, 0], PARITY), "x must have shape"),
        (lambda: train(KEY, CORNERS, PARITY[1:]), r"y must have shape \(16,\)"),
        (lambda: train(KEY, CORNERS * np.nan, PARITY), "x holds NaN"),
        (lambda: train(KEY, CORNERS, 2 * PARITY - 1), r"need y in \[0, 1\]"),
        (lambda: train(KEY, CORNERS, PARITY, Settings(pool_size=0)), "pool_size"),
        (lambda: train(KEY, CORNERS, PARITY, Settings(tolerance=0)), "tolerance"),
        (lambda: predict(train(KEY, CORNERS, PARITY).network, CORNERS.T), r"\(patterns, 4\)"),
        (lambda: quickprop(-0.1), "learning_rate"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("number", "hidden", "accuracy"),
    # MONK-3 misses the published 97.2%, so its figure here only guards against getting worse.
    [(1, 1, 100), (2, 1, 100), (3, 3, 88)],
)
def test_monks_networks_are_as_small_as_those_of_thrun_et_al(number, hidden, accuracy):
    outcome = cascade_correlation(nmjax.problems.monks(number, test="all"), trials=41)
    assert outcome.success.all()
    assert outcome.setting == f"median size {hidden}"
    assert np.median(outcome.accuracy) >= accuracy
