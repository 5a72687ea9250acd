"""What a run returns."""

import dataclasses
from typing import Any

import jax
import numpy as np

from nmjax.core.space import PyTree
from nmjax.core.status import Status, StatusArray
from nmjax.core.trial_args import TrialArgs
from nmjax.solve.history import History
from nmjax.solve.state import Outcome, Solver


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The end of one run. It is a pytree, so under `vmap` each field gains a leading axis.

    Attributes:
        params: the iterate that met the goal, else the best one found, by `validation` if given.
        value: the loss at `params`. It is never above the loss at the start, unless the run had a
            `goal_on` or its method added a penalty.
        success: whether the goal was met or, with no goal, whether the run converged or stopped
            early.
        status_code: `status`, as a plain array.
        num_evals: every point evaluated, including the start, rejected points, and any that the
            convergence test or an Optax line search asked for.
        num_grads: the points whose gradient the method needed.
        num_steps: the steps accepted.
        info: whatever else the method reports, or None.
        num_jacobians: the points whose Jacobian the method needed; 0 for most methods.
        start_value: the loss at the start, if there is no goal or there is a `validation`.
        sensitivity: with no goal, an estimate of how far the loss would rise if each param changed
            by its own size. It is 0 if the last steps did not show that.
        validation: the validation loss at `params`, or None.
        aux: with `has_aux`, what the loss returns beside its value at `params`.
        history: with `history=True`, a `History` of every evaluation. It has `max_evals` entries
            from `minimize`, and as many as the longest trial needs from `run_trials`.
        num_hessians: the points whose Hessian the method needed; 0 for most methods. None if the
            trials are from a store that does not hold it.
    """

    params: PyTree
    value: Any
    success: Any
    status_code: Any
    num_evals: Any
    num_grads: Any
    num_steps: Any
    info: PyTree
    num_jacobians: Any
    start_value: Any = None
    sensitivity: Any = None
    validation: Any = None
    aux: PyTree = None
    history: History | None = None
    num_hessians: Any = None

    @property
    def status(self) -> Any:
        """Why the run stopped: integer codes of `Status` that print as words."""
        if isinstance(self.status_code, jax.core.Tracer):
            return self.status_code
        return np.asarray(self.status_code).view(StatusArray)

    def __repr__(self) -> str:
        is_array = hasattr(self.status_code, "__array__")  # not so after `jax.eval_shape`
        names = ["status" if is_array else "status_code", "success", "value"]
        names += ["validation"] * (self.validation is not None)
        names += ["num_evals", "num_grads", "num_jacobians", "num_hessians", "num_steps"]
        fields = ", ".join(f"{name}={getattr(self, name)!s}" for name in names)
        return f"{type(self).__name__}({fields}, params=...)"


def result_of(solver: Solver, outcome: Outcome, trial_args: TrialArgs) -> Result:
    """One run's result. With no bounds and no `aux`, it also works on NumPy rows of many runs."""
    coordinates, status = solver.objective.coordinates, outcome.status
    params = coordinates.params(outcome.weights)
    has_finished = (status == int(Status.CONVERGED)) | (status == int(Status.STOPPED_EARLY))
    unused = dict.fromkeys(("num_jacobians", "num_hessians"), 0 * outcome.num_evals)
    return Result(
        params=params,
        value=outcome.value,
        success=has_finished if solver.limits.goal is None else status == int(Status.GOAL_MET),
        status_code=status,
        num_evals=outcome.num_evals,
        num_steps=outcome.num_steps,
        info=coordinates.bounded_info(outcome.info),
        start_value=outcome.start_value,
        sensitivity=outcome.sensitivity,
        validation=outcome.validation,
        aux=None if solver.aux is None else solver.aux(params, trial_args)[1],
        **unused | outcome.num_derivatives,  # type: ignore[arg-type]
    )
