"""The methods with a learning rate, against their formulas."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import nmjax
from tests.helpers import bowl, optax_step, points_evaluated, rosenbrock, train

pytestmark = pytest.mark.usefixtures("x64")

START, RATE = np.array([-1.2, 1.0, 0.5]), 4e-4
loss, gradient = scipy.optimize.rosen, scipy.optimize.rosen_der


def parallel_tangents(w, last, before):
    z = w - RATE * gradient(w)
    return z + 0.8 * (z - last)


@pytest.mark.parametrize(
    ("method", "formula"),
    [
        (nmjax.bp(RATE), lambda w, last, before: w - RATE * gradient(w)),
        (nmjax.mbp(RATE, 0.6), lambda w, last, before: w - RATE * gradient(w) + 0.6 * (w - last)),
        (
            nmjax.bpm(RATE, 0.6, max_ratio=None),
            lambda w, last, before: w - 0.4 * RATE * gradient(w) + 0.6 * (w - last),
        ),
        (
            nmjax.smbp(RATE, 0.7),
            lambda w, last, before: (
                w - RATE * gradient(w) + 0.7 * (w - last) - 0.1 * (last - before)
            ),
        ),
        (nmjax.partan(RATE), parallel_tangents),
        (nmjax.bpwd(RATE, 5.0, power=4), lambda w, *_: w - RATE * (gradient(w) + 5 * w**3)),
    ],
    ids=["bp", "mbp", "bpm", "smbp", "partan", "bpwd"],
)
def test_each_step_follows_the_formula(method, formula):
    points = [START] * 3
    for _ in range(20):
        points.append(formula(*points[:-4:-1]))
    np.testing.assert_allclose(
        points_evaluated(rosenbrock, START, method, 21), points[2:], rtol=1e-10
    )
    np.testing.assert_allclose(train(method, rosenbrock, START, 20), points[-1], rtol=1e-10)


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_abp_undoes_bad_steps_and_adapts_its_rate(momentum):
    w, step, rate, carried, undone, expected = START, 0, 5 * RATE, momentum, 0, [START]
    for _ in range(79):
        trial = w - (1 - carried) * rate * gradient(w) + carried * step
        expected.append(trial)
        if loss(trial) > 1.04 * loss(w):
            rate, carried, undone = 0.7 * rate, 0.0, undone + 1
        else:
            rate *= 1.05 if loss(trial) < loss(w) else 1
            w, step, carried = trial, trial - w, momentum
    assert undone >= 2
    np.testing.assert_allclose(
        points_evaluated(rosenbrock, START, nmjax.abp(5 * RATE, momentum), 80), expected, 1e-8
    )


def test_bpm_stops_as_soon_as_it_is_stuck_for_good():
    result = nmjax.minimize(bowl, jnp.zeros(3), nmjax.bpm(50.0), goal=0)
    assert (result.status, result.num_evals) == (nmjax.Status.STALLED, 3)


def test_the_limit_on_a_rise_holds_for_a_negative_loss():
    step = optax_step(opt := nmjax.abp(1.0), lambda w: w**2 - 100)
    assert step(jnp.array(1.0), opt.init(1.0))[0] == -1  # no higher, so it stands


def test_weight_decay_returns_the_ridge_solution_even_from_a_lower_loss():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    result = nmjax.minimize(
        lambda w: jnp.sum((x @ w - y) ** 2) / 2, np.linalg.lstsq(x, y)[0], nmjax.bpwd(0.02, 5.0)
    )
    ridge = np.linalg.solve(x.T @ x + 5 * np.eye(3), x.T @ y)
    assert result.success
    np.testing.assert_allclose(result.params, ridge, atol=1e-7)
    assert result.value == pytest.approx(np.sum((x @ ridge - y) ** 2) / 2)


def test_weight_decay_returns_the_point_that_met_the_goal():
    result = nmjax.minimize(lambda w: (w - 3) ** 2, 1.0, nmjax.bpwd(1.0, 2.0), goal=1e-9)
    assert (result.status, result.params) == (nmjax.Status.GOAL_MET, 3)


def test_new_numbers_compile_nothing(compiles_nothing):
    start = jnp.zeros(3)
    factories = nmjax.bp, nmjax.bpm, nmjax.smbp, nmjax.partan, nmjax.bpwd, nmjax.stoermer
    first = [nmjax.minimize(bowl, start, factory(0.1), max_evals=5) for factory in factories]
    with compiles_nothing():
        second = [nmjax.minimize(bowl, start, factory(0.05), max_evals=5) for factory in factories]
    assert all(a.value != b.value for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize(
    ("problem", "method", "success", "count", "mean"),
    [
        ("parity", nmjax.bpm(0.05, 0.9), 48.0, "num_evals", 485.4),
        ("parity", nmjax.abp(0.05), 45.0, "num_evals", 599.2),
        ("sincos", nmjax.abp(0.05), 26.9, "num_evals", 628.1),
        ("sincos", nmjax.bpvs(), 63.4, "num_evals", 446.3),
        ("sincos", nmjax.bbp(), 79.6, "num_grads", 186.4),  # its evaluations are a sixth over
    ],
    ids=["I-BPM", "I-ABP", "II-ABP", "VIII-BPVS", "IX-BBP"],
)
def test_published_rows(problem, method, success, count, mean):
    trials = nmjax.run_trials(getattr(nmjax.problems, problem)(), method, trials=1000)
    assert 100 * trials.success.mean() == pytest.approx(success, abs=8)
    assert getattr(trials, count)[trials.success].mean() == pytest.approx(mean, rel=0.15)


def test_bp_is_optax_sgd_on_a_network():
    problem = nmjax.problems.xor(max_evals=50)
    ours, theirs = (nmjax.run_trials(problem, m, trials=3) for m in (nmjax.bp(0.1), optax.sgd(0.1)))
    np.testing.assert_allclose(ours.value, theirs.value, rtol=1e-10)
