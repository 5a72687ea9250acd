import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import nmjax
from tests.helpers import recording

LM = nmjax.levenberg_marquardt()
LINEAR = nmjax.SumOfSquares(lambda w, a, b: a @ w - b)


def linear_system(rows, columns):
    rng = np.random.default_rng(rows)
    a = rng.normal(size=(rows, columns))
    return a, a @ np.arange(1.0, columns + 1) + rng.normal(size=rows)


def fit(a, b, start=0.0, **limits):
    return nmjax.minimize(LINEAR, np.full(a.shape[1], start), LM, args=(a, b), **limits)


@pytest.mark.usefixtures("x64")
class TestLinearLeastSquares:
    @pytest.mark.parametrize("shape", [(30, 4), (40, 20)])
    def test_converges_with_residuals_left_and_counts_no_gradients(self, shape):
        a, b = linear_system(*shape)
        result = fit(a, b)
        np.testing.assert_allclose(result.params, np.linalg.lstsq(a, b)[0], rtol=1e-7)
        assert result.status == "converged"
        assert result.num_grads == 0
        assert result.num_steps < result.num_jacobians <= result.num_evals < 15

    def test_more_weights_than_residuals_even_if_they_contradict_each_other(self):
        a, b = linear_system(3, 5000)  # the larger system would take minutes
        a[2] = a[1]
        result = fit(a, b)
        assert result.success
        np.testing.assert_allclose(result.value, (b[2] - b[1]) ** 2 / 2)

    @pytest.mark.parametrize("shape", [(30, 4), (40, 20)])
    def test_repeated_and_unused_weights_do_not_drift(self, shape):
        a, b = linear_system(*shape)
        a[:, 1], a[:, 2] = a[:, 0], 0
        result = fit(a, b)
        assert result.success
        np.testing.assert_allclose(result.params, np.linalg.lstsq(a, b)[0], atol=1e-4)

    def test_a_cubic_in_calendar_years_is_beyond_the_normal_equations_but_is_solved(self):
        years = np.linspace(2000, 2020, 30)
        y = np.sin(years / 4)
        result = fit(np.vander(years, 4), y)
        expected = np.polynomial.Polynomial.fit(years, y, 3).convert().coef[::-1]
        np.testing.assert_allclose(result.params, expected, rtol=1e-5)
        assert result.num_evals < 60


class TestFloat32:
    @pytest.mark.parametrize("start", [0.0, 1.0])
    def test_params_far_from_the_size_of_their_starts(self, start):
        a, b = linear_system(30, 4)
        units = np.array([1e-8, 1, 1e8, 1e3])
        result = fit(a * units, b, start)
        np.testing.assert_allclose(result.params * units, np.linalg.lstsq(a, b)[0], rtol=1e-3)
        assert result.success

    def test_the_units_of_the_loss_change_no_step(self):
        a, b = linear_system(30, 4)
        plain, *scaled = (fit(unit * a, unit * b) for unit in (1, 2.0**-30, 2.0**40))
        for result in scaled:
            np.testing.assert_array_equal(result.params, plain.params)
            assert result.num_evals == plain.num_evals

    def test_a_goal_out_of_reach_stalls_promptly_at_the_minimum(self):
        a, b = linear_system(30, 4)
        result = fit(a, b, goal=1e-3)
        assert result.status == "stalled"
        assert result.num_evals < 20
        np.testing.assert_allclose(result.params, np.linalg.lstsq(a, b)[0], rtol=2e-3)


def thermistor(p, t, y):
    return p[0] * jnp.exp(p[1] / (t + p[2])) - y


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "start",
    [[0.02, 4000, 250], [6.3e-3, 8787, 272]],
    ids=["near", "so steep that the first steps look like convergence"],
)
def test_a_fit_in_raw_units_agrees_with_scipy(start):
    t, truth = np.linspace(50, 125, 16).reshape(2, 4, 2), np.array([5.6e-3, 6181, 345])
    y = truth[0] * np.exp(truth[1] / (t + truth[2])) + np.random.default_rng(0).normal(size=t.shape)
    expected = scipy.optimize.least_squares(
        lambda p: np.ravel(thermistor(p, t, y)), truth, "3-point", x_scale=truth, ftol=1e-14
    )
    result = nmjax.minimize(nmjax.SumOfSquares(thermistor), np.array(start), LM, args=(t, y))
    assert result.success
    np.testing.assert_allclose(result.params, expected.x, rtol=1e-5)


def test_float32_follows_a_narrow_valley_to_its_end():
    t, truth = np.linspace(50, 125, 16), np.array([5.6e-3, 6181, 345])
    y = truth[0] * np.exp(truth[1] / (t + truth[2])) + 20 * np.sin(t)
    loss = nmjax.SumOfSquares(thermistor)
    for start in [1.3e-4, 9746, 451], [4.4e-2, 4588, 287], [7.4e-4, 7986, 402]:
        result = nmjax.minimize(loss, np.array(start), LM, args=(t, y))
        assert result.success
        assert result.value <= 1.01 * np.sum((20 * np.sin(t)) ** 2)  # the loss at the truth


def test_a_point_where_the_residual_is_nan_is_rejected_and_needs_no_jacobian():
    seen = []
    loss = nmjax.SumOfSquares(recording(lambda w: jnp.log(w) + 5, seen))
    result = nmjax.minimize(loss, 3.0, LM)
    jax.effects_barrier()
    assert result.success
    assert result.params == pytest.approx(np.exp(-5), rel=1e-3)
    assert 0 < sum(w < 0 for w in seen) <= result.num_evals - result.num_jacobians


def test_a_minimum_that_gauss_newton_cannot_see_converges():
    result = nmjax.minimize(nmjax.SumOfSquares(lambda w: w**2 + 1), 3.0, LM)
    assert result.success
    assert abs(result.params) < 1e-3
    assert result.num_evals < 60


def test_a_wrong_derivative_stalls():
    backwards = nmjax.SumOfSquares(lambda w: 2 * jax.lax.stop_gradient(w) - w)
    result = nmjax.minimize(backwards, 3.0, LM)
    assert (result.status, result.params) == ("stalled", 3)
    assert result.num_evals < 30


def test_goal_on_stops_at_the_first_iterate_that_meets_it():
    a, _ = linear_system(30, 4)
    b = a.sum(axis=1)
    result = fit(a, b, goal=0.1, goal_on=lambda w, a, b: jnp.max(jnp.abs(w - 1)))
    assert result.status == "goal_met"
    assert 1e-4 < np.abs(result.params - 1).max() <= 0.1


def test_networks_train_quickly_and_saturated_units_keep_their_weights():
    trials = nmjax.run_trials(nmjax.problems.xor(max_evals=40), LM, trials=200)
    assert trials.num_evals.sum() / trials.success.sum() < 60
    assert np.any(trials.status == "stalled")
    assert max(np.abs(leaf).max() for leaf in jax.tree.leaves(trials.params)) < 1000


def test_a_global_method_counts_jacobians_in_its_descent_alone():
    loss = nmjax.SumOfSquares(lambda w: jnp.stack([w**2 - 1, (w - 1) / 4]))
    result = nmjax.minimize(loss, 3.0, nmjax.snyman_fatti(local=LM))
    assert result.success
    assert 0 < result.num_jacobians <= result.num_evals - result.num_grads < result.num_evals
