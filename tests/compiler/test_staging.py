"""Users' code is compiled once, and never run stale."""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.experimental.ode import odeint
from jax.extend.core import Primitive
from jax.interpreters import mlir

import nmjax
from nmjax.compiler.staging import run_staged
from tests.helpers import optax_step

TARGET = None


def reads_a_global(w):
    return jnp.sum((w - TARGET) ** 2)


class CallablePytree(NamedTuple):
    weight: float

    def __call__(self, w):
        return self.weight * reads_a_global(w)


@functools.wraps(nmjax.mlp.forward)
def dressed_as_ours(w):
    return reads_a_global(w)


def shift(w, _):
    return w - TARGET, None


def reads_it_in_a_loop(w):
    return jnp.sum(jax.lax.scan(shift, w, length=1)[0] ** 2)


def reads_it_in_a_checkpoint(w):
    return jax.checkpoint(reads_a_global)(w)


def once(x):
    return (x - TARGET) ** 2


def twice(x):
    return 2 * (x - TARGET) ** 2


def only_the_target(x):
    return TARGET


def excess(x):
    return x - TARGET


def towards_the_target(state):
    return state[0] + 1, state[1] - TARGET


def slope(y, t):
    return TARGET + 0 * y


def newton(f, x):
    return x - f(x) / jax.grad(f)(x)


def root_of(f):
    return lax.custom_root(f, jnp.float32(0), newton, lambda g, y: y / g(1.0))


# Each is lowest at `TARGET`, and hands JAX a function that outlives the call.
HIDDEN = {
    "mapped cond": lambda w: jax.vmap(lambda x: lax.cond(x > 0, once, twice, x))(w).sum(),
    "mapped switch of constants": lambda w: jnp.sum(
        (w - jax.vmap(lambda x: lax.switch((x > 0) + 1, [only_the_target] * 3, x))(w)) ** 2
    ),
    "piecewise": lambda w: jnp.piecewise(w, [w > 0], [once, twice]).sum(),
    "while": lambda w: jnp.sum(
        lax.while_loop(lambda s: s[0] < 1, towards_the_target, (0, w))[1] ** 2
    ),
    "custom_root": lambda w: jnp.sum((w - root_of(excess)) ** 2),
    "apply": lambda w: jnp.sum((w + jnp.zeros(1).at[0].apply(excess)[0]) ** 2),
    "odeint": lambda w: jnp.sum((w - odeint(slope, 0.0, jnp.array([0.0, 1.0]))[1]) ** 2),
}


def by_minimize(loss):
    return nmjax.minimize(loss, jnp.zeros(2), nmjax.nmbbp()).params


def by_run_trials(loss):
    problem = nmjax.Problem(loss, lambda key: jnp.zeros(2))
    return nmjax.run_trials(problem, nmjax.nmbbp(), trials=2).best.params


def by_update(loss):
    opt = nmjax.nonmonotone(optax.sgd(4.0))
    return optax_step(opt, loss)(jnp.zeros(2), opt.init(jnp.zeros(2)))[0]


@pytest.mark.parametrize(
    ("solve", "loss"),
    [
        *itertools.product([by_minimize, by_run_trials, by_update], [reads_a_global]),
        *itertools.product([by_minimize], [CallablePytree(1.0), dressed_as_ours]),
        *itertools.product(
            [by_minimize, by_run_trials], [reads_it_in_a_loop, reads_it_in_a_checkpoint]
        ),
    ],
)
def test_a_loss_sees_a_changed_global(solve, loss, monkeypatch):
    for target in (1.0, 1.001, 3, np.array([1.0, 2.0]), jnp.array([-1.0, 4.0])):
        monkeypatch.setitem(globals(), "TARGET", target)
        np.testing.assert_allclose(solve(loss), np.broadcast_to(target, 2), atol=1e-4)


@pytest.mark.parametrize("name", HIDDEN)
def test_a_changed_global_is_seen_in_any_function_that_jax_is_handed(name, monkeypatch):
    for target in 1.0, 2.0:
        monkeypatch.setitem(globals(), "TARGET", target)
        np.testing.assert_allclose(by_minimize(HIDDEN[name]), target, atol=1e-3)


def test_an_optimisers_branch_sees_a_changed_global(monkeypatch):
    method = optax.stateless(lambda grad, params: lax.cond(grad > 0, excess, excess, 0.0))
    for target in 1.0, 2.0:
        monkeypatch.setitem(globals(), "TARGET", target)
        assert nmjax.minimize(lambda w: w, 0.0, method, goal=-9, max_evals=2).params == -target


def test_an_operation_that_cannot_be_seen_into_never_counts_as_unchanged(monkeypatch):
    late = Primitive("late")  # it calls its function only when it is compiled
    late.def_abstract_eval(lambda x, function: x)
    mlir.register_lowering(late, mlir.lower_fun(lambda x, function: function(x), False))
    for target in 1.0, 2.0:
        monkeypatch.setitem(globals(), "TARGET", target)
        assert run_staged(functools.partial(late.bind, function=excess), (), 0.0) == -target


@pytest.mark.parametrize("solve", [by_minimize, by_run_trials, by_update])
def test_a_loss_sees_a_global_changed_in_place(solve, monkeypatch):
    array = np.array([1.0, 2.0])
    monkeypatch.setitem(globals(), "TARGET", array)
    for _ in range(3):
        array += 5
        np.testing.assert_allclose(solve(reads_a_global), array, atol=1e-4)


@pytest.mark.parametrize("solve", [by_minimize, by_run_trials])
def test_constants_inside_nested_functions_are_told_apart(solve):
    def make_loss(target):
        return jax.jit(lambda w: jnp.sum((w - target) ** 2))

    for target in (np.array([1.0, 2.0]), np.array([3.0, 4.0])):
        np.testing.assert_allclose(solve(make_loss(target)), target, atol=1e-4)


def test_a_loss_with_a_loop_compiles_once(monkeypatch, compiles_nothing):
    monkeypatch.setitem(globals(), "TARGET", 1.0)
    by_run_trials(reads_it_in_a_loop)
    with compiles_nothing():
        by_run_trials(reads_it_in_a_loop)


def test_a_custom_derivative_sees_a_changed_global(monkeypatch):
    @jax.custom_jvp
    def loss(w):
        return w

    loss.defjvp(lambda primals, tangents: (primals[0], TARGET * tangents[0]))
    for slope in (1.0, 2.0):
        monkeypatch.setitem(globals(), "TARGET", slope)
        assert nmjax.minimize(loss, 0.0, optax.sgd(1.0), max_evals=2).params == -slope


def test_init_activation_and_optimiser_see_a_changed_global(monkeypatch):
    x = np.ones((1, 1))
    network = nmjax.mlp_problem(x, x, (), output=lambda z: 0 * z + TARGET, max_evals=1)
    shift = optax.stateless(lambda grad, params: 0 * grad - TARGET)
    slope = nmjax.Problem(lambda w: w, lambda key: 10 * TARGET, max_evals=2)
    for target in (2.0, 3.0):
        monkeypatch.setitem(globals(), "TARGET", target)
        best = nmjax.run_trials(network, trials=1).best
        assert best.value == (target - 1) ** 2
        assert network.predict(best.params, x) == target
        assert nmjax.run_trials(slope, shift, trials=1).best.params == 9 * target


def test_new_numbers_compile_nothing(compiles_nothing):
    def run(seed, horizon, rate, trials):
        x, y = np.random.default_rng(seed).normal(size=(2, 9, 2))
        problem = nmjax.mlp_problem(x, rate * y, 3, goal=rate, max_evals=20 + seed)
        nmjax.run_trials(problem, nmjax.nmbpm(rate, horizon=horizon), trials=trials, seed=seed)
        closure = nmjax.Problem(
            lambda w: jnp.sum(jax.nn.relu(w - x) ** 2), lambda key: jax.random.normal(key, x.shape)
        )
        nmjax.run_trials(
            problem, nmjax.with_restarts(nmjax.bfgs(damping=rate)), trials=trials, seed=seed
        )
        nmjax.run_trials(closure, nmjax.nmbbp(initial_rate=rate), trials=trials)

    run(seed=0, horizon=10, rate=0.1, trials=100)
    with compiles_nothing():
        run(seed=1, horizon=3, rate=0.2, trials=300)
    with pytest.raises(AssertionError), compiles_nothing():
        run(seed=1, horizon="adaptive", rate=0.2, trials=300)


@pytest.mark.parametrize(
    "problem",
    [
        nmjax.problems.parity(),
        nmjax.mlp_problem([0, 1], ["a", "b"], loss="cross_entropy", goal_on="error_rate"),
        nmjax.problems.shekel(),
        nmjax.problems.mgh("wood", spread=0.1),
    ],
)
def test_a_problems_functions_can_be_jitted(problem):
    params = jax.jit(problem.init)(jax.random.key(0))
    for function in filter(None, [problem.loss, problem.goal_on]):
        expected = float(function(params, *problem.args))
        assert jax.jit(function)(params, *problem.args) == pytest.approx(expected, rel=1e-5)
