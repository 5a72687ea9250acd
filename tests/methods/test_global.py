"""Griewank's method, and Snyman and Fatti's."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.integrate

import nmjax
from experiments.global_methods import CLASSIC, race
from tests.helpers import bowl, points_evaluated

pytestmark = pytest.mark.usefixtures("x64")


def distance_from_curve(points, curve):
    return np.linalg.norm(points[:, None] - curve[None], axis=-1).min(axis=1).max()


@pytest.mark.parametrize("name", ["Goldstein-Price", "Hartmann 6", "Shekel 10", "Griewank 2"])
def test_the_global_methods_beat_a_local_one(name):
    success = {method: share for method, (share, _) in race(CLASSIC[name](), 64).items()}
    assert success["conjugate_gradient"] + 0.15 < min(success["snyman_fatti"], success["griewank"])
    assert min(success["snyman_fatti"], success["griewank"]) > 0.7


class TestGriewank:
    def test_the_path_solves_the_equation(self):
        def motion(_, state):
            w, heading = state[:2], state[2:]
            pull = -0.5 * np.array([1, 4]) * (w - 1) / (float(bowl(w)) + 1)
            return [*heading, *(pull - heading * (heading @ pull))]

        start = np.array([4.0, 2.0])
        state = [*start, -0.6, -0.8]
        exact = scipy.integrate.solve_ivp(motion, (0, 3), state, max_step=0.01).y[:2].T
        method = nmjax.griewank(-1.0, bending=0.5, spread=1, radius=0.2)  # steps of at most 0.1
        points = points_evaluated(bowl, start, method, 30)
        assert np.linalg.norm(points[-1] - start) > 2
        assert distance_from_curve(points, exact) < 0.01

    def test_it_leaves_a_minimum_above_the_target_even_from_its_very_bottom(self):
        def loss(x):
            return x**2 * (x - 3) ** 2 - x**2 / 2

        result = nmjax.minimize(loss, 0.0, nmjax.griewank(-4.0))
        assert result.success
        assert result.params == pytest.approx((9 + 13**0.5) / 4)

    def test_scaling_and_shifting_the_loss_and_target_changes_no_step(self):
        problem, start = nmjax.problems.shekel(), [1.0, 9.0, 2.0, 7.0]
        plain, scaled = (
            points_evaluated(
                lambda w, a=a, b=b: a * problem.loss(w, *problem.args) + b,
                start,
                nmjax.griewank(-10 * a + b),
                15,
            )
            for a, b in [(1, 0), (1e4, 300)]
        )
        np.testing.assert_allclose(scaled, plain, rtol=1e-8)

    def test_a_target_out_of_reach_is_no_success_but_gives_the_lowest_point(self):
        result = nmjax.minimize(bowl, jnp.zeros(3), nmjax.griewank(-1.0), max_evals=300)
        assert result.status == nmjax.Status.MAX_EVALS
        assert result.value < 1e-12

    def test_the_target_is_in_the_users_units(self):
        x = np.linspace(0, 3, 20)
        problem = nmjax.mlp_problem(x, 1000 * x, hidden=(), max_evals=200)
        assert nmjax.run_trials(problem, nmjax.griewank(1.0), trials=3).success.all()
        problem = nmjax.mlp_problem(x, np.sin(3 * x) / 1000, hidden=(), max_evals=200)
        assert not nmjax.run_trials(problem, nmjax.griewank(1e-7), trials=3).success.any()
        assert nmjax.run_trials(problem, nmjax.griewank(1e-6), trials=3).success.all()

    def test_the_goal_serves_as_the_target(self):
        assert nmjax.minimize(bowl, jnp.zeros(2), nmjax.griewank(), goal=1e-3).success
        with pytest.raises(ValueError, match="`target`, or a run with a `goal`"):
            nmjax.minimize(bowl, jnp.zeros(2), nmjax.griewank())


class TestSnymanFatti:
    def test_the_first_trajectory_solves_the_equation(self):
        def motion(_, state):
            return [*state[2:], *(-np.array([1, 4]) * (state[:2] - 1))]

        exact = scipy.integrate.solve_ivp(motion, (0, 3), [4, 2, 0, 0], max_step=0.005).y[:2].T
        points = points_evaluated(bowl, [4.0, 2.0], nmjax.snyman_fatti(), 9)
        assert points[-1, 0] < 1
        assert distance_from_curve(points, exact) < 0.05

    def test_a_particle_coasts_over_a_lower_ridge(self):
        def loss(x):  # minima near 1 and, lower, near -1
            return (x**2 - 1) ** 2 + 0.3 * x

        assert nmjax.minimize(loss, 1.7, nmjax.bp(0.01)).params > 0.9
        result = nmjax.minimize(loss, 1.7, nmjax.snyman_fatti())
        assert result.success
        assert result.params < -1
        assert result.info == (pytest.approx(2 / 3), 1, 1)  # with no `init`, one start is all

    def test_four_hits_in_four_starts_give_the_published_confidence(self):
        def init(key):
            return jax.random.normal(key, (3,))

        result = nmjax.minimize(bowl, jnp.zeros(3), nmjax.snyman_fatti(), init=init, key=0)
        assert result.success
        assert result.info == (pytest.approx(0.9921, abs=1e-4), 4, 4)

    @pytest.mark.parametrize("x64", [False, True])
    def test_the_confidence_is_the_formula_and_is_borne_out(self, x64):
        def formula(n, r):
            return 1 - math.perm(n + 1, r + 1) / math.perm(2 * n + 1, r + 1)

        with jax.enable_x64(x64):
            problem = nmjax.problems.shekel(5, tolerance=None)
            trials = nmjax.run_trials(problem, nmjax.snyman_fatti(0.95), trials=500)
        confidence, starts, hits = trials.info
        assert trials.success.all()
        assert len(set(starts)) > 10
        np.testing.assert_allclose(confidence, list(map(formula, starts, hits)), rtol=1e-5)
        assert 0.95 <= confidence.min() < 0.96
        assert np.mean(trials.value < -10.15) > 0.94

    def test_a_run_cut_short_claims_no_confidence_in_a_new_low(self):
        problem = nmjax.problems.shekel(tolerance=1.0)
        trials = nmjax.run_trials(problem, nmjax.snyman_fatti(), trials=64)
        assert trials.success.all()
        assert trials.info.num_starts.max() > 2
        assert (trials.info.confidence == 0).all()

    @pytest.mark.parametrize(
        ("loss", "low", "high"),
        [
            (lambda x: ((x - 2000) ** 2 - 1) ** 2 + 0.3 * (x - 2000), 1998, 2002),
            (lambda x: (x**2 - 1) ** 2 + 0.3 * x + 1e5, -2, 2),
            (lambda x: jnp.sqrt(x) - 3 * jnp.exp(-20 * (x - 3) ** 2), 0, 4),
        ],
        ids=["far from zero", "large offset", "steep edge"],
    )
    def test_different_minima_are_not_counted_as_one(self, loss, low, high):
        with jax.enable_x64(False):
            problem = nmjax.Problem(
                loss,
                lambda key: jax.random.uniform(key, (), minval=low, maxval=high),
                max_evals=5000,
            )
            info = nmjax.run_trials(problem, nmjax.snyman_fatti(), trials=64).info
        assert info.num_hits.sum() < 0.85 * info.num_starts.sum()

    def test_a_descent_that_diverges_below_the_best_minimum_forbids_success(self):
        problem = nmjax.Problem(lambda x: x**3 - 3 * x, lambda key: jax.random.normal(key, ()))
        trials = nmjax.run_trials(problem, nmjax.snyman_fatti(local=optax.sgd(0.05)), trials=64)
        assert (trials.value < -1e10).any()
        np.testing.assert_allclose(trials.value[trials.success], -2)

    @pytest.mark.parametrize(
        "init", [lambda key: jnp.zeros(2), lambda key: jax.random.normal(jax.random.key(0), (2,))]
    )
    def test_one_fixed_start_does_not_pass_for_many(self, init):
        problem = nmjax.Problem(bowl, init)
        assert nmjax.run_trials(problem, nmjax.snyman_fatti(), trials=1).info.num_starts == 1


@pytest.mark.parametrize(
    "make",
    [lambda **kw: nmjax.griewank(2.01, **kw), nmjax.snyman_fatti, nmjax.branin],
    ids=["griewank", "snyman_fatti", "branin"],
)
class TestEachGlobalMethod:
    def test_points_and_drawn_starts_outside_the_domain_do_no_harm(self, make):
        problem = nmjax.Problem(
            lambda w: jnp.sum(w - jnp.log(w)), lambda key: 3 * jax.random.normal(key, (2,))
        )
        trials = nmjax.run_trials(problem, make(), starts=np.array([[9.0, 0.05]]))
        assert trials.success
        np.testing.assert_allclose(trials.params, 1, atol=1e-6)

    def test_an_endless_slope_is_no_success(self, make):
        problem = nmjax.Problem(jnp.sum, lambda key: jax.random.normal(key, (2,)))
        problem = dataclasses.replace(problem, max_evals=20_000)
        assert not nmjax.run_trials(problem, make(), trials=1).success

    def test_an_optax_optimiser_can_finish(self, make):
        result = nmjax.minimize(lambda w: bowl(w) + 2, jnp.zeros(3), make(local=optax.sgd(0.3)))
        assert result.success
        np.testing.assert_allclose(result.params, 1, atol=1e-6)

    def test_a_local_method_whose_calls_could_not_be_counted_is_refused(self, make):
        with pytest.raises(ValueError, match=r"optax\.lbfgs\(linesearch=None\)"):
            nmjax.minimize(bowl, jnp.zeros(3), make(local=optax.lbfgs()))
