"""Read and check a `Problem` once, and trace its functions for whichever rules will run on it."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from nmjax.compiler.casts import check_casts
from nmjax.compiler.staging import Program, is_sealed, stage
from nmjax.core import checks, inputs, trial_args
from nmjax.core.problem import Problem
from nmjax.core.space import Space, space_of
from nmjax.methods.convergence import default_gtol
from nmjax.methods.protocol import Rule
from nmjax.methods.traits import traits_of
from nmjax.solve import history
from nmjax.solve.bounds import Coordinates, read_bounds
from nmjax.solve.loss import loss_traits
from nmjax.solve.objective import (
    Model,
    Objective,
    full_precision,
    measure,
    scalar_loss,
    value_and_aux,
)
from nmjax.solve.starts import draw_start, trace_init
from nmjax.solve.state import Limits, Solver
from nmjax.solve.stopping import with_convergence_test

_NEEDS = dict.fromkeys(["grad", "hessian", "residuals", "jacobian"])


class TracedProblem:
    """It lasts for one call, as a user's functions may read globals that change between calls.

    Args:
        problem: what the user gave.
        key: for random starts, from `check_key`.
        space: that of the params. By default it is that of the problem's `init`.
        for_pool: whether to store matrices in the order that the loss prefers in a pool.
    """

    def __init__(
        self, problem: Problem, key: Any, space: Space | None = None, *, for_pool: bool = False
    ) -> None:
        self.problem, self.key = problem, key
        self.args, self.trial_args = trial_args.split(tuple(problem.args))
        self.trial_shapes = trial_args.shapes_of_one(self.trial_args)
        if space is None:
            if self.init is None:
                raise ValueError("The problem has no `init`, so give `starts`.")
            space = space_of(self.init.output)
        by_columns = for_pool and loss_traits(problem.loss).by_columns
        self.space = dataclasses.replace(space, by_columns=by_columns)
        self._measures: dict[tuple[Any, ...], tuple[Model, Program]] = {}

    def solver(self, rule: Rule, record: Any = False) -> Solver:
        """Join a rule to the problem. `record` is the user's `history`. Nothing is compiled."""
        recorded, local = history.read_option(record, self.space), traits_of(rule).without_restarts
        if self.problem.goal is None:
            rule = local
        draw = self.draw_restart if traits_of(rule).draws_starts else None
        if draw is None:
            rule = local
        needs = traits_of(rule).needs
        is_gauss_newton = "jacobian" in needs and not traits_of(local).stops_itself
        model, program = self.measure(needs, is_gauss_newton)
        limits = self._limits(rule, program)
        rule = with_convergence_test(rule, limits, self.coordinates.bounds)
        return Solver(Objective.of(model, program), rule, limits, draw, self.aux, recorded)

    def measure(
        self, needs: tuple[str, ...] = ("grad",), is_gauss_newton: bool = False
    ) -> tuple[Model, Program]:
        """The model that gives a rule what it needs, and `measure` of that model, traced."""
        for need in needs:
            checks.choice("needs", need, _NEEDS)
        key = tuple(sorted({"grad", *needs})), is_gauss_newton
        if key not in self._measures:
            model = self._model._replace(needs=key[0], is_gauss_newton=is_gauss_newton)
            with full_precision():
                quick = self._with_traced_loss(model)
                program = stage(measure, (quick,), self.space.weights, self.trial_shapes)
            if not self._measures:
                check_casts(self.problem, self.trial_args, program)
            self._measures[key] = model, program
        return self._measures[key]

    @functools.cached_property
    def coordinates(self) -> Coordinates:
        """The space of the params, with their bounds."""
        return Coordinates(self.space, read_bounds(self.problem.bounds, self.space))

    @functools.cached_property
    def init(self) -> Program | None:
        """The problem's `init`, traced."""
        return None if self.problem.init is None else trace_init(self.problem.init, self.key)

    @functools.cached_property
    def draw_restart(self) -> Program | None:
        """None if `init` ignores its key, since one start must not be counted as many."""
        if self.init is None:
            return None
        number = jax.ShapeDtypeStruct((), np.uint32)
        draw = stage(draw_start, (self.init, self.key, self.coordinates), number, number)
        return draw if draw.code.reads_last_argument() else None

    @functools.cached_property
    def aux(self) -> Program | None:
        """The loss with its `aux`, traced, if it has one."""
        if not self.problem.has_aux:
            return None
        with full_precision():
            return stage(value_and_aux, (self._model,), self.space.params, self.trial_shapes)

    @functools.cached_property
    def _model(self) -> Model:
        problem = self.problem
        inputs.check_data("args", trial_args.with_rows(problem.args))
        return Model(
            problem.loss,
            self.coordinates,
            args=self.args,
            has_aux=bool(problem.has_aux),
            goal_on=None if problem.goal is None else problem.goal_on,
            validation=problem.validation,
            unit=loss_traits(problem.loss).unit,
        )

    def _with_traced_loss(self, model: Model) -> Model:
        """A model that is quicker to trace, if there is one.

        A user's loss must be traced at every call, but the derivatives of that trace can be cached.
        That is not so if it has custom derivative rules, which may themselves read globals.
        """
        is_loss_alone = model.goal_on is None and model.validation is None
        if not is_loss_alone or {"residuals", "jacobian"} & {*model.needs} or is_sealed(model):
            return model
        loss = stage(scalar_loss, (model,), self.space.params, *self.trial_shapes)
        if loss.code.has_custom_derivatives():
            return model
        slots = (trial_args.Slot(),) * len(self.trial_args)
        return Model(loss, Coordinates(self.space), model.needs, slots, unit=model.unit)

    def _limits(self, rule: Rule, program: Program) -> Limits:
        problem = self.problem
        goal, gtol, max_evals = checks.limits(problem.goal, problem.gtol, problem.max_evals)
        if gtol is None and (goal is None or traits_of(rule).stops_itself):
            gtol = default_gtol(min(self.space.dtypes))
        if isinstance(goal, float):
            value, _, goal_value, _ = program.output
            goal = _rounded_down(goal, (value if goal_value is None else goal_value).dtype)
        patience = None if problem.validation is None else _as_data(problem.patience)
        return Limits(_as_data(max_evals), goal, gtol, patience)


def _as_data(count: Any) -> Any:
    """Staging treats an array as data, so a new count compiles nothing."""
    return np.int32(count) if isinstance(count, int | float | np.number) else count


def _rounded_down(goal: float, dtype: np.dtype) -> Any:
    """The goal in the dtype of the loss. If it were rounded up, a loss above it could pass."""
    nearest = dtype.type(goal)
    return np.nextafter(nearest, dtype.type(-np.inf)) if float(nearest) > goal else nearest
