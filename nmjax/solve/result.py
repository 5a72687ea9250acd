"""What a run returns."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from nmjax.solve.run import Outcome
from nmjax.space import PyTree, Space
from nmjax.status import Status, StatusArray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The end of one run. It is a pytree, so under `vmap` each field gains a leading axis.

    Attributes:
        params: the iterate that met the goal, else the best one found.
        value: the loss at `params`.
        success: whether the goal was met or, with no goal, whether the run converged.
        status_code: `status`, as a plain array.
        num_evals: every point evaluated, the start and rejected points included.
        num_grads: the points whose gradient the method needed.
        num_steps: the steps accepted.
        info: whatever else the method reports, or None.
        num_jacobians: the points whose Jacobian the method needed; 0 for most methods.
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

    @classmethod
    def of(cls, outcome: Outcome, space: Space, has_goal: bool) -> Self:
        """Present the outcome of one run, or of many along a leading axis."""
        success = outcome.status == int(Status.GOAL_MET if has_goal else Status.CONVERGED)
        counts = outcome.num_evals, outcome.num_grads, outcome.num_steps
        return cls(
            space.unravel(outcome.weights),
            outcome.value,
            success,
            outcome.status,
            *counts,
            outcome.info,
            0 * outcome.num_evals if outcome.num_jacobians is None else outcome.num_jacobians,
        )

    @property
    def status(self) -> Any:
        """Why the run stopped: integer codes of `Status` that print as words."""
        if isinstance(self.status_code, jax.core.Tracer):
            return self.status_code
        return np.asarray(self.status_code).view(StatusArray)

    def __repr__(self) -> str:
        names = [
            "status",
            "success",
            "value",
            "num_evals",
            "num_grads",
            "num_jacobians",
            "num_steps",
        ]
        if not hasattr(
            self.status_code, "__array__"
        ):  # as after `jax.eval_shape` or `jax.tree.map`
            names[0] = "status_code"
        fields = ", ".join(f"{name}={getattr(self, name)!s}" for name in names)
        return f"{type(self).__name__}({fields}, params=...)"
