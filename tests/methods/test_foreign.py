import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from tests.helpers import bowl, optax_step, rosenbrock, train

pytestmark = pytest.mark.usefixtures("x64")


def loss(params):
    return bowl(params["w"].ravel()) + params["b"] ** 2


@pytest.mark.parametrize(
    "opt",
    [
        optax.adam(optax.linear_schedule(0.0, 0.05, 3)),
        optax.rprop(0.01),
        optax.polyak_sgd(0.1),
        optax.lamb(0.01),
        optax.noisy_sgd(0.01, key=0),
        optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.1)),
        optax.partition({"w": optax.sgd(0.1), "b": optax.set_to_zero()}, {"w": "w", "b": "b"}),
    ],
    ids=["schedule", "rprop", "polyak", "lamb", "noisy", "clipped", "partition"],
)
def test_each_lane_takes_the_steps_of_a_plain_optax_loop(opt):
    rng = np.random.default_rng(0)
    starts = {"w": 5 + rng.normal(size=(70, 2, 2)), "b": rng.normal(size=70)}
    trials = nmjax.run_trials(nmjax.Problem(loss, None, max_evals=9), opt, starts=starts)
    expected = jax.vmap(lambda start: train(opt, loss, start, 8))(starts)
    np.testing.assert_allclose(trials.params["w"], expected["w"], rtol=1e-7)
    np.testing.assert_array_equal([trials.num_evals, trials.num_grads, trials.num_steps + 1], 9)


@pytest.mark.parametrize(
    ("opt", "needs_gradients"),
    [
        (optax.lbfgs(), True),
        (optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(30)), False),
    ],
)
def test_a_foreign_search_is_counted_and_kept_within_the_budget(opt, needs_gradients):
    start = jnp.array([-1.2, 1.0])
    params, state, step = start, opt.init(start), jax.jit(optax_step(opt, rosenbrock))
    history = [(1, params)]
    for _ in range(12):
        params, state = step(params, state)
        history.append((history[-1][0] + optax.tree.get(state, "num_linesearch_steps"), params))
    assert history[-1][0] > 13

    solve = jax.jit(lambda budget: nmjax.minimize(rosenbrock, start, opt, max_evals=budget))
    for budget in range(1, history[-1][0]):
        paid = [(evals, params) for evals, params in history if evals <= budget]
        result = solve(budget)
        assert result.num_evals == paid[-1][0]
        assert result.num_grads == (paid[-1][0] if needs_gradients else len(paid))
        np.testing.assert_allclose(result.params, paid[-1][1], rtol=1e-8)

    problem = nmjax.Problem(rosenbrock, None, max_evals=int(history[-1][0]))
    trial = nmjax.run_trials(problem, opt, starts=start[None]).best
    np.testing.assert_allclose(trial.params, history[-1][1], rtol=1e-8)


@pytest.mark.parametrize(("linesearch", "least"), [({"linesearch": None}, 1), ({}, 2)])
def test_nonmonotone_lbfgs(linesearch, least):
    result = nmjax.minimize(
        rosenbrock, jnp.array([-1.2, 1.0]), nmjax.nonmonotone(optax.lbfgs(**linesearch))
    )
    assert result.success
    assert result.num_evals > least * result.num_steps
    np.testing.assert_allclose(result.params, 1, atol=1e-6)


def test_divergence_ends_the_run_and_keeps_the_best_point():
    result = nmjax.minimize(rosenbrock, jnp.array([-1.2, 1.0]), optax.sgd(1.0))
    assert (result.status, result.success) == (nmjax.Status.NON_FINITE, False)
    np.testing.assert_array_equal(result.params, [-1.2, 1.0])


def test_the_search_rescues_a_rate_that_is_far_too_high():
    problem, adam = nmjax.problems.sincos(), optax.adam(3.0)
    study = nmjax.compare(problem, {"alone": adam, "searched": nmjax.nonmonotone(adam)})
    assert study["searched"].success.mean() > study["alone"].success.mean() + 0.2
