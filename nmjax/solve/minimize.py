"""The driver for one run: a single `lax.while_loop` over evaluations."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import optax

from nmjax.compiler.staging import Program, jitted, stage
from nmjax.core import inputs, memory
from nmjax.core import trial_args as arguments
from nmjax.core.problem import PATIENCE, Problem
from nmjax.core.space import PyTree, space_of
from nmjax.methods.named.default import rule_or_default
from nmjax.methods.protocol import draws_starts, rarely
from nmjax.solve.history import History, blank, check_fits
from nmjax.solve.loop import advance_run, start_run, supply_start
from nmjax.solve.model import Loss
from nmjax.solve.restarts import Init, check_key
from nmjax.solve.result import Result, result_of
from nmjax.solve.state import Run
from nmjax.solve.task import Task, make_task


def minimize(
    loss: Callable[..., Any],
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
    has_aux: bool = False,
    bounds: tuple[Any, Any] | None = None,
    validation: Loss | None = None,
    patience: int = PATIENCE,
    history: bool | str = False,
) -> Result:
    """Minimise `loss(params, *args)` from one start. It is pure: `jax.jit` it, or `jax.vmap` it.

    Args:
        loss: returns a scalar.
        params: the start: any pytree of Python numbers, or of float32 or float64 arrays.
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
        has_aux: see `Problem`, as also for `bounds`, `validation` and `patience`.
        history: record every evaluation in `result.history`. "params" records the params too.

    Example:
        >>> import jax, jax.numpy as jnp, nmjax
        >>> double_well = lambda w: (w**2 - 1) ** 2
        >>> results = jax.vmap(lambda w: nmjax.minimize(double_well, w))(jnp.array([-0.8, 1.3]))
        >>> print(results.params.round(3), results.status)
        [-1.  1.] [converged converged]
    """
    options = {"has_aux": has_aux, "bounds": bounds, "validation": validation, "patience": patience}
    problem = Problem(loss, init, args, goal, max_evals, gtol, goal_on, **options)  # type: ignore[arg-type]
    if (init is None) != (key is None):
        raise TypeError("Give both `init` and `key`, so that starts can be drawn, or neither.")
    if arguments.split(tuple(args))[1]:
        raise TypeError("`per_trial` is for `run_trials`. Map `minimize` with `jax.vmap`.")
    params = inputs.read_start("params", params)
    space, rule = space_of(params), rule_or_default(method)
    task = make_task(problem, rule, space, None if key is None else check_key(key), history)
    would_draw = draws_starts(task.rule) or (goal is not None and draws_starts(rule))
    if init is not None and would_draw and task.draw is None:
        raise ValueError("`init` must draw from its key, with `jax.random`.")
    if task.bounds is not None:
        task.bounds.check(params, "params")
    if task.history is not None and isinstance(max_evals, jax.core.Tracer):
        raise TypeError("`max_evals` sets the length of a `history`, so it cannot be traced.")
    length = None if task.history is None else int(max_evals)
    solve = stage(_solve, (task, length), params)
    return jitted(solve.code, _without_derivative)(solve.data, params)


@jax.custom_jvp
def _without_derivative(program: Program, params: PyTree) -> Result:
    return program(params)


@_without_derivative.defjvp
def _(primals: Any, tangents: Any) -> NoReturn:
    raise TypeError(
        "`minimize` cannot be differentiated: the derivative of its loop is not that of the "
        "minimum, and is zero from a warm start. Pass it only values under "
        "`jax.lax.stop_gradient`. The derivative of the loss at `result.params` is then that of "
        "the minimum value, and `jax.lax.custom_root` gives that of the params."
    )


def _solve(task: Task, history_length: int | None, params: PyTree) -> Result:
    def advance(run: Run) -> Run:
        run = advance_run(task, run, task.objective.program(run.request, ()))
        draw, draws = task.draw, run.draws
        if draw is None or draws is None:
            return run
        return rarely(
            draws.is_waiting,
            lambda: supply_start(task, run, draw(jnp.uint32(0), draws.number)),
            run,
        )

    free = params if task.bounds is None else task.bounds.free(params)
    run, history = start_run(task, task.objective.space.ravel(free), ()), None
    if history_length is None:
        run = jax.lax.while_loop(lambda run: run.outcome.is_running, advance, run)
    else:
        run, history = _with_history(advance, run, history_length)
    return dataclasses.replace(result_of(task, run.outcome, ()), history=history)


def _with_history(advance: Callable[[Run], Run], run: Run, length: int) -> tuple[Run, History]:
    """A scan, since under `vmap` a while loop would copy the whole history at every turn."""
    assert run.recorder is not None
    check_fits(run.recorder.entry, 1, length, memory.device_memory())

    def turn(run: Run, _: None) -> tuple[Run, Any]:
        run = jax.lax.cond(run.outcome.is_running, advance, lambda run: run, run)
        assert run.recorder is not None
        return run, (run.outcome.num_evals, run.recorder.entry)

    run, (numbers, entries) = jax.lax.scan(turn, run, length=length)
    return run, jax.tree.map(
        lambda rows: jnp.full_like(rows, blank(rows.dtype)).at[numbers - 1].set(rows),
        entries,
    )
