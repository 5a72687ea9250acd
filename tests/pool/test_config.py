import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nmjax
from nmjax.compiler.cost import CostEstimate, estimate_cost
from nmjax.core.space import space_of
from nmjax.pool import batch
from nmjax.pool.config import choose_config
from nmjax.pool.loop import Block, Programs, advance_pool, empty_pool
from nmjax.solve.traced_problem import TracedProblem


def test_a_pool_fits_in_memory_and_takes_one_block_if_it_can():
    for trials, weights, ratio in itertools.product(
        (1, 1000, 1025, 10**6, 10**8), (1, 46, 10**4, 10**8), (1, 100)
    ):
        config = choose_config("gpu", trials, CostEstimate(weights, weights, ratio * weights, 1, 1))
        assert 1 <= config.lanes <= config.capacity
        assert config.lanes == 1 or config.lanes * ratio * weights <= 2**27
        assert config.capacity == 1 or config.capacity * weights <= 2**25
        assert config.capacity >= trials or 2 * config.capacity * weights > 2**25


def test_any_number_of_trials_takes_few_programs_on_a_cpu():
    counts = np.unique(np.geomspace(1, 10**7, 200).astype(int))
    for weights, patterns, narrow in itertools.product((9, 60, 500, 10**5), (1, 300), (0, 1)):
        work = 10 * weights * patterns
        cost = CostEstimate(weights, 20 * weights, weights * patterns, work, narrow * work)
        assert len({choose_config("cpu", int(count), cost) for count in counts}) <= 4


def test_arrays_inside_loops_count_towards_the_cost():
    def loop(w):
        return jax.lax.fori_loop(0, 30, lambda _, w: jnp.sin(w * np.ones(5000)).mean(), w)

    traced = TracedProblem(nmjax.Problem(loop, None), None, space_of(1.0))
    programs = Programs.of(traced.solver(nmjax.default().rule), ())
    cost = estimate_cost(programs.measure.code, programs.start.output)
    assert cost.largest == 30 * 5000  # what the gradient keeps of every turn
    assert cost.work > 2 * cost.largest


@pytest.mark.parametrize("lanes_last", [True, False])
def test_products_in_a_users_loss_get_full_precision(lanes_last, monkeypatch):
    config = choose_config("gpu", 2, CostEstimate(40, 50, 50, 1, 1))
    layout = config.layout._replace(is_last=lanes_last)
    config = config._replace(backend=dataclasses.replace(config.backend, layout=layout))
    monkeypatch.setattr(batch, "choose_config", lambda *_: config)
    texts, compile_ = [], jax.stages.Lowered.compile

    def spy(lowered):
        texts.append(lowered.as_text())
        return compile_(lowered)

    monkeypatch.setattr(jax.stages.Lowered, "compile", spy)
    x = np.ones((50, 40), np.float32)
    problem = nmjax.Problem(lambda w: jnp.sum(jnp.tanh(x @ w)), None, max_evals=1)
    nmjax.run_trials(problem, starts=x[:2])
    assert texts[-1].count("stablehlo.dot_general") == texts[-1].count("[HIGHEST, HIGHEST]") > 0


def test_minimize_gives_full_precision_unless_told_otherwise():
    x = np.ones((50, 40), np.float32)

    def loss(w):
        return jnp.sum(jnp.tanh(x @ w))

    def lowered():
        return jax.jit(lambda w: nmjax.minimize(loss, w, nmjax.nmbbp())).lower(x[0])

    text = lowered().as_text()
    assert text.count("stablehlo.dot_general") == text.count("[HIGHEST, HIGHEST]") > 0
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in lowered().as_text()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("inputs", "hidden"), [(12, 2), (20, 8), (100, 200)])
def test_the_engine_lowers_for_accelerators_at_full_precision(platform, inputs, hidden):
    """The dense method, the limited one, and lanes first; each with restarts."""
    problem = nmjax.mlp_problem(np.eye(inputs), np.eye(inputs), hidden, goal=0.1)
    space = space_of(jax.eval_shape(problem.init, jax.random.key(0)))
    solver = TracedProblem(problem, np.uint32(0)).solver(nmjax.default().rule, record=hidden == 8)
    programs = Programs.of(solver, ())
    config = choose_config(platform, 8, estimate_cost(programs.measure.code, programs.start.output))
    assert config.layout.is_last == (hidden < 100)
    starts = np.zeros((config.capacity, space.size), np.float32)
    block = Block(starts, (), np.arange(config.capacity, dtype=np.int32), 1)
    pool = jax.export.export(jax.jit(functools.partial(advance_pool, config)), platforms=[platform])
    text = pool(programs, block, empty_pool(config, programs.start.output), 1).mlir_module()
    assert text.count("stablehlo.dot_general") == text.count("[HIGHEST, HIGHEST]") > 0
