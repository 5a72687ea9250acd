"""A trial's random numbers depend on the seed and its own number, under any of JAX's generators."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from nmjax.compiler.backends import TunedBackend
from nmjax.compiler.layout import Layout
from nmjax.pool import batch
from nmjax.pool.config import PoolConfig


def init(key):
    return jax.random.normal(jax.random.split(key)[0], (2,))


# It never moves, so each trial draws again and again, and ends at its best draw.
FROZEN = nmjax.with_restarts(optax.sgd(0.0), patience=0.1)
PROBLEM = nmjax.Problem(lambda w: jnp.sum(w**2), init, goal=-1, max_evals=9)


@pytest.mark.parametrize("generator", ["rbg", "unsafe_rbg"])
def test_a_start_does_not_depend_on_its_batch(generator):
    with jax.default_prng_impl(generator):
        starts = nmjax.draw_starts(PROBLEM, 600, seed=3)
        for i in 0, 1, 599:
            expected = init(jax.random.fold_in(jax.random.key(3), i))
            np.testing.assert_allclose(starts[i], expected, rtol=1e-5)


def test_a_restart_does_not_depend_on_its_batch(monkeypatch):
    with jax.default_prng_impl("rbg"):
        together = nmjax.run_trials(PROBLEM, FROZEN, trials=40)
        one_lane = PoolConfig(TunedBackend(Layout(1, False, True), "cpu"), 4, 1, 0.25)
        monkeypatch.setattr(batch, "choose_config", lambda *_: one_lane)
        alone = nmjax.run_trials(PROBLEM, FROZEN, trials=40)
        assert np.any(alone.params != nmjax.draw_starts(PROBLEM, 40))
    np.testing.assert_allclose(together.params, alone.params, rtol=1e-5)


def test_a_loss_draws_from_its_own_trials_key():
    def noise(seed):
        return jax.random.normal(jax.random.key(seed, impl="rbg"))

    problem = nmjax.Problem(lambda w, seed: w * noise(seed), None, (nmjax.per_trial(range(40)),))
    trials = nmjax.run_trials(problem, optax.sgd(0.0), starts=np.ones(40))
    np.testing.assert_allclose(trials.value, [noise(seed) for seed in range(40)], rtol=1e-5)


def test_another_stream_is_compiled_anew_and_is_refused_by_a_store(tmp_path):
    """The starts are given, so only the restarts show the stream."""

    def run(count, store=None):
        return nmjax.run_trials(PROBLEM, FROZEN, starts=np.full((count, 2), 9.0), store=store)

    before = run(4, tmp_path)
    with jax.threefry_partitionable(False):
        assert not np.isin(run(4).params, before.params).any()
        with pytest.raises(nmjax.StoreError, match="jax_threefry_partitionable"):
            run(6, tmp_path)


@pytest.mark.parametrize(
    "setting",
    [lambda: jax.default_prng_impl("rbg"), lambda: jax.threefry_partitionable(False)],
    ids=["rbg", "not partitionable"],
)
@pytest.mark.parametrize("problem", [PROBLEM, nmjax.problems.xor()], ids=["a user's", "ours"])
def test_starts_follow_a_change_of_generator(problem, setting):
    nmjax.draw_starts(problem, 2)
    with setting():
        expected = problem.init(jax.random.fold_in(jax.random.key(0), 1))
        drawn = jax.tree.map(lambda leaf: leaf[1], nmjax.draw_starts(problem, 2))
    chex.assert_trees_all_close(drawn, expected, rtol=1e-5)
