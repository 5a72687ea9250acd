"""Why a run stopped."""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


class Status(enum.IntEnum):
    """An integer code that prints as a word."""

    RUNNING = 0
    """Never in a result."""
    GOAL_MET = 1
    """The loss, or what the goal is on, fell to the goal."""
    CONVERGED = 2
    """The gradient vanished. A success if there is no goal; else a minimum above the goal."""
    MAX_EVALS = 3
    """The budget ran out. Raise `max_evals`, or rescale params of very different sizes."""
    STALLED = 4
    """No step lowers the loss, or it has a kink. Try float64, rescale, or check the gradient."""
    NON_FINITE = 5
    """The loss or gradient is NaN or infinite at the start, or after a step with no search."""
    STOPPED_EARLY = 6
    """The validation loss stopped falling. A success if there is no goal."""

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
    """What prints as a word also equals that word."""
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
