import contextlib
import functools
from unittest import mock

import jax
import numpy as np
import pytest

import nmjax
from experiments.default_method import held_out
from experiments.speed import ablation, batches, fitting, tuning
from experiments.speed.peers import PEERS, mended_rprop
from experiments.speed.synthetic import random_network
from experiments.speed.textbook import textbook_nmbbp
from experiments.speed.verify import count_successes


@pytest.mark.usefixtures("x64")
def test_the_textbook_baseline_does_the_same_work_as_the_engine():
    problem = nmjax.problems.sincos(goal=2.0, max_evals=25)
    starts = nmjax.draw_starts(problem, 50)
    textbook = jax.vmap(lambda params: textbook_nmbbp(problem, params))(starts)
    trials = nmjax.run_trials(problem, nmjax.nmbbp(), starts=starts)
    assert 0 < trials.success.sum() < 50
    np.testing.assert_array_equal(textbook.num_evals, trials.num_evals)
    np.testing.assert_allclose(textbook.value[trials.success], trials.value[trials.success], 1e-5)


@pytest.mark.parametrize("peer", PEERS)
def test_each_peer_stops_at_the_goal_or_at_the_cut_off(peer):
    problem = nmjax.problems.xor()
    run = tuning.runner(problem, nmjax.draw_starts(problem, 256))
    params, steps, met, _ = run(tuning.Setup(peer, 0.1, cut_off=60, block=1, tuned_xla=False))
    assert 0.1 < met.mean() < 1
    assert steps.max() == 60 > steps[met].min()
    assert count_successes(problem, params, met) == met.sum()
    assert count_successes(problem, params, ~met) <= 1  # which may be within rounding of the goal


def test_a_block_is_charged_for_its_slowest_start():
    steps = np.repeat([10, 30, 1000], [5000, 3000, 2000])
    met = steps < 1000
    assert tuning.best_cut_off(steps, met, 1) == (pytest.approx(10 / 0.5, 1e-3), 10)
    steps[:4000] = 25
    assert tuning.best_cut_off(steps, met, 1) == (pytest.approx(26 / 0.8, 1e-3), 30)
    assert tuning.best_cut_off(steps, met, 512) == (pytest.approx(30 / 0.8, 1e-3), 30)


def test_blocks_come_back_in_order():
    run = batches.in_blocks(lambda start, factor: factor * start, block=4, per_call=8)
    np.testing.assert_array_equal(run(np.arange(100.0), 2.0), 2 * np.arange(96.0))


def test_the_mended_rprop_takes_the_steps_of_igel_and_huesken():
    """Their iRprop-: a step grows by 1.2 while the sign holds, and rests and halves as it turns."""
    opt, steps = mended_rprop(0.1), []
    state = opt.init(0.0)
    for grad in [3.0, 1.0, -2.0, -1.0]:
        step, state = opt.update(grad, state, 0.0)
        steps.append(step)
    np.testing.assert_allclose(steps, [-0.1, -0.12, 0, 0.06], rtol=1e-6)


@pytest.mark.parametrize("name", ["diabetes, R²", "wine, accuracy"])
def test_the_manuals_recipe_scores_about_as_well_as_scikit_learn(name):
    row = fitting.race(name, splits=5)
    assert row["nmjax"] > row["scikit-learn"] - 0.01


class InterceptedError(Exception):
    pass


# Between them, these use every rule. Each has a number of trials, which affects the layout.
POOLS = [
    (functools.partial(random_network, (2, 3, 1), 20, budget=5), 64),
    (functools.partial(random_network, (30, 8, 2), 200, budget=5), 32),
    (functools.partial(random_network, (64, 128, 10), 256, budget=5), 8),
    (held_out.oscillator, 64),
]


@functools.cache
def given_to_xla(make_problem, trials, switch=contextlib.nullcontext):
    """Return the text and the options of a pool's program, without the cost of compiling it."""
    problem = make_problem()
    starts = nmjax.draw_starts(problem, trials)
    run = functools.partial(
        nmjax.run_trials, problem, nmjax.lbfgs(), starts=starts, backend="tuned"
    )
    original = jax.stages.Lowered.compile

    def intercept(lowered):
        if "stablehlo.while" in lowered.as_text():
            raise InterceptedError(lowered.as_text())
        return original(lowered)

    with (
        mock.patch("jax.stages.Lowered.compile", intercept),
        mock.patch("jax.jit", wraps=jax.jit) as jit,
        pytest.raises(InterceptedError) as caught,
    ):
        ablation.Variant(run, switch)()
    return str(caught.value), jit.call_args.kwargs["compiler_options"]


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("name", ablation.RULES | ablation.OPTIONS)
def test_each_switch_of_the_ablation_changes_what_is_compiled(name):
    switch = (ablation.RULES | ablation.OPTIONS)[name]
    assert any(given_to_xla(*pool, switch) != given_to_xla(*pool) for pool in POOLS)


@pytest.mark.usefixtures("on_cpu")
def test_a_variant_does_not_reuse_the_program_of_the_baseline():
    problem = nmjax.problems.xor()
    starts = nmjax.draw_starts(problem, 64)
    run = functools.partial(nmjax.run_trials, problem, nmjax.nmbbp(), starts=starts)
    baseline, variant = ablation.Variant(run), ablation.Variant(run, ablation.RULES["Lanes last"])
    assert baseline.compile() != variant.compile()
