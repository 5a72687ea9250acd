"""Single runs, step by step, as the Optax interface shows them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import nmjax
from experiments.reproduce.lab import SEED, Lab
from experiments.reproduce.runs import Run


class Trace(NamedTuple):
    """One entry for each iterate."""

    value: np.ndarray
    rate: np.ndarray
    """Of the step that leaves the iterate: its part along -g, over g."""
    horizon: np.ndarray
    """NaN unless it is adaptive."""


def traces(problem: nmjax.Problem, method: optax.GradientTransformation, count: int) -> list[Trace]:
    """The first `count` starts, each until it meets the goal or has taken `max_evals` steps."""

    def loss(params):
        return problem.loss(params, *problem.args)

    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(loss)(params)
        updates, state = method.update(grad, state, params, value=value, grad=grad, value_fn=loss)
        rate = -optax.tree.vdot(updates, grad) / optax.tree.vdot(grad, grad)
        horizon = optax.tree.get(state, "length", jnp.nan)
        return (optax.apply_updates(params, updates), state), Trace(value, rate, horizon)

    def follow(params):
        return jax.lax.scan(step, (params, method.init(params)), length=problem.max_evals)[1]

    whole = jax.device_get(jax.lax.map(follow, nmjax.draw_starts(problem, count, SEED)))
    ends = [np.flatnonzero(np.append(row[:-1] <= problem.goal, True))[0] for row in whole.value]
    return [Trace(*(rows[i, : end + 1] for rows in whole)) for i, end in enumerate(ends)]


def typical(lab: Lab, run: Run) -> Trace:
    """The successful run of median length."""
    found = sorted(_successes(lab, run), key=lambda trace: len(trace.value))
    return found[len(found) // 2]


def plateau_escape(lab: Lab, run: Run) -> Trace:
    """The successful run that spends the largest share of its steps near E = 0.5."""
    return max(_successes(lab, run), key=lambda trace: np.mean(abs(trace.value - 0.5) < 0.02))


def _successes(lab: Lab, run: Run) -> list[Trace]:
    problem = lab.problem(run.setup)
    every = traces(problem, run.method, lab.trials(run.trials))
    return [trace for trace in every if trace.value[-1] <= problem.goal] or every
