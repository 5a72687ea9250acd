"""Methods that nmjax has never seen run on its drivers, with no change to them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import nmjax
from nmjax.methods import BarzilaiBorwein, LineRule, Method, Reply, Verdict
from tests.helpers import bowl, recording, train

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture(params=["minimize", "run_trials"])
def solve(request):
    def with_driver(loss, start, method, args=(), **limits):
        if request.param == "minimize":
            return nmjax.minimize(loss, start, method, args=args, **limits)
        starts = jax.tree.map(lambda leaf: jnp.stack([leaf] * 70), start)
        return nmjax.run_trials(nmjax.Problem(loss, None, args, **limits), method, starts=starts)[
            69
        ]

    return with_driver


class Newton(NamedTuple):
    needs: tuple = ("grad", "hessian")

    def init(self, weights, space):
        return None

    def step(self, state, seen):
        return state, Reply(seen.weights - jnp.linalg.solve(seen.hessian, seen.grad))


class GaussNewton(Newton):
    def step(self, state, seen):
        return state, Reply(seen.weights - jnp.linalg.lstsq(seen.jacobian, seen.residuals)[0])


GAUSS_NEWTON = Method.of(GaussNewton(("residuals", "jacobian")))


def test_a_rule_can_need_the_hessian(solve):
    result = solve(bowl, jnp.zeros(4), Method.of(Newton()), goal=1e-20)
    assert (result.success, result.num_evals) == (True, 2)


def test_a_rule_can_need_residuals(solve):
    t = np.linspace(0, 2, 15)
    y = 3 * np.exp(-t) + 0.05 * np.cos(9 * t)

    def residuals(p, t, y):
        return p[0] * jnp.exp(-p[1] * t) - y

    result = solve(nmjax.SumOfSquares(residuals), jnp.array([2.0, 0.5]), GAUSS_NEWTON, (t, y))
    expected = scipy.optimize.least_squares(residuals, [2.0, 0.5], args=(t, y), xtol=1e-14)
    assert result.success
    np.testing.assert_allclose(result.params, expected.x, rtol=1e-6)


def test_an_mlp_has_residuals():
    x = np.random.default_rng(0).normal(size=(30, 2))
    problem = nmjax.mlp_problem(x, 500 * x @ [[1, 2], [3, -4]], hidden=(), goal=1e-12)
    assert (nmjax.run_trials(problem, GAUSS_NEWTON, trials=3).num_evals == 2).all()


def test_what_a_rule_lacks_is_explained():
    with pytest.raises(TypeError, match="SumOfSquares"):
        nmjax.minimize(bowl, jnp.zeros(2), GAUSS_NEWTON)
    with pytest.raises(TypeError, match="no Optax `init`"):
        GAUSS_NEWTON.init(jnp.zeros(2))


class Counter(NamedTuple):
    """Steps by 1, calls every third point an iterate, and stops itself at the eighth."""

    needs: tuple = ()

    def init(self, weights, space):
        return jnp.int32(0)

    def step(self, count, seen):
        status = jnp.where(count == 7, int(nmjax.Status.STALLED), 0)
        return count + 1, Reply(seen.weights + 1, count % 3 == 0, num_grads=0, status=status)

    def info(self, count):
        return {"seen": count}


def test_a_rule_marks_iterates_stops_itself_and_reports(solve):
    result = solve(lambda w: (w - 4.1) ** 2, jnp.zeros(()), Method.of(Counter()), goal=0.1)
    assert result.status == nmjax.Status.STALLED
    assert result.params == 3  # 4 meets the goal, but is not an iterate
    assert (result.num_evals, result.num_grads, result.num_steps) == (8, 0, 2)
    assert result.info == {"seen": 8}


class Bisection(NamedTuple):
    """Halves the step until the slope at its end still points downhill."""

    needs: tuple = ("grad",)

    def init(self, weights):
        return None

    def begin(self, state, line, last):
        return state, line

    def judge(self, state, line, seen):
        retry = line._replace(step_size=line.step_size / 2)
        return state, Verdict(seen.grad @ line.direction <= 0, line.step_size < 1e-9, retry)


def test_a_new_search_fits_an_old_direction_on_every_driver(solve):
    method = Method.of(LineRule(BarzilaiBorwein(10.0), Bisection()))
    result = solve(bowl, jnp.zeros(4), method, goal=1e-4)
    assert result.success
    assert result.num_grads == result.num_evals > result.num_steps + 1
    np.testing.assert_allclose(train(method, bowl, jnp.zeros(4), result.num_steps), result.params)


class GlobalCounter(Counter):
    stops_itself = True


def test_a_global_rule_goes_on_past_stationary_and_nan_points(solve):
    def loss(w):  # flat at the start, NaN at the second iterate, and lowest at the third
        return jnp.where(w == 3, jnp.nan, -(w**2))

    result = solve(loss, jnp.zeros(()), Method.of(GlobalCounter()))
    assert (result.params, result.num_evals) == (6, 8)


class NewtonDirection(Newton):
    def propose(self, state, here, last):
        return state, -jnp.linalg.solve(here.hessian, here.grad)


def test_a_direction_can_need_the_hessian(solve):
    result = solve(bowl, jnp.zeros(4), nmjax.nonmonotone(NewtonDirection()), goal=1e-20)
    assert (result.success, result.num_evals) == (True, 2)


class RandomSearch(NamedTuple):
    """Asks for a new start after every evaluation, and reports what it was told."""

    needs: tuple = ()
    stops_itself = draws_starts = True

    def init(self, weights, space):
        return jnp.zeros((), weights.dtype)

    def step(self, state, seen):
        status = 0 if seen.can_restart else int(nmjax.Status.STALLED)
        return seen.goal * seen.unit, Reply(seen.weights, status=status, restart=True)

    def info(self, state):
        return state


def test_a_rule_can_draw_starts_and_each_driver_draws_the_same():
    def init(key):
        return jax.random.normal(key, (2,))

    method, limits = Method.of(RandomSearch()), {"goal": -1.0, "max_evals": 20}
    problem = nmjax.Problem(bowl, init, **limits)
    starts = np.full((20_000, 2), 50.0)  # more than one block of them
    trials = nmjax.run_trials(problem, method, starts=starts, seed=3)
    assert (trials.num_evals == 20).all()
    assert len(np.unique(trials.value)) == len(trials)
    few = nmjax.run_trials(problem, method, starts=starts[:3], seed=3)
    np.testing.assert_allclose(few.params, trials.params[:3])

    for key in 3, jax.random.key(3), jax.random.PRNGKey(3):
        seen = []
        result = nmjax.minimize(
            recording(bowl, seen), starts[0], method, init=init, key=key, **limits
        )
        jax.effects_barrier()
        np.testing.assert_allclose(result.params, trials.params[0])
        assert len(np.unique(seen, axis=0)) == 20
    assert nmjax.minimize(bowl, starts[0], method, **limits).status == nmjax.Status.STALLED


def test_a_rule_is_told_the_goal_and_the_units_of_the_loss():
    problem = nmjax.mlp_problem(np.arange(5), 1000 * np.arange(5), goal=7.0, max_evals=2)
    assert nmjax.run_trials(problem, Method.of(RandomSearch()), trials=1).info == pytest.approx(7)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({"init": jnp.ones_like}, "both `init` and `key`"),
        ({"key": 0}, "both `init` and `key`"),
        ({"init": 3, "key": 0}, "`init` must be a function"),
        ({"init": lambda key: jnp.zeros(2), "key": "a"}, "`key`"),
        ({"init": lambda key: jnp.zeros(2), "key": jnp.ones(3)}, "`key`"),
        ({"init": lambda key: jnp.zeros(3), "key": 0}, "`init` must return params like the start"),
        ({"init": lambda key: np.random.default_rng().random(2), "key": 0}, "from its key"),
    ],
)
def test_bad_ways_to_draw_starts_are_named(draws, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nmjax.minimize(bowl, jnp.zeros(2), nmjax.snyman_fatti(), **draws)


class Satisfied(NamedTuple):
    """Climbs, and calls its third point converged."""

    penalty: float = 1.0
    needs: tuple = ()

    def init(self, weights, space):
        return jnp.int32(0)

    def step(self, count, seen):
        status = jnp.where(count == 2, int(nmjax.Status.CONVERGED), 0)
        return count + 1, Reply(seen.weights - self.penalty, status=status)


def test_a_rules_own_status_ends_the_run_even_above_its_best_point(solve):
    result = solve(bowl, jnp.zeros(2), Method.of(Satisfied()))
    assert (result.status, result.num_evals) == (nmjax.Status.CONVERGED, 3)


class Shrinking(Counter):
    def init(self, weights, space):
        return jnp.zeros(2)

    def step(self, state, seen):
        return state.sum(), Reply(seen.weights)


@pytest.mark.parametrize("goal", [None, 0.1])
def test_a_state_that_changes_shape_is_refused(goal):
    with pytest.raises(AssertionError, match="shapes"):
        nmjax.minimize(bowl, jnp.zeros(2), Method.of(Shrinking()), goal=goal)


class LabelledBisection(Bisection):
    info = "an attribute that only a rule may offer"


def test_a_search_offers_no_info():
    method = Method.of(LineRule(BarzilaiBorwein(10.0), LabelledBisection()))
    assert nmjax.minimize(bowl, jnp.zeros(4), method, goal=1e-4, has_aux=np.False_).info is None


class Polyak(NamedTuple):
    def init(self, weights, space):
        return None

    def propose(self, state, here, last):
        return state, -here.value / (here.grad @ here.grad) * here.grad


def test_a_direction_that_reads_the_loss_is_told_when_an_update_lacks_it():
    opt, params = nmjax.nonmonotone(Polyak()), jnp.zeros(2)
    assert bowl(train(opt, bowl, params, 20)) < 1e-6
    with pytest.raises(TypeError, match="missing `value`"):
        opt.update(params, opt.init(params), params, grad=params, value_fn=bowl)
