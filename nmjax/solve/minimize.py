"""The driver for one run: a single `lax.while_loop` over evaluations."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from nmjax import checks
from nmjax.methods.named.default import rule_or_default
from nmjax.methods.protocol import draws_starts, rarely
from nmjax.solve.objective import Loss
from nmjax.solve.restarts import Init, check_key
from nmjax.solve.result import Result
from nmjax.solve.run import Run, Task, advance_run, make_task, start_run, supply_start
from nmjax.space import PyTree, space_of
from nmjax.staging import run_staged


def minimize(
    loss: Loss,
    params: PyTree,
    method: optax.GradientTransformation | None = None,
    *,
    args: tuple[Any, ...] = (),
    goal: float | None = None,
    goal_on: Loss | None = None,
    gtol: float | None = None,
    max_evals: int = 1000,
    init: Init | None = None,
    key: jax.Array | int | None = None,
) -> Result:
    """Minimise `loss(params, *args)` from one start. It is pure: `jax.jit` it, or `jax.vmap` it.

    Args:
        loss: returns a scalar.
        params: the start: any pytree of float32 or float64 leaves.
        method: one of ours, or any Optax optimiser. If not given, `default()`.
        args: further arguments of `loss`. Their arrays and floats are traced.
        goal: stop, with success, at the first iterate whose loss is at or below this.
        goal_on: `goal_on(params, *args)`, a scalar such as an error rate, to hold against `goal`
            in place of the loss. It need not be differentiable.
        gtol: stop when changing the params by this fraction would account for the gradient that
            is left. With no goal it defaults to 1e-6 in float32 and 1e-10 in float64, and stopping
            so is a success. With a goal it is off unless given, as a run may yet leave a plateau.
        max_evals: the most points to evaluate, the start and rejected points included.
        init: `init(key)` draws further starts, for a method that asks for them, as the default
            does if it is stuck above `goal`. Without it, the run stays local.
        key: a `jax.random.key` or a seed, for `init`.

    Example:
        >>> import jax, jax.numpy as jnp, nmjax
        >>> double_well = lambda w: (w**2 - 1) ** 2
        >>> results = jax.vmap(lambda w: nmjax.minimize(double_well, w))(jnp.array([-0.8, 1.3]))
        >>> print(results.params.round(3), results.status)
        [-1.  1.] [converged converged]
    """
    checks.function("loss", loss, "`loss(params, *args)`")
    if goal_on is not None:
        checks.function("goal_on", goal_on, "`goal_on(params, *args)`")
    if (init is None) != (key is None):
        raise TypeError("Give both `init` and `key`, so that starts can be drawn, or neither.")
    if init is not None:
        checks.function("init", init, "`init(key)`")
        key = check_key(key)
    space, rule = space_of(params), rule_or_default(method)
    task = make_task(method, loss, args, space, goal, goal_on, gtol, max_evals, init, key)
    would_draw = draws_starts(task.rule) or (goal is not None and draws_starts(rule))
    if init is not None and would_draw and task.draw is None:
        raise ValueError("`init` must draw from its key, with `jax.random`.")
    return run_staged(_solve, (task,), params)


def _solve(task: Task, params: PyTree) -> Result:
    space = task.objective.space

    def advance(run: Run) -> Run:
        run = advance_run(task, run, task.objective.program(run.request))
        draw, draws = task.draw, run.draws
        if draw is None or draws is None:
            return run
        return rarely(
            draws.is_waiting,
            lambda: supply_start(task, run, draw(jnp.uint32(0), draws.number)),
            run,
        )

    start = start_run(task, space.ravel(params))
    run = jax.lax.while_loop(lambda run: run.outcome.is_running, advance, start)
    return Result.of(run.outcome, space, task.goal is not None)
