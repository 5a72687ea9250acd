"""A problem and a method, checked and traced: all that stays the same from trial to trial."""

from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from nmjax.compiler.casts import check_casts
from nmjax.compiler.staging import Program, stage
from nmjax.core import checks, inputs
from nmjax.core import trial_args as arguments
from nmjax.core.problem import Problem
from nmjax.core.space import PyTree, Space
from nmjax.methods import convergence
from nmjax.methods.protocol import Rule, draws_starts, stops_itself, without_restarts
from nmjax.solve.bounds import Bounds
from nmjax.solve.history import read_option
from nmjax.solve.model import aux_of, model_of
from nmjax.solve.objective import Objective, full_precision, make_objective
from nmjax.solve.restarts import stage_draw


class Task(NamedTuple):
    """What is None is left out of the compiled code."""

    rule: Rule
    objective: Objective
    goal: float | None
    gtol: float | None
    max_evals: ArrayLike
    patience: ArrayLike | None
    draw: Program | None
    """None unless the rule draws starts, and can."""
    bounds: Bounds | None
    aux: Program | None
    history: str | None

    def params_at(self, weights: Any) -> PyTree:
        """The user's params, for a method's flat weights."""
        free = self.objective.space.unravel(weights)
        return free if self.bounds is None else self.bounds.params(free)


def make_task(problem: Problem, rule: Rule, space: Space, key: Any, history: Any = False) -> Task:
    """Check a user's arguments and trace the loss. Nothing is compiled."""
    goal, gtol, budget = checks.limits(problem.goal, problem.gtol, problem.max_evals)
    history = read_option(history, space)
    inputs.check_data("args", arguments.with_rows(problem.args))
    is_gauss_newton = "jacobian" in rule.needs and not stops_itself(without_restarts(rule))
    model, own, bounds = model_of(problem, space, is_gauss_newton)
    if goal is None:
        rule = without_restarts(rule)
    draw = None
    if problem.init is not None and draws_starts(rule):
        draw = stage_draw(problem.init, key, space, bounds)
    if draw is None:
        rule = without_restarts(rule)
    if gtol is None and (goal is None or stops_itself(rule)):
        gtol = convergence.default_gtol(min(space.dtypes))
    objective = make_objective(model, own, space, rule.needs)
    check_casts(problem, objective.program)
    if isinstance(goal, float):
        found = objective.program.output
        goal = _rounded_down(goal, (found.value if found.measure is None else found.measure).dtype)
    patience = None if problem.validation is None else _as_data(problem.patience)
    aux = None
    if problem.has_aux:
        with full_precision():
            aux = stage(aux_of, (problem.loss, model.args), space.params, own)
    return Task(rule, objective, goal, gtol, _as_data(budget), patience, draw, bounds, aux, history)


def _as_data(count: Any) -> ArrayLike:
    """An array is data, so a new count compiles nothing."""
    return np.int32(count) if isinstance(count, int | float | np.number) else count


def _rounded_down(goal: float, dtype: np.dtype) -> Any:
    """The goal in the dtype of the loss. Rounded up, it would pass a loss just above it."""
    nearest = dtype.type(goal)
    return np.nextafter(nearest, dtype.type(-np.inf)) if float(nearest) > goal else nearest
