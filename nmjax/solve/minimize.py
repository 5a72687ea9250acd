"""`minimize`: check the arguments, then stage, compile and cache the plain `solve`."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import optax

from nmjax.compiler.staging import Program, jitted, stage
from nmjax.core import inputs
from nmjax.core.problem import PATIENCE, Problem
from nmjax.core.space import PyTree, space_of
from nmjax.methods.named.default import rule_or_default
from nmjax.methods.traits import traits_of
from nmjax.solve.loop import solve, solve_with_history
from nmjax.solve.result import Result
from nmjax.solve.starts import Init, check_key
from nmjax.solve.traced_problem import TracedProblem


def minimize(
    loss: Callable[..., Any],
    params: PyTree,
    method: optax.GradientTransformation | None = None,
    *,
    args: tuple[Any, ...] = (),
    goal: float | None = None,
    goal_on: Callable[..., jax.Array] | None = None,
    gtol: float | None = None,
    max_evals: int = 1000,
    init: Init | None = None,
    key: jax.Array | int | None = None,
    has_aux: bool = False,
    bounds: tuple[Any, Any] | None = None,
    validation: Callable[..., jax.Array] | None = None,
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
        goal_on: `goal_on(params, *args)`, a scalar such as an error rate, to compare with `goal`
            in place of the loss. It need not be differentiable.
        gtol: the run has converged when changing the params by this fraction could account for
            the gradient that is left. With no goal, converging is a success, and the default is
            1e-6 in float32 and 1e-10 in float64. With a goal the test is off unless you give
            `gtol`, since a run may still leave a plateau.
        max_evals: the most points to evaluate, the start and rejected points included.
        init: `init(key)` draws further starts, for a method that asks for them, as the default
            does if it is stuck above `goal`. Without it, the run stays local.
        key: a `jax.random.key` or a seed, for `init`.
        has_aux: this, `bounds`, `validation` and `patience` are as in `Problem`.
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
    params, rule = inputs.read_start("params", params), rule_or_default(method)
    traced = TracedProblem(problem, None if key is None else check_key(key), space_of(params))
    if traced.trial_args:
        raise TypeError("`per_trial` is for `run_trials`. Map `minimize` with `jax.vmap`.")
    solver = traced.solver(rule, history)
    would_draw = traits_of(solver.rule if goal is None else rule).draws_starts
    if init is not None and would_draw and solver.draw is None:
        raise ValueError("`init` must draw from its key, with `jax.random`.")
    traced.coordinates.check_inside("params", params)
    if solver.history is None:
        program = stage(solve, (solver,), params)
    elif isinstance(max_evals, jax.core.Tracer):
        raise TypeError("`max_evals` sets the length of a `history`, so it cannot be traced.")
    else:
        program = stage(solve_with_history, (solver, int(max_evals)), params)
    return jitted(program.code, _without_derivative)(program.data, params)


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
