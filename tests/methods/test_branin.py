import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from numpy.polynomial import Polynomial

import nmjax
from tests.helpers import recording


def assert_same_points(found, expected, atol):
    distances = np.abs(np.asarray(found)[:, None] - np.asarray(expected)[None]).max(axis=-1)
    assert len(found) == len(expected)
    assert distances.min(axis=0).max() < atol


def camel_stationary_points():
    """Eliminating y leaves a polynomial of degree 15 in x."""
    x = Polynomial([0, 1])
    y = -(8 * x - 8.4 * x**3 + 2 * x**5)
    roots = (x - 8 * y + 16 * y**3).roots()
    assert np.isrealobj(roots)
    return np.stack([roots, y(roots)], axis=1)


@pytest.mark.parametrize(("x64", "atol"), [(False, 1e-5), (True, 1e-7)])
def test_it_finds_the_15_stationary_points_of_the_six_hump_camel(x64, atol):
    with jax.enable_x64(x64):
        problem = nmjax.problems.six_hump_camel(tolerance=None)
        trials = nmjax.run_trials(problem, nmjax.branin(), trials=10)
        found = trials.info.distinct()
        np.testing.assert_allclose(found.values, jax.vmap(problem.loss)(found.roots), atol=1e-5)
    assert_same_points(found.roots, camel_stationary_points(), atol)
    assert (np.diff(found.values) >= 0).all()
    assert found.num_hits.sum() == trials.info.num_roots.sum()
    assert trials.success.all()
    assert trials.best.value == pytest.approx(-1.0316285)
    assert len(trials[0].info.distinct().roots) == trials.info.num_roots[0]


@pytest.mark.usefixtures("x64")
class TestSystems:
    def test_in_one_dimension_it_finds_every_root(self):
        def legendre(x):
            return jnp.polyval(scipy.special.legendre(7).coeffs, x)

        result = nmjax.minimize(nmjax.SumOfSquares(legendre), 0.3, nmjax.branin("residuals"))
        roots = np.sort(result.info.distinct().roots)
        np.testing.assert_allclose(roots, scipy.special.roots_legendre(7)[0], atol=1e-12)

    def test_a_closed_curve_is_walked_once_and_keeps_the_direction_of_f(self):
        def residuals(p):  # a circle and a line, which cross at (3, 4) and (-4, -3)
            return jnp.array([p["x"] ** 2 + p["y"] ** 2 - 25, p["y"] - p["x"] - 1])

        seen, start = [], {"x": 1.0, "y": 5.0}
        loss = nmjax.SumOfSquares(recording(residuals, seen))
        result = nmjax.minimize(loss, start, nmjax.branin("residuals"))
        jax.effects_barrier()
        roots = result.info.distinct().roots
        assert_same_points(np.stack([roots["x"], roots["y"]], 1), [(3, 4), (-4, -3)], 1e-10)
        assert len(seen) == result.num_evals
        assert 50 < result.num_jacobians <= result.num_evals
        assert 50 < result.num_evals < 100
        # F is parallel to (1, 3), as at the start, on the circle of this centre and radius.
        radii = [np.hypot(p["x"] + 1 / 6, p["y"] - 1 / 6) for p in seen[:100]]
        np.testing.assert_allclose(radii, np.hypot(7 / 6, 29 / 6), rtol=0.01)

    def test_a_minimum_that_is_no_root_is_not_listed(self):
        loss = nmjax.SumOfSquares(lambda x: (x - 1) ** 2 + 0.5)
        result = nmjax.minimize(loss, 3.0, nmjax.branin("residuals"))
        assert result.params == pytest.approx(1)
        assert result.info.num_roots == 0 == len(result.info.distinct().roots)

    def test_a_system_must_be_square(self):
        with pytest.raises(ValueError, match="as many residuals as weights"):
            nmjax.minimize(nmjax.SumOfSquares(jnp.diff), jnp.zeros(3), nmjax.branin("residuals"))


@pytest.mark.parametrize(
    ("loss", "start", "roots"),
    [
        (lambda x: x**4 - 2 * x**2, 1.0, [-1, 0, 1]),  # from a root
        (lambda x: x**4 / 4 - x**3 / 3, -2.0, [0, 1]),  # through a double root
        (lambda x: (x - 1) ** 4, 3.0, [1]),
        (lambda x: -jnp.exp(-20 * x**2), 0.3, [0]),  # the gradient fades away, and underflows
        (lambda x: 1e-12 * (x**4 - 2 * x**2), 0.3, [-1, 0, 1]),
    ],
)
def test_awkward_roots_are_listed_once_each(loss, start, roots):
    result = nmjax.minimize(loss, start, nmjax.branin())
    np.testing.assert_allclose(np.sort(result.info.distinct().roots), roots, atol=1e-3)
    assert result.success


def test_poles_are_not_roots():
    loss = nmjax.SumOfSquares(lambda x: 1 / (x - 1) + 1 / (x - 2) + 1 / (x - 3) - 1)
    problem = nmjax.Problem(loss, lambda key: 5 * jax.random.uniform(key, ()))
    found = nmjax.run_trials(problem, nmjax.branin("residuals"), trials=20).info.distinct()
    cubic = Polynomial.fromroots([1, 2, 3])
    np.testing.assert_allclose(np.sort(found.roots), (cubic - cubic.deriv()).roots(), rtol=1e-5)


def test_weights_of_very_different_sizes_give_the_same_roots():
    def himmelblau(w, scale):
        x, y = w / scale
        return jnp.array([x**2 + y - 11, x + y**2 - 7])

    y = Polynomial([0, 1])
    ys = ((7 - y**2) ** 2 + y - 11).roots()
    starts = np.random.default_rng(0).uniform(-5, 5, (30, 2))
    for scale in np.array([[1e4, 1], [1, 1e-5]]):
        problem = nmjax.Problem(nmjax.SumOfSquares(himmelblau), None, (scale,))
        trials = nmjax.run_trials(problem, nmjax.branin("residuals"), starts=scale * starts)
        assert_same_points(trials.info.distinct().roots / scale, np.stack([7 - ys**2, ys], 1), 1e-4)


def test_the_27_stationary_points_of_three_double_wells():
    problem = nmjax.Problem(
        lambda w: jnp.sum(jnp.arange(1, 4) * (w**2 - 1) ** 2),
        lambda key: jax.random.normal(key, (3,)),
    )
    found = nmjax.run_trials(problem, nmjax.branin(), trials=10).info.distinct()
    assert_same_points(found.roots, list(itertools.product([-1, 0, 1], repeat=3)), 1e-5)


def test_a_full_list_says_so():
    result = nmjax.minimize(jnp.sin, 1.0, nmjax.branin(max_roots=3))
    assert (result.info.num_roots, result.info.is_full) == (3, True)
    assert result.value == pytest.approx(-1)


def test_too_many_weights_are_refused():
    with pytest.raises(ValueError, match="at most 2,000 weights"):
        nmjax.minimize(jnp.sum, jnp.zeros(2001), nmjax.branin())
