import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nmjax
from nmjax.compiler.cost import CostEstimate, estimate_cost
from nmjax.core.space import space_of
from nmjax.pool import compiled as engine
from nmjax.pool.config import choose_config
from nmjax.pool.loop import Block, advance_pool, empty_pool
from nmjax.solve.task import make_task


def test_a_pool_fits_in_memory_and_takes_one_block_if_it_can():
    for trials, weights, ratio in itertools.product(
        (1, 1000, 1025, 10**6, 10**8), (1, 46, 10**4, 10**8), (1, 100)
    ):
        plan = choose_config("gpu", trials, CostEstimate(weights, weights, ratio * weights, 1, 1))
        assert 1 <= plan.lanes <= plan.capacity
        assert plan.lanes == 1 or plan.lanes * ratio * weights <= 2**27
        assert plan.capacity == 1 or plan.capacity * weights <= 2**25
        assert plan.capacity >= trials or 2 * plan.capacity * weights > 2**25


def test_any_number_of_trials_takes_few_programs_on_a_cpu():
    counts = np.unique(np.geomspace(1, 10**7, 200).astype(int))
    for weights, patterns, narrow in itertools.product((9, 60, 500, 10**5), (1, 300), (0, 1)):
        work = 10 * weights * patterns
        load = CostEstimate(weights, 20 * weights, weights * patterns, work, narrow * work)
        assert len({choose_config("cpu", int(count), load) for count in counts}) <= 4


def test_arrays_inside_loops_count_towards_the_workload():
    def loop(w):
        return jax.lax.fori_loop(0, 30, lambda _, w: jnp.sin(w * np.ones(5000)).mean(), w)

    task = make_task(nmjax.Problem(loop, None), nmjax.default().rule, space_of(1.0), None)
    programs = engine.design_engine(task, (), 1).programs
    load = estimate_cost(programs.start.code, programs.evaluate.code)
    assert load.largest == 30 * 5000  # what the gradient keeps of every turn
    assert load.work > 2 * load.largest


@pytest.mark.parametrize("lanes_last", [True, False])
def test_products_in_a_users_loss_get_full_precision(lanes_last, monkeypatch):
    plan = choose_config("gpu", 2, CostEstimate(40, 50, 50, 1, 1))
    plan = plan._replace(layout=plan.layout._replace(is_last=lanes_last))
    monkeypatch.setattr(engine, "choose_config", lambda *_: plan)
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
    task = make_task(problem, nmjax.default().rule, space, np.uint32(0), history=hidden == 8)
    programs = engine.design_engine(task, (), 8).programs
    plan = choose_config(platform, 8, estimate_cost(programs.start.code, programs.evaluate.code))
    assert plan.layout.is_last == (hidden < 100)
    starts = np.zeros((plan.capacity, space.size), np.float32)
    block = Block(starts, (), np.arange(plan.capacity, dtype=np.int32), 1)
    pool = jax.export.export(jax.jit(functools.partial(advance_pool, plan)), platforms=[platform])
    text = pool(programs, block, empty_pool(plan, programs.start.output), 1).mlir_module()
    assert text.count("stablehlo.dot_general") == text.count("[HIGHEST, HIGHEST]") > 0
