"""The loop and its parts, with none of the staging that `minimize` puts round them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import nmjax
from nmjax.core.space import space_of
from nmjax.methods.convergence import ConvergenceTest
from nmjax.methods.wrappers.descent import Decision, Descent
from nmjax.solve.bounds import Coordinates
from nmjax.solve.loop import solve
from nmjax.solve.objective import Model, Objective
from nmjax.solve.state import Limits, Solver
from tests.helpers import bowl


def solver_of(loss, start, rule, **limits):
    return Solver(Objective.of(Model(loss, Coordinates(space_of(start)))), rule, Limits(**limits))


def test_the_plain_solve_finds_scipys_minimum_as_minimize_does(x64):
    def loss(w):
        return jnp.sum((w - jnp.array([1.0, -2.0])) ** 2) + jnp.cos(w[0] * w[1])

    start, method = jnp.array([0.5, -1.0]), nmjax.bfgs()
    result = solve(
        solver_of(loss, start, Descent(method.rule, ConvergenceTest()), gtol=1e-10), start
    )
    assert result.status == "converged"
    np.testing.assert_allclose(result.params, scipy.optimize.minimize(loss, start).x, atol=1e-5)
    assert result.num_evals == nmjax.minimize(loss, start, method).num_evals


def test_the_plain_solve_can_be_differentiated(x64):
    def after_three_steps(target):
        solver = solver_of(lambda w: (w - target) ** 2, 0.0, nmjax.bp(0.25).rule, max_evals=4)
        return solve(solver, 0.0).params

    assert jax.jacfwd(after_three_steps)(2.0) == 1 - 0.5**3


class SmallGradient(NamedTuple):
    tolerance: float

    def init(self, weights):
        return None

    def check(self, state, evaluation, reply, best):
        is_small = jnp.max(jnp.abs(evaluation.grad)) < self.tolerance
        status = jnp.where(is_small, int(nmjax.Status.CONVERGED), reply.status)
        no, zero = jnp.bool_(False), jnp.zeros_like(best.value)
        return state, Decision(reply._replace(status=status), no, zero, no, best.weights)


def test_the_stopping_test_can_be_replaced():
    method = nmjax.methods.Method.of(Descent(nmjax.bp(0.25).rule, SmallGradient(0.1)))
    result = nmjax.minimize(lambda w: (w - 1) ** 2, 0.0, method)
    assert (result.status, result.params) == ("converged", 1 - 0.5**5)  # Each step halves the gap.


def test_wrappers_pass_on_what_their_rule_offers():
    problem = nmjax.Problem(bowl, lambda key: jax.random.normal(key, (3,)), goal=1e-4)
    method = nmjax.with_restarts(nmjax.with_step_cap(nmjax.nmbbp(horizon=3)))
    history = nmjax.run_trials(problem, method, trials=1, history=True).history
    assert history.horizon[0, 1] == 3
    assert history.reference[0, 1] == history.value[0, 0]


def test_a_study_traces_its_loss_and_its_init_once():
    calls = []

    def loss(w):
        calls.append("loss")
        return bowl(w)

    def init(key):
        calls.append("init")
        return jax.random.normal(key, (3,))

    methods = {"a": nmjax.with_restarts(nmjax.bp(0.1)), "b": nmjax.with_restarts(nmjax.bp(0.2))}
    nmjax.compare(nmjax.Problem(loss, init, goal=1e-4), methods, trials=1)
    assert calls == ["init", "loss"]
