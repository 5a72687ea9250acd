import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from tests.helpers import bowl, recording, rosenbrock


def test_a_history_holds_the_points_that_the_loss_saw_and_the_test_that_they_met():
    seen, method = [], nmjax.nmbbp(horizon=3)
    result = nmjax.minimize(
        recording(rosenbrock, seen), jnp.array([-1.2, 1]), method, goal=0.1, history=True
    )
    jax.effects_barrier()
    count, history = int(result.num_evals), jax.device_get(result.history)
    np.testing.assert_array_equal(history.params[:count], seen)
    np.testing.assert_allclose(history.value[:count], jax.vmap(rosenbrock)(np.array(seen)), 1e-4)
    assert np.isnan(history.value[count:]).all()
    assert history.is_iterate.sum() == result.num_steps + 1 < count
    assert history.lowest[-1] == result.value

    values, points = history.value[history.is_iterate], history.params[history.is_iterate]
    windows = [values[max(i - 4, 0) : i].max() for i in range(1, len(values))]
    np.testing.assert_array_equal(history.reference[history.is_iterate][1:], windows)
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    np.testing.assert_allclose(history.step[history.is_iterate][1:], steps, 1e-5)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "method", [nmjax.nmbbp(horizon="adaptive"), optax.lbfgs()], ids=["bb", "optax"]
)
def test_the_pool_records_what_minimize_does(method):
    problem = nmjax.Problem(
        bowl, lambda key: 9 * jax.random.normal(key, (3,)), goal=0.1, max_evals=30
    )
    trials = nmjax.run_trials(problem, method, trials=300, history="params")
    solve = functools.partial(
        nmjax.minimize, bowl, method=method, goal=0.1, max_evals=30, history="params"
    )
    whole = jax.vmap(solve)(nmjax.draw_starts(problem, 300)).history
    expected = jax.tree.map(lambda rows: rows[:, : trials.num_evals.max()], whole)
    chex.assert_trees_all_close(trials.history, expected, rtol=1e-7)


def test_long_runs_with_restarts_lose_no_entry_and_change_no_result():
    problem = nmjax.problems.parity(goal=-1, max_evals=1500)
    trials = nmjax.run_trials(problem, trials=150, history=True)
    assert np.isfinite(trials.history.value).all()
    assert trials.history.params is None
    np.testing.assert_array_equal(trials.history.lowest[:, -1], trials.value)
    steps = trials.history.is_iterate & ~np.isnan(trials.history.step)
    np.testing.assert_array_equal(steps.sum(axis=1), trials.num_steps)
    assert nmjax.run_trials(problem, trials=150).history is None
