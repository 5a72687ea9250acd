"""Why a run stopped."""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


class Status(enum.IntEnum):
    """Why a run stopped. It is an integer code that prints as a word, and equals that word.

    Attributes:
        RUNNING: the run has not stopped. This is never in a result.
        GOAL_MET: the loss, or whatever else the goal is on, fell to the goal.
        CONVERGED: the gradient vanished. With no goal this is a success. With a goal, the run is
            at a minimum above it.
        MAX_EVALS: the budget ran out. Raise `max_evals`, or rescale params of very different sizes.
        STALLED: no step lowers the loss, or it has a kink. Try float64, rescale the params, or
            check the gradient. If the params are huge, the loss may have no minimum.
        NON_FINITE: the loss or its gradient is NaN or infinite, at the start or after a step that
            no search checked.
        STOPPED_EARLY: the validation loss stopped falling. With no goal this is a success.
    """

    RUNNING = 0
    GOAL_MET = 1
    CONVERGED = 2
    MAX_EVALS = 3
    STALLED = 4
    NON_FINITE = 5
    STOPPED_EARLY = 6

    def __str__(self) -> str:
        return self.name.lower()

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return int(self) == _code(other)

    def __ne__(self, other: object) -> bool:
        return int(self) != _code(other)

    __hash__ = int.__hash__

    def __format__(self, spec: str) -> str:
        return format(int(self) if spec.endswith("d") else str(self), spec)


def first_that_holds(*reasons: tuple[ArrayLike, ArrayLike]) -> jax.Array:
    """The status of the first (condition, status) pair whose condition holds, else RUNNING."""
    status = jnp.int32(Status.RUNNING)
    for holds, reason in reversed(reasons):
        status = jnp.where(holds, jnp.int32(reason), status)
    return status


def _code(status: Any) -> Any:
    """The integer code of a status, or of its name."""
    if isinstance(status, str):
        status = Status.__members__.get(status.upper(), -1)
    return int(status) if isinstance(status, Status) else status


class StatusArray(np.ndarray):
    """An integer array of `Status` codes that prints them as words."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return item if isinstance(item, np.ndarray) else Status(item)

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == _code(other)

    def __ne__(self, other: object) -> Any:
        return np.asarray(self) != _code(other)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # What is computed from codes, such as a comparison, is no longer a status.
        return np.asarray(array)[()]

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        plain = [np.asarray(arg) if isinstance(arg, StatusArray) else arg for arg in args]
        return super().__array_function__(func, (np.ndarray,), tuple(plain), kwargs)

    def __str__(self) -> str:
        return np.array2string(
            np.asarray(self), formatter={"int": lambda code: str(Status(int(code)))}
        )

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        return format(self[()] if self.ndim == 0 else str(self), spec)
