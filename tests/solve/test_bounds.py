import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import lsq_linear

import nmjax
from nmjax.core.space import space_of
from nmjax.solve.bounds import read_bounds
from tests.helpers import bowl, recording

INF = np.inf
RANGES = [(0, INF), (-INF, 0), (-INF, INF), (-1, INF), (-INF, 1e-3), (-1e6, 1e9), (-1e38, 1e38)]
RANGES += [(0.1, 0.6), (-7, -2), (1e-9, 1e-6), (0, 1e9), (2, 2)]


def test_the_map_keeps_to_its_range_and_keeps_a_params_precision():
    rng = np.random.default_rng(0)
    lower, upper = np.repeat(np.array(RANGES, float), 200, axis=0).T
    bounds = read_bounds((lower, upper), space_of(lower))
    wild = (rng.normal(size=len(lower)) * 10 ** rng.uniform(-9, 9, len(lower))).astype(np.float32)
    params, slopes = jax.jit(jax.jvp, static_argnums=0)(
        lambda x: bounds.params(x), (wild,), (np.ones_like(wild),)
    )
    assert np.all((lower <= np.float64(params)) & (np.float64(params) <= upper))
    assert np.isfinite(slopes).all()
    inside = np.clip(
        wild, lower + 1e-3 * abs(np.nan_to_num(lower)), upper - 1e-3 * abs(np.nan_to_num(upper))
    )
    is_clear = (inside != 0) & (lower < upper)
    back = jax.jit(lambda x: bounds.params(bounds.free(x)))(inside.astype(np.float32))
    np.testing.assert_allclose(back[is_clear], inside[is_clear], rtol=1e-5)


@pytest.mark.parametrize("method", [None, nmjax.levenberg_marquardt()], ids=["default", "lm"])
def test_bounded_least_squares_agree_with_scipy(method):
    rng, bounds = (
        np.random.default_rng(0),
        ([0, 0, -0.5, -INF, 0.1, -INF], [INF, 9, 0.5, 0, 0.6, INF]),
    )
    a, b = (
        rng.normal(size=(60, 20, 6)) + rng.normal(size=(60, 20, 1)),
        3 * rng.normal(size=(60, 20)),
    )
    problem = nmjax.Problem(
        nmjax.SumOfSquares(lambda w, a, b: a @ w - b),
        lambda key: jax.random.normal(key, (6,)),
        (nmjax.per_trial(a), nmjax.per_trial(b)),
        bounds=bounds,
    )
    trials = nmjax.run_trials(problem, method)
    expected = [lsq_linear(*pair, bounds, method="bvls") for pair in zip(a, b, strict=True)]
    assert np.mean([fit.active_mask.any() for fit in expected]) > 0.9
    assert trials.success.mean() > 0.9
    np.testing.assert_allclose(trials.params, [fit.x for fit in expected], atol=2e-3)
    np.testing.assert_allclose(trials.value, [2 * fit.cost for fit in expected], rtol=1e-5)


@pytest.mark.parametrize(
    "method", [None, nmjax.scg(), optax.adam(0.05)], ids=["default", "scg", "adam"]
)
def test_a_start_on_a_bound_leaves_it_and_the_loss_never_sees_outside(method):
    seen, bounds = [], ([0, None, -3], [None, 0.5, 3])
    result = nmjax.minimize(recording(bowl, seen), jnp.array([0, 0.5, 3]), method, bounds=bounds)
    jax.effects_barrier()
    np.testing.assert_allclose(result.params, [1, 0.5, 1], atol=1e-3)
    assert result.success
    assert np.all((np.array(seen) >= [0, -INF, -3]) & (np.array(seen) <= [INF, 0.5, 3]))


def test_bounds_by_name_and_under_vmap():
    def solve(most):
        start = {"a": jnp.zeros(2), "b": 0.0}
        return nmjax.minimize(
            lambda p: bowl(jnp.append(p["a"], p["b"])), start, bounds=(None, {"a": most})
        )

    result = jax.vmap(solve)(jnp.array([0.25, 2.0]))
    np.testing.assert_allclose(result.params["a"], [[0.25, 0.25], [1, 1]], atol=1e-4)
    np.testing.assert_allclose(result.params["b"], 1, atol=1e-4)


def test_drawn_starts_restarts_and_roots_are_params_within_the_bounds():
    problem = nmjax.Problem(
        lambda w: jnp.cos(w) + w / 9,
        lambda key: 9 * jax.random.normal(key),
        goal=-0.6,
        bounds=(2, 16),
    )
    starts = nmjax.draw_starts(problem)
    assert 2 < starts.min() < 2.001
    assert 15.99 < starts.max() < 16
    trials = nmjax.run_trials(problem)
    assert trials.success.all()
    assert np.all(abs(trials.params - 3) < 1)
    info = nmjax.minimize(problem.loss, 2.5, nmjax.branin(max_roots=4), bounds=(2, 16)).info
    np.testing.assert_allclose(jax.vmap(problem.loss)(info.roots), info.values, atol=1e-5)


@pytest.mark.parametrize(
    "bounds",
    [[(0, 1), (2, 3)], ((0, 1), (2, 3)), (1, 0), (np.nan, 1), ([0, 0, 0], 1), ("a", 1), (2, 3), 5],
)
def test_bad_bounds_are_named_before_anything_is_compiled(bounds, compiles_nothing):
    with compiles_nothing(), pytest.raises((TypeError, ValueError), match="`bounds`"):
        nmjax.minimize(bowl, np.ones(2), bounds=bounds)


def test_a_misspelt_key_is_refused():
    with pytest.raises(ValueError, match="`bounds`"):
        nmjax.minimize(lambda p: p["rate"] ** 2, {"rate": 1.0}, bounds=({"rat": 0}, None))
