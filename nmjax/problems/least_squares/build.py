"""From a function's name and settings to a problem."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler.staging import parametric
from nmjax.core import checks
from nmjax.core.problem import Problem
from nmjax.problems.least_squares.catalogue import CATALOGUE, Entry
from nmjax.solve.loss import SumOfSquares

MGH_NAMES = tuple(CATALOGUE)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MghProblem(Problem):
    """What `mgh` returns."""

    name: str
    start: np.ndarray
    """The standard start times `factor`, without any `spread`, in float64."""
    minima: tuple[float, ...]
    """The published values at this size: the global one, then any others. It may be empty.

    Some of the others lie at infinity (`bard`, `kowalik_osborne`) or are saddles (`biggs_exp6`,
    `brown_almost_linear`).
    """

    def __repr__(self) -> str:
        limits = f"goal={self.goal}, max_evals={self.max_evals}"
        return f"MghProblem({self.name}, size {len(self.start):,}, {limits})"


def mgh(
    function: str | int,
    *,
    size: int | None = None,
    factor: float = 1.0,
    spread: float = 0.0,
    tolerance: float | None = None,
    max_evals: int = 5000,
) -> MghProblem:
    """One of the 35 sums of squares of Moré, Garbow and Hillstrom (1981).

    Args:
        function: a name from `MGH_NAMES`, or the paper's number, from 1 to 35.
        size: the number of variables. Functions 20 to 35 let you choose it.
        factor: multiplies the standard start; the paper uses 1, 10 and 100. Watson's start is zero,
            so any factor but 1 becomes the value of every variable. The loss at the start can
            overflow with a factor of 100, or in float32 at a large size.
        spread: each variable of a start moves at random, uniformly, by up to this fraction of
            itself, or by up to this much if it is zero.
        tolerance: puts a goal this far above the global minimum. By default there is no goal.
        max_evals: see `Problem`.

    Example:
        >>> import nmjax
        >>> problem = nmjax.problems.mgh("wood")
        >>> print(problem.start, problem.loss(problem.start).round(), problem.minima)
        [-3. -1. -3. -1.] 19192.0 (0.0,)
    """
    name = _name_of(function)
    entry = CATALOGUE[name]
    size = _checked_size(name, entry, size)
    factor = checks.real_number("factor", factor)
    spread = checks.real_number("spread", spread, at_least=0)
    minima, goal = entry.minima(size), None
    if tolerance is not None:
        if not minima:
            raise ValueError(
                f"`tolerance` needs a known minimum, and {name} has none at size {size}."
            )
        goal = minima[0] + checks.real_number("tolerance", tolerance, above=0)
    start = entry.start(size)
    start = factor * start if start.any() or factor == 1 else np.full(size, factor)
    start.flags.writeable = False  # The problem's `init` shares this array.
    loss = SumOfSquares(entry.residuals)
    init = _PerturbedStart(start, spread) if spread else _FixedStart(start)
    return MghProblem(loss, init, (), goal, max_evals, name=name, start=start, minima=minima)


def _name_of(function: Any) -> str:
    if isinstance(function, str):
        checks.choice("function", function, CATALOGUE, " It may also be the paper's number.")
        return function
    return MGH_NAMES[checks.whole_number("function", function, 1, len(MGH_NAMES)) - 1]


def _checked_size(name: str, entry: Entry, size: Any) -> int:
    if size is None:
        return entry.default_size
    size, sizes = checks.whole_number("size", size, 1), entry.sizes
    if size in sizes:
        return size
    if len(sizes) == 1:
        wanted = str(sizes.start)
    elif sizes.step > 1:
        wanted = f"a multiple of {sizes.step}"
    elif sizes.stop > checks.MAX_COUNT:
        wanted = f"at least {sizes.start}"
    else:
        wanted = f"from {sizes.start} to {sizes[-1]:,}"
    raise ValueError(f"`size` must be {wanted} for {name}, not {size}.")


@parametric
class _FixedStart:
    start: np.ndarray

    def __call__(self, key: jax.Array) -> jax.Array:
        return jnp.asarray(self.start, float)


@parametric
class _PerturbedStart:
    start: np.ndarray
    spread: float

    def __call__(self, key: jax.Array) -> jax.Array:
        start = jnp.asarray(self.start, float)
        # The spread is relative, since a start's variables may differ by five orders of magnitude.
        reach = self.spread * jnp.where(start == 0, 1, start)
        return start + reach * jax.random.uniform(key, start.shape, minval=-1, maxval=1)
