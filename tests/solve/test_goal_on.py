"""A goal on something other than the loss."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nmjax


def loss(w):
    return jnp.sum(w**2)


def test_it_stops_at_the_first_iterate_that_meets_the_goal():
    # Each step halves w, from 8: the loss is under the goal before |w| is.
    result = nmjax.minimize(loss, jnp.array(8.0), nmjax.bp(0.25), goal=0.3, goal_on=jnp.abs)
    assert (result.status, result.params, result.num_steps) == ("goal_met", 0.25, 5)
    assert result.value == 0.25**2


def test_it_may_be_a_count():
    start, method = jnp.array([8.0, 2.0]), nmjax.bp(0.25)
    result = nmjax.minimize(loss, start, method, goal=0, goal_on=lambda w: jnp.sum(w > 1))
    assert (result.status, result.num_steps) == ("goal_met", 3)


def test_the_best_trial_is_one_that_met_the_goal():
    problem = nmjax.Problem(loss, None, goal=0.0, goal_on=lambda w: -w, max_evals=1)
    trials = nmjax.run_trials(problem, starts=np.array([-0.5, 3.0, 2.0]))
    np.testing.assert_array_equal(trials.success, [False, True, True])
    assert trials.best.params == 2


def test_a_global_method_does_not_take_it_for_a_loss():
    settings = {"goal": -1.0, "goal_on": jnp.abs, "max_evals": 3000}
    with pytest.raises(ValueError, match="`goal` on the loss"):
        nmjax.minimize(loss, 1.0, nmjax.griewank(), **settings)
    result = nmjax.minimize(
        loss, 1.0, nmjax.snyman_fatti(), init=jax.random.normal, key=0, **settings
    )
    assert result.status == "max_evals"  # as with any goal, its confidence does not stop it


@pytest.mark.parametrize(
    ("goal_on", "message"), [("error_rate", "must be a function"), (jnp.abs, "a scalar")]
)
def test_bad_input_is_named(goal_on, message):
    with pytest.raises((TypeError, ValueError), match=f"`goal_on` .*{message}"):
        nmjax.minimize(loss, jnp.ones(2), goal=0.1, goal_on=goal_on)
