"""The three drivers against the paper: its algorithm, step by step."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

import nmjax
from tests.helpers import optax_step, recording
from tests.reference import nonmonotone_training, sum_of_squares

pytestmark = pytest.mark.usefixtures("x64")

EVALS, STARTS = 20, 12
CASES = pytest.mark.parametrize(
    ("problem_name", "method_name", "horizon"),
    [
        *itertools.product(["parity", "sincos"], ["nmbbp", "nmbpvs", "nmbpm"], [10]),
        *itertools.product(["sincos"], ["nmbbp"], [0, 1, "adaptive"]),
    ],
)


def flat(params):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])


def assert_close(actual, expected):
    # The methods are chaotic: rounding errors grow by orders of magnitude within 20 evaluations.
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.fixture
def case(problem_name, method_name, horizon):
    problem = getattr(nmjax.problems, problem_name)(goal=0.0, max_evals=EVALS)
    activation = {"parity": "tanh", "sincos": "logistic"}[problem_name]
    evaluate = sum_of_squares(problem.sizes, activation, *problem.args)
    stacked = nmjax.draw_starts(problem, STARTS)
    starts = [jax.tree.map(lambda leaf, i=i: leaf[i], stacked) for i in range(STARTS)]
    runs = [nonmonotone_training(evaluate, flat(w), method_name, horizon) for w in starts]
    expected = [list(itertools.islice(run, EVALS)) for run in runs]
    return problem, getattr(nmjax, method_name)(horizon=horizon), starts, expected


@CASES
def test_minimize_evaluates_the_same_points_as_numpy(case):
    problem, method, starts, expected = case
    seen = []
    loss = recording(problem.loss, seen)
    solve = jax.jit(
        lambda w: nmjax.minimize(loss, w, method, args=problem.args, goal=0, max_evals=EVALS)
    )
    for start, points in zip(starts, expected, strict=True):
        seen.clear()
        solve(start)
        jax.effects_barrier()
        assert_close([flat(params) for params in seen], [point.weights for point in points])


@CASES
def test_update_takes_the_same_steps_as_numpy(case):
    problem, method, starts, expected = case
    step = jax.jit(optax_step(method, lambda params: problem.loss(params, *problem.args)))
    for params, points in zip(starts, expected, strict=True):
        state, tries = method.init(params), 0
        for point in points[1:]:
            tries += 1
            if point.accepted:
                params, state = step(params, state)
                assert_close(flat(params), point.weights)
                assert state[-1].info.num_linesearch_steps == tries
                tries = 0


@CASES
def test_run_trials_agrees_with_numpy_at_every_budget(case):
    problem, method, _, expected = case
    for budget in range(1, EVALS + 1):
        limited = dataclasses.replace(problem, max_evals=budget)
        trials = nmjax.run_trials(limited, method, trials=STARTS)
        for trial, points in zip(trials, expected, strict=True):
            iterates = [point for point in points[:budget] if point.accepted]
            best = min(iterates, key=lambda point: point.value)
            assert_close(flat(trial.params), best.weights)
            assert_close(trial.value, best.value)
            counts = trial.num_evals, trial.num_grads, trial.num_steps
            assert counts == (budget, len(iterates), len(iterates) - 1)


@pytest.mark.parametrize("horizon", ["adaptive", nmjax.methods.AdaptiveHorizon(first=1)])
def test_adaptive_horizon_agrees_with_numpy_once_it_matters(horizon):
    """Twenty evaluations are too few for the horizon to change a step, so follow a calmer run."""
    curvatures = np.geomspace(1, 100, 8)
    seen = []

    def evaluate(w):
        return 0.5 * (curvatures * w**2).sum(), curvatures * w

    def reference(horizon, first=10):
        run = nonmonotone_training(evaluate, np.ones(8), "nmbbp", horizon, first)
        return [point.weights for point in itertools.islice(run, 70)]

    loss = recording(lambda w: evaluate(w)[0], seen)
    nmjax.minimize(loss, np.ones(8), nmjax.nmbbp(horizon=horizon), goal=0, max_evals=70)
    jax.effects_barrier()
    first, other = (10, 1) if horizon == "adaptive" else (1, 10)
    assert_close(seen, reference("adaptive", first))
    assert not np.allclose(seen, reference("adaptive", other), atol=1e-5)
    assert not np.allclose(seen, reference(10), atol=1e-5)
