from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nmjax
from experiments.default_method.ablation import variant
from experiments.default_method.local import is_solved
from experiments.default_method.race import PAPERS, cost_at_best_cut_off
from tests.helpers import bowl, rosenbrock

# Evaluations per success: of `optax.lbfgs`, as docs/default.md has them.
OPTAX_LBFGS = {"parity": 843, "XOR": 1171, "sin·cos": 98, "numerals": 1899, "diabetes1": 43}
# One size on each side of the choice between a dense and a limited memory.
SIZES = pytest.mark.parametrize("size", [4, 129])


@pytest.mark.parametrize("name", OPTAX_LBFGS)
def test_every_start_succeeds_and_sooner_than_under_optax(name):
    trials = nmjax.run_trials(PAPERS[name](), trials=200)
    assert trials.success.all()
    assert trials.num_evals.mean() < 0.8 * OPTAX_LBFGS[name]


def test_a_physics_informed_network_is_left_to_finish():
    """Poisson's equation for sin(2 pi x), which is learnt slowly, and only after a plateau."""
    x = jnp.linspace(-1, 1, 40)

    def loss(params):
        def u(x):
            return nmjax.mlp.forward(params, x.reshape(1, 1))[0, 0]

        bend = jax.vmap(jax.grad(jax.grad(u)))(x) / (2 * np.pi) ** 2
        return jnp.mean((bend + jnp.sin(2 * np.pi * x)) ** 2) + u(x[0]) ** 2 + u(x[-1]) ** 2

    init = nmjax.mlp_problem(x, x, 12, init="uniform").init
    problem = nmjax.Problem(loss, init, goal=1e-4, max_evals=3000)
    assert nmjax.run_trials(problem, trials=8).success.all()


@SIZES
@pytest.mark.usefixtures("x64")
def test_the_ablation_starts_from_the_default(size):
    start = np.linspace(-1, 1, size)
    ours, rebuilt = (
        nmjax.minimize(rosenbrock, start, method, goal=-1, max_evals=20)
        for method in (None, variant()(size))
    )
    assert ours.num_steps > 10
    np.testing.assert_array_equal(ours.params, rebuilt.params)


@SIZES
def test_the_units_of_the_loss_change_nothing(size):
    """Powers of two scale without rounding, so the runs are the same to the last bit."""

    def solve(unit):
        def loss(w):
            return unit * (jnp.sum(jnp.cos(5 * w) + 1) + bowl(w))

        def init(key):
            return jax.random.normal(key, (size,))

        return nmjax.minimize(loss, jnp.zeros(size), goal=0.0, init=init, key=0, max_evals=150)

    results = jax.lax.map(solve, 2.0 ** jnp.array([0, -60, 60]))
    for params in results.params[1:]:
        np.testing.assert_array_equal(params, results.params[0])


@SIZES
def test_params_of_very_different_sizes_converge_in_float32(size):
    truth = np.logspace(-6, 6, size)
    result = nmjax.minimize(lambda w: bowl(w / truth), 3 * truth)
    assert result.success
    np.testing.assert_allclose(result.params, truth, rtol=1e-3)


@SIZES
def test_a_start_may_be_far_off_or_far_too_small(size):
    def solve(start, target):
        return nmjax.minimize(lambda w: bowl(w / target), jnp.full(size, start), max_evals=300)

    targets = jnp.array([1e6, 1.0, 1.0])
    results = jax.vmap(solve)(jnp.array([0.0, 1e-12, 1e6]), targets)
    assert results.success.all()
    np.testing.assert_allclose(results.params / targets[:, None], 1, rtol=1e-3)


@SIZES
def test_it_ends_promptly_when_float32_cannot_reach_the_goal(size):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3 * size, size)), rng.normal(size=3 * size)
    least = np.linalg.lstsq(x, y)[1].item()
    result = nmjax.minimize(
        lambda w: jnp.sum((x @ w - y) ** 2), jnp.zeros(size), goal=0.99 * least, max_evals=10**5
    )
    assert result.status in ("stalled", "converged")
    assert not result.success
    assert result.num_evals < 400
    assert result.value == pytest.approx(least, rel=1e-5)


def test_a_million_weights():
    result = nmjax.minimize(bowl, jnp.zeros(10**6), goal=1e-3, max_evals=40)
    assert result.success


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["meyer", "jennrich_sampson", "wood", "osborne_1"])
def test_hard_classics_are_solved_with_no_goal(name):
    problem = nmjax.problems.mgh(name)
    result = nmjax.minimize(problem.loss, problem.start)
    assert result.success
    assert is_solved(problem, result.value)


def test_the_best_cut_off_is_found():
    counts, success = np.array([10, 10, 100, 1000]), np.array([True, True, True, False])
    assert cost_at_best_cut_off(SimpleNamespace(num_evals=counts, success=success)) == 20


@pytest.mark.parametrize("span", [1e4, 1e6, 1e8])
def test_a_line_in_raw_units_is_fitted_from_starts_that_hide_its_scale(span):
    t = jnp.linspace(0, span, 50)

    def solve(start):
        return nmjax.minimize(
            lambda w, t: jnp.mean((w[0] * t + w[1] - (2 * t / t[-1] + 1)) ** 2), start, args=(t,)
        )

    results = jax.vmap(solve)(jnp.array([[0.0, 0.0], [1.0, -3.0]]))
    assert results.success.all()
    np.testing.assert_allclose(results.params * np.array([span, 1]), [[2, 1]] * 2, rtol=1e-3)
