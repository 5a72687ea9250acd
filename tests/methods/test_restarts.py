import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from tests.helpers import recording


def wells(w):
    """The minimum at -1 is 0.5 above the one at 1."""
    return jnp.sum((w**2 - 1) ** 2 + 0.125 * (w**3 - 3 * w + 2))


def draw(key):
    return jax.random.uniform(key, (1,), minval=-2, maxval=2)


def solve(loss, start, method, init=draw, **limits):
    """The result, and the points evaluated."""
    seen = []
    result = nmjax.minimize(
        recording(loss, seen), jnp.array([start]), method, init=init, key=0, **limits
    )
    jax.effects_barrier()
    return result, np.ravel(seen)


@pytest.mark.parametrize(
    "local", [nmjax.nmbbp(), optax.adam(0.1), optax.lbfgs()], ids=["ours", "adam", "own-search"]
)
def test_a_run_in_the_wrong_well_starts_again(local):
    problem = nmjax.Problem(wells, draw, goal=0.01, max_evals=400)
    once, restarted = (nmjax.run_trials(problem, m) for m in (local, nmjax.with_restarts(local)))
    assert once.success.mean() < 0.8
    assert restarted.success.all()
    assert restarted.num_evals.max() <= 400
    np.testing.assert_allclose(restarted.value, jax.vmap(wells)(restarted.params), atol=1e-6)


def test_the_budget_is_shared_and_the_best_point_of_all_is_kept():
    def left(key):
        return -1 - 0.2 * jax.random.uniform(key, (1,))

    result, seen = solve(wells, 1.3, nmjax.default(), left, goal=-0.1, max_evals=200)
    assert (result.status, result.num_evals, len(seen)) == ("max_evals", 200, 200)
    assert seen[-1] < 0
    assert result.params[0] == pytest.approx(1, abs=1e-3)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("loss", "rate", "goal"),
    [(lambda w: w[0] ** 2, 5e-4, 0.2), (lambda w: w[0], 1e-3, 0.0), (lambda w: w[0], 1e-3, -1e30)],
    ids=["geometric", "linear", "far-goal"],
)
def test_slow_steady_progress_is_not_stuck(loss, rate, goal):
    method = nmjax.with_restarts(nmjax.bp(rate))
    _, seen = solve(loss, 2.0, method, goal=goal, max_evals=2500)
    assert len(seen) > 1400
    assert np.abs(np.diff(seen)).max() < 3e-3


def test_a_plateau_that_every_start_must_cross_is_crossed_in_the_end():
    def loss(w):
        return jnp.sum(jnp.where(w > 1, 100 * w - 99, 0.9 + 0.1 * w) - 5 * jnp.maximum(-w, 0))

    def far_side(key):
        return 1.1 + 0.01 * jax.random.uniform(key, (1,))

    method = nmjax.with_restarts(optax.sign_sgd(0.02))
    result, seen = solve(loss, 1.1, method, far_side, goal=0.0, max_evals=2000)
    assert result.success
    assert np.sum(np.diff(seen) > 0) > 0


def test_a_flat_or_broken_draw_is_left_at_once_but_a_broken_start_is_reported():
    def loss(w):
        return jnp.sum(jnp.where(w < -1, jnp.nan, jnp.where(w < 1, 1, (w - 1.5) ** 2)))

    problem = nmjax.Problem(loss, draw, goal=1e-6, max_evals=200)
    starts = nmjax.draw_starts(problem)
    trials = nmjax.run_trials(problem, starts=starts)
    np.testing.assert_array_equal(trials.status == "non_finite", starts[:, 0] < -1)
    np.testing.assert_array_equal(trials.success, starts[:, 0] >= -1)
    assert trials.num_evals.mean() < 12


def test_without_a_goal_or_a_way_to_draw_it_is_the_method_itself():
    local, start = nmjax.nmbbp(), jnp.array([-1.2])
    for limits in {"goal": 0.01}, {"init": draw, "key": 0}:
        plain, wrapped = (
            nmjax.minimize(wells, start, method, **limits)
            for method in (local, nmjax.with_restarts(local))
        )
        chex.assert_trees_all_equal(wrapped, plain)
        assert wrapped.params[0] < 0


def test_a_goal_on_another_measure_gets_restarts():
    problem = nmjax.Problem(wells, draw, goal=0.01, goal_on=lambda w: jnp.abs(w[0] - 1))
    assert nmjax.run_trials(problem, nmjax.with_restarts(nmjax.nmbbp())).success.all()


def test_levenberg_marquardt_keeps_its_counts():
    problem = dataclasses.replace(nmjax.problems.xor(), max_evals=1000)
    trials = nmjax.run_trials(problem, nmjax.with_restarts(nmjax.levenberg_marquardt()))
    assert trials.success.all()
    assert not trials.num_grads.any()
    assert (trials.num_jacobians > trials.num_steps).all()


def test_what_cannot_be_restarted_is_refused():
    with pytest.raises(ValueError, match="local"):
        nmjax.with_restarts(nmjax.snyman_fatti())
    with pytest.raises(TypeError, match="no Optax `init`"):
        nmjax.with_restarts(nmjax.bfgs()).init(jnp.zeros(2))
    with pytest.raises(ValueError, match="must draw from its key"):
        nmjax.minimize(wells, jnp.ones(1), goal=0.0, init=lambda key: jnp.ones(1), key=0)


def test_a_drawn_start_is_not_a_step():
    result = nmjax.minimize(lambda w: 0 * w[0], jnp.ones(1), goal=-1, max_evals=9, init=draw, key=0)
    assert (result.num_evals, result.num_steps) == (9, 0)


def test_a_global_method_descends_with_the_defaults_local_part():
    method = nmjax.snyman_fatti(local=nmjax.default())
    result = nmjax.minimize(wells, jnp.array([-1.2]), method, goal=1e-6, init=draw, key=0)
    assert result.success
