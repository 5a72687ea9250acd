import dataclasses
import functools
import pickle
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from nmjax.compiler.backends import TunedBackend
from nmjax.compiler.cost import CostEstimate
from nmjax.compiler.layout import Layout
from nmjax.pool import batch, scheduler
from nmjax.pool.config import PoolConfig, choose_config
from nmjax.report import progress
from tests.helpers import bowl

PARITY = nmjax.problems.parity()


def on_a_cpu(lanes, is_last):
    return TunedBackend(Layout(lanes, is_last, is_cpu=True), "cpu")


CONFIGS = [
    PoolConfig(on_a_cpu(32, True), capacity=128, ticks=32, refill_cost=1.5),
    PoolConfig(on_a_cpu(16, False), capacity=64, ticks=3, refill_cost=0.25),
    PoolConfig(on_a_cpu(1, False), capacity=4, ticks=1, refill_cost=0.25),
    PoolConfig(on_a_cpu(16, False), 64, 3, 0.25, is_pinned=True),
    choose_config("gpu", 301, CostEstimate(11, 200, 16, 100, 100)),
]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("config", "method"),
    [*zip(CONFIGS, [nmjax.lbfgs(memory=3)] * 4 + [None], strict=True), (CONFIGS[1], None)],
)
def test_every_config_gives_each_trial_its_own_run(config, method, monkeypatch):
    """The goal is loose, so trials end at different times and lanes are refilled out of step."""
    monkeypatch.setattr(batch, "choose_config", lambda *_: config)
    problem = nmjax.problems.parity(goal=2.05, max_evals=12)
    trials = nmjax.run_trials(problem, method, trials=301)
    solve = functools.partial(nmjax.minimize, args=problem.args, goal=2.05, max_evals=12)
    expected = jax.vmap(lambda w: solve(problem.loss, w, method))(nmjax.draw_starts(problem, 301))
    assert len(set(trials.num_evals)) > 5
    chex.assert_trees_all_close(*map(jax.tree.leaves, (trials, expected)), rtol=1e-6)


@pytest.mark.usefixtures("x64")
def test_restarts_do_not_depend_on_the_pool(monkeypatch):
    """Every lane waits at once, though a refill draws for only a quarter of them."""
    problem = nmjax.Problem(bowl, lambda key: jax.random.normal(key, (2,)), goal=-1, max_evals=9)
    frozen, results = nmjax.with_restarts(optax.sgd(0.0), patience=0.1), []
    for config in CONFIGS[0], CONFIGS[2], CONFIGS[3]:
        monkeypatch.setattr(batch, "choose_config", lambda *_, config=config: config)
        results.append(nmjax.run_trials(problem, frozen, trials=200))
    chex.assert_trees_all_close(*results, rtol=1e-12)
    assert len(set(results[0].value)) == 200
    assert np.mean(results[0].value < jax.vmap(bowl)(nmjax.draw_starts(problem, 200)) - 1e-9) > 0.5


def test_a_trial_does_not_feel_the_pairs_that_the_last_one_left_in_its_lane(monkeypatch):
    """Huge steps, times the next trial's huge gradient, overflow."""
    monkeypatch.setattr(batch, "choose_config", lambda *_: CONFIGS[2])

    def loss(w):
        return jnp.sum(jnp.where(jnp.abs(w) > 1e3, 1e-3 * jnp.abs(w), 1e16 * w**4))

    problem, method = nmjax.Problem(loss, None, goal=-1, max_evals=8), nmjax.lbfgs(memory=4)
    wild, tame = np.float32([[1e30, -3e30], [1, 2]])
    alone = nmjax.run_trials(problem, method, starts=np.stack([tame] * 4))
    after = nmjax.run_trials(problem, method, starts=np.stack([wild, tame] * 2))
    chex.assert_trees_all_equal(after[1], alone[1])
    assert alone[1].value < 1e-2 * loss(tame)


def test_results_do_not_depend_on_how_often_the_host_is_called(monkeypatch):
    problem = nmjax.mlp_problem(np.eye(13), np.eye(13), 5, goal=0.05, max_evals=40)
    seldom = nmjax.run_trials(problem, trials=99)
    monkeypatch.setattr(scheduler, "_SECONDS_PER_CALL", 1e-9)
    chex.assert_trees_all_equal(nmjax.run_trials(problem, trials=99), seldom)


@pytest.mark.parametrize("where", ["plainly", "in a loop", "in the data", "across rows"])
def test_a_long_float32_sum_stays_accurate(where):
    """Equal terms are the worst case, since their rounding errors all lean one way."""
    terms = np.full(300_007, 0.1, np.float32)
    losses = {
        "plainly": lambda w, terms: jnp.sum(jnp.sin(w[0] * terms)),
        "in a loop": lambda w, terms: jax.lax.map(lambda a: jnp.sin(a * terms).sum(), w).sum(),
        "in the data": lambda w, terms: w[0] * jnp.sum(jnp.sin(terms)),
        "across rows": lambda w, terms: jnp.sin(w * terms[:, None] * np.ones(2)).sum(0)[0],
    }
    problem = nmjax.Problem(losses[where], None, (terms,), max_evals=1)
    trials = nmjax.run_trials(problem, nmjax.nmbbp(), starts=np.ones((2, 1), np.float32))
    np.testing.assert_allclose(trials.value, len(terms) * np.sin(0.1), rtol=2e-6)


def test_results_describe_their_params():
    trials = nmjax.run_trials(PARITY, nmjax.nmbbp(), trials=20_000)
    x, y = PARITY.args
    values = np.sum((PARITY.predict(trials.params, x) - y) ** 2, axis=(1, 2))
    won = trials.success
    np.testing.assert_allclose(trials.value[won], values[won], rtol=1e-2, atol=1e-4)
    np.testing.assert_array_equal(won, trials.value <= 0.01)
    assert trials.num_evals.max() == 1000
    assert trials.best.value == trials.value.min()
    assert len(trials[won]) == won.sum()
    assert {"goal_met", f"{won.sum():,}"} <= set(repr(trials).split())


def test_the_same_call_gives_the_same_bits():
    first, second = (nmjax.run_trials(PARITY, trials=1000, seed=3) for _ in range(2))
    chex.assert_trees_all_equal(first, second, pickle.loads(pickle.dumps(first)))


def test_a_start_depends_on_the_seed_and_its_number_alone():
    few, many = nmjax.draw_starts(PARITY, 3, seed=7), nmjax.draw_starts(PARITY, 1500, seed=7)
    chex.assert_trees_all_equal(few, jax.tree.map(lambda leaf: leaf[:3], many))
    expected = PARITY.init(jax.random.fold_in(jax.random.key(7), 1400))
    chex.assert_trees_all_close(jax.tree.map(lambda leaf: leaf[1400], many), expected, atol=1e-6)
    assert not np.isin(nmjax.draw_starts(PARITY, 3, seed=8)[0][0], many[0][0]).any()
    unmoved = nmjax.run_trials(dataclasses.replace(PARITY, max_evals=1), trials=3, seed=7)
    chex.assert_trees_all_equal(unmoved.params, few)


def test_one_nan_start_leaves_the_others_alone():
    starts = nmjax.draw_starts(PARITY, 200)
    clean = nmjax.run_trials(PARITY, starts=starts)
    starts[0][0][17] = np.nan
    spoilt = nmjax.run_trials(PARITY, starts=starts)
    others = np.arange(200) != 17
    chex.assert_trees_all_equal(spoilt[others], clean[others])
    assert spoilt.status[17] == nmjax.Status.NON_FINITE
    assert spoilt.best.success
    with pytest.raises(ValueError, match="no best trial"):
        _ = spoilt[~others].best


def test_an_init_that_draws_from_numpy_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="`init` must draw from its key"):
        nmjax.draw_starts(nmjax.Problem(bowl, lambda key: rng.normal(size=2)))


def test_idle_lanes_stay_inside_the_domain():
    seen = []

    def loss(w):
        jax.debug.callback(seen.append, w)
        return (w - 5) ** 2

    nmjax.run_trials(nmjax.Problem(loss, None, goal=0.5), starts=np.array([4.0, 5.5, 7.0]))
    assert 4 <= min(seen) <= max(seen) <= 7


def test_a_loss_with_linear_algebra_trains():
    def loss(w):
        return jnp.sum((jnp.linalg.cholesky(w @ w.T + jnp.eye(40)) - 2 * jnp.eye(40)) ** 2)

    problem = nmjax.Problem(loss, lambda key: jax.random.normal(key, (40, 40)) / 6, goal=0.1)
    assert nmjax.run_trials(problem, trials=64).success.all()


def test_settings_of_the_calling_thread_reach_the_workers():
    with jax.enable_x64():
        trials = nmjax.run_trials(PARITY, trials=200)
    assert trials.value.dtype == trials.best.params[0][0].dtype == np.float64
    assert nmjax.run_trials(PARITY, trials=200).value.dtype == np.float32


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"problem": nmjax.problems.parity}, "problem"),
        ({"problem": nmjax.Problem(lambda w: w, lambda key: np.zeros(2))}, "loss"),
        ({"problem": nmjax.Problem(bowl, lambda key: np.arange(2))}, r"init\(key\)"),
        ({"problem": nmjax.Problem(bowl, None)}, "starts"),
        ({"method": nmjax.nmbbp}, "method"),
        ({"trials": 0}, "trials"),
        ({"trials": 1.5}, "trials"),
        ({"seed": -1}, "seed"),
        ({"seed": jax.random.key(0)}, "seed"),
        ({"seed": 2**32}, "seed"),
        ({"starts": [(np.zeros((3, 2)), np.zeros(2)), (np.zeros((2, 1)), np.zeros(1))]}, "starts"),
        ({"problem": nmjax.Problem(bowl, None), "starts": [np.zeros(2), np.zeros(3)]}, "starts"),
        ({"problem": nmjax.Problem(bowl, None), "starts": np.zeros((0, 2))}, "starts"),
        ({"problem": nmjax.Problem(bowl, None), "starts": np.zeros((3, 2)), "trials": 4}, "trials"),
    ],
)
def test_bad_input_is_named_before_anything_is_compiled(change, name, compiles_nothing):
    with compiles_nothing(), pytest.raises((TypeError, ValueError), match=f"`{name}`"):
        nmjax.run_trials(**{"problem": PARITY} | change)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (10**5, {"trials": 10**8}, r"100,000,000 trials would take 37,25.* `keep_params=False`"),
        (10, {"trials": 10**7, "history": True}, r"`history` .* GiB.* lower `max_evals`"),
        (10**8, {"trials": 1, "method": nmjax.lbfgs(memory=1000)}, r"GiB.* keeps less"),
        (10**5, {"trials": 1, "method": nmjax.bfgs()}, r"40\.0 GB.* `nmjax\.lbfgs\(\)`"),
    ],
)
def test_what_cannot_fit_is_refused_at_once(weights, options, message, compiles_nothing):
    problem = nmjax.Problem(
        jnp.sum, lambda key: jax.random.normal(key, (weights,)), max_evals=10**5
    )
    with compiles_nothing(), pytest.raises(ValueError, match=message):
        nmjax.run_trials(problem, **options)


@pytest.mark.parametrize(
    ("is_terminal", "delay", "shows"), [(True, 0, True), (False, 0, False), (True, 99, False)]
)
def test_progress_shows_only_on_a_long_run_in_a_terminal(
    is_terminal, delay, shows, capsys, monkeypatch
):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_IT_SHOWS", delay)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    nmjax.run_trials(PARITY, trials=200)
    assert ("/200" in capsys.readouterr().err) == shows
