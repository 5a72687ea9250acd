"""The convergence test, on methods that halt, crawl, or meet kinks and walls."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from tests.helpers import bowl


@pytest.mark.parametrize("offset", [0.0, 3.0])
@pytest.mark.parametrize("rate", [0.1, 0.02])
def test_a_fixed_rate_converges_though_some_weights_settle_long_before_others(rate, offset):
    problem = nmjax.Problem(
        lambda w, offset: bowl(w / 0.77) * 0.77**2 + offset, None, (offset,), max_evals=3000
    )
    starts = np.random.default_rng(0).uniform(-10, 10, (64, 5)).astype(np.float32)
    trials = nmjax.run_trials(problem, nmjax.bp(rate), starts=starts)
    assert trials.success.all()
    np.testing.assert_allclose(trials.params, 0.77, atol=1e-5)


def test_an_optimiser_that_waits_on_its_schedule_has_not_stalled():
    rate = optax.linear_schedule(0, 0.3, transition_steps=5, transition_begin=100)
    assert nmjax.minimize(bowl, jnp.full(3, 5.0), optax.sgd(rate)).success


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("method", [nmjax.scg(), nmjax.bbp(), nmjax.goldstein(optax.sgd(0.1))])
def test_a_crease_that_still_slopes_is_no_minimum(method, x64):
    def loss(w):
        return 5 * jnp.abs(w[0] - w[1]) + (w.sum() - 9) ** 2 / 10

    with jax.enable_x64(x64):
        problem = nmjax.Problem(loss, lambda key: jax.random.normal(key, (2,)))
        trials = nmjax.run_trials(problem, method, trials=64)
    assert (trials.value > 0.01).any()
    assert not trials.success[trials.value > 0.01].any()


@pytest.mark.parametrize(
    ("loss", "start", "minimum"),
    [
        (lambda w: (w + 1) ** 2 + 1e6 * jnp.maximum(w - 1, 0) ** 2, 1.0, -1),
        (lambda w: jnp.cosh(5 * (w - 1000)) / 400, 1001.0, 1000),
    ],
    ids=["wall", "steep"],
)
def test_a_halt_beside_steep_ground_is_no_minimum(loss, start, minimum):
    assert nmjax.minimize(loss, start, nmjax.bpm(50.0)).status == nmjax.Status.STALLED
    delayed = optax.sgd(optax.linear_schedule(0, 0.1, 5, transition_begin=20))
    result = nmjax.minimize(loss, start, delayed, max_evals=5000)
    assert result.success
    assert result.params == pytest.approx(minimum, rel=2e-5)


def test_steps_too_small_to_change_the_loss_are_no_stall():
    warming_up = optax.sgd(optax.exponential_decay(1e-7, 100, 10.0, end_value=0.5))
    result = nmjax.minimize(lambda w: jnp.cos(w) + 100, 1.0, warming_up)
    assert result.success
    assert result.params == pytest.approx(np.pi, abs=1e-2)


@pytest.mark.usefixtures("x64")
def test_the_tip_of_a_cone_is_a_minimum():
    problem = nmjax.Problem(lambda w: jnp.sqrt(bowl(w)), lambda key: jax.random.normal(key, (3,)))
    trials = nmjax.run_trials(problem, nmjax.conjugate_gradient(), trials=10)
    assert trials.success.all()
    np.testing.assert_allclose(trials.params, 1, atol=1e-8)


@pytest.mark.parametrize(
    ("method", "gtol"),
    [(optax.adam(0.05), 1e-2), (optax.sign_sgd(0.01), None)],
    ids=["adam", "sign"],
)
def test_a_method_with_steps_of_a_fixed_length_can_converge(method, gtol):
    def loss(w):
        return jnp.sum(jnp.linspace(1, 30, 10) * (w - 1) ** 2)

    assert nmjax.minimize(loss, jnp.zeros(10), method, gtol=gtol, max_evals=200).success


@pytest.mark.usefixtures("x64")
def test_a_quasi_newton_method_is_left_to_finish_its_valley():
    problem = nmjax.problems.mgh("powell_badly_scaled")
    assert nmjax.minimize(problem.loss, problem.start).value < 1e-12
