"""Other libraries' optimisers, each in the tightest loop that stops at a problem's goal."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import optimistix as optx
from jax.flatten_util import ravel_pytree

import nmjax


class Loop(NamedTuple):
    """An optimiser's first state, its step, and the params and measure that a state holds."""

    state: Any
    step: Callable[[Any], Any]
    read: Callable[[Any], tuple[Any, jax.Array]]


def measure_of(problem: nmjax.Problem, params) -> jax.Array:
    """What is held against the goal."""
    return (problem.goal_on or problem.loss)(params, *problem.args)


def first_order(make, problem: nmjax.Problem, params, rate) -> Loop:
    opt = make(rate)

    def at(params, state):
        grad = jax.grad(problem.loss)(params, *problem.args)
        return params, measure_of(problem, params), grad, state  # XLA shares the forward pass

    def step(carry):
        params, _, grad, state = carry
        updates, state = opt.update(grad, state, params)
        return at(optax.apply_updates(params, updates), state)

    return Loop(at(params, opt.init(params)), step, lambda carry: carry[:2])


def mended_rprop(rate) -> optax.GradientTransformation:
    """Optax 0.2.9's `rprop` applies each update one step late. This applies it at once."""
    late = optax.rprop(rate)

    def update(grad, state, params):
        _, state = late.update(grad, state, params)
        return optax.tree.scale(-1, optax.tree.get(state, "prev_updates")), state

    return optax.GradientTransformation(late.init, update)


def optax_lbfgs(problem: nmjax.Problem, params, rate) -> Loop:
    """The loop of Optax's docs, which reuses the line search's last value and gradient."""
    opt = optax.lbfgs()

    def loss(params):
        return problem.loss(params, *problem.args)

    def step(carry):
        params, state = carry
        value, grad = optax.value_and_grad_from_state(loss)(params, state=state)
        updates, state = opt.update(grad, state, params, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(params, updates), state

    def read(carry):
        params, state = carry
        stored = problem.goal_on is None
        return params, optax.tree.get(state, "value") if stored else measure_of(problem, params)

    return Loop((params, opt.init(params)), step, read)


def optimistix(make, problem: nmjax.Problem, params, rate) -> Loop:
    """Stepped by hand, on one flat vector, so that it can stop at the goal."""
    solver, (weights, unravel) = make(rtol=0.0, atol=0.0), ravel_pytree(params)
    fits = isinstance(solver, optx.AbstractLeastSquaresSolver)
    function = problem.loss.residuals if fits else problem.loss

    def fn(weights, _):
        params = unravel(weights)
        return function(params, *problem.args), measure_of(problem, params)

    shapes = jax.eval_shape(fn, weights, None)
    # Least-squares states hold a jaxpr, which a loop cannot carry.
    state = solver.init(fn, weights, None, {}, *shapes, frozenset())
    arrays, fixed = eqx.partition(state, eqx.is_array)

    def step(carry):
        state = eqx.combine(carry[2], fixed)
        weights, state, _ = solver.step(fn, carry[0], None, {}, state, frozenset())
        return weights, state.aux, eqx.filter(state, eqx.is_array)

    start = weights, jnp.full((), jnp.inf, shapes[1].dtype), arrays
    return Loop(start, step, lambda carry: (unravel(carry[0]), carry[1]))


class Peer(NamedTuple):
    loop: Callable[..., Loop]
    rates: tuple[float, ...] = (0.0,)

    def train(self, problem: nmjax.Problem, params, rate, cut_off):
        """The last params, the steps taken, and whether they met the goal."""
        loop = self.loop(problem, params, rate)
        state, steps = jax.lax.while_loop(
            lambda carry: (loop.read(carry[0])[1] > problem.goal) & (carry[1] < cut_off),
            lambda carry: (loop.step(carry[0]), carry[1] + 1),
            (loop.state, 0),
        )
        params, measure = loop.read(state)
        return params, steps, measure <= problem.goal


_RATES = (0.1, 0.3, 0.03, 1.0, 0.01, 3.0, 0.003, 0.001)
MENDED = "Mended Rprop"
PEERS = {
    "Rprop": Peer(functools.partial(first_order, optax.rprop), _RATES),
    "Adam": Peer(functools.partial(first_order, optax.adam), _RATES),
    "Optax L-BFGS": Peer(optax_lbfgs),
    "Optimistix BFGS": Peer(functools.partial(optimistix, optx.BFGS)),
    "Optimistix L-BFGS": Peer(functools.partial(optimistix, optx.LBFGS)),
    "Optimistix L-BFGS(5)": Peer(
        functools.partial(optimistix, functools.partial(optx.LBFGS, history_length=5))
    ),
    "Optimistix LM": Peer(functools.partial(optimistix, optx.LevenbergMarquardt)),
    MENDED: Peer(functools.partial(first_order, mended_rprop), _RATES),
}
