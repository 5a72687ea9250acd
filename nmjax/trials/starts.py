"""Where trials begin: drawn by the problem's `init`, or given by the user."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax import checks
from nmjax.problem import Problem
from nmjax.space import PyTree, Space, space_of
from nmjax.staging import Program, stage_model
from nmjax.trials.plan import draw_width

DEFAULT_TRIALS = 100


class Starts(NamedTuple):
    """Starts that have been checked but not yet drawn, so that errors come before any compiling."""

    space: Space
    weights: Callable[[], np.ndarray]
    """Returns one row of flat weights for each trial."""
    seed: int
    """For any further starts that a method draws."""


def draw_starts(problem: Problem, trials: int = DEFAULT_TRIALS, seed: int = 0) -> PyTree:
    """The starts that `run_trials` uses: params with a leading trial axis, as NumPy arrays.

    Start number i is `problem.init(jax.random.fold_in(jax.random.key(seed), i))`.

    Example:
        >>> import jax, nmjax
        >>> problem = nmjax.problems.xor()
        >>> solve = lambda params: nmjax.minimize(problem.loss, params, args=problem.args, goal=0.1)
        >>> jax.vmap(solve)(nmjax.draw_starts(problem, 200)).value.shape
        (200,)
    """
    space, weights, _ = prepare_starts(problem, trials, seed, None)
    return space.unravel(weights())


def prepare_starts(problem: Problem, trials: int | None, seed: int, starts: PyTree) -> Starts:
    """Check the arguments of `run_trials` that have these names."""
    if not isinstance(problem, Problem):
        raise TypeError(
            f"`problem` must be a `nmjax.Problem`, such as `nmjax.problems.parity()`, "
            f"not {problem!r}."
        )
    count = checks.whole_number("trials", DEFAULT_TRIALS if trials is None else trials, 1)
    seed = checks.seed("seed", seed)
    number = jax.ShapeDtypeStruct((), np.uint32)
    init = None if problem.init is None else stage_model(_start, (problem.init,), number, number)
    by_columns = getattr(problem.loss, "nmjax_by_columns", False)
    if starts is not None:
        return _given(starts, trials, init, seed, by_columns)
    if init is None:
        raise ValueError("The problem has no `init`, so give `starts`.")
    space = dataclasses.replace(space_of(init.output), by_columns=by_columns)
    weights = functools.cache(lambda: _draw(problem, space, init, count, seed))
    return Starts(space, weights, seed)


def _start(init: Any, seed: jax.Array, trial: jax.Array) -> PyTree:
    params = init(jax.random.fold_in(jax.random.key(seed), trial))
    space_of(params, "init(key)")
    return params


def _draw(problem: Problem, space: Space, init: Program, trials: int, seed: int) -> np.ndarray:
    # XLA may round differently at each width, so the width must not depend on the number of trials.
    width = draw_width(space.size)
    numbers = (
        np.arange(first, first + width, dtype=np.uint32) for first in range(0, trials, width)
    )
    chunks = [_draw_chunk(space, init, np.uint32(seed), chunk) for chunk in numbers]
    weights = np.concatenate(chunks)[:trials]
    if trials > 1 and np.array_equal(weights[0], weights[1]):
        # One fixed start may be meant. NumPy's random numbers, frozen by tracing, are not.
        again = space.ravel(_start(problem.init, jnp.uint32(seed), jnp.uint32(0)))
        if not np.allclose(again, weights[0], rtol=1e-3, atol=0):
            raise ValueError("`init` must draw from its key, with `jax.random`, not from NumPy.")
    return weights


@jax.jit
def _draw_chunk(space: Space, init: Program, seed: jax.Array, trials: jax.Array) -> jax.Array:
    return jax.vmap(lambda trial: space.ravel(init(seed, trial)))(trials)


def _given(
    starts: PyTree, trials: int | None, init: Program | None, seed: int, by_columns: bool
) -> Starts:
    stacked = space_of(starts, "starts")
    space = Space(
        stacked.structure,
        tuple(shape[1:] for shape in stacked.shapes),
        stacked.dtypes,
        by_columns=by_columns,
    )
    counts = {shape[:1] for shape in stacked.shapes}
    expected = space.shapes if init is None else space_of(init.output).shapes
    if len(counts) != 1 or () in counts or space.shapes != expected:
        like = "" if init is None else f", and then the shape that `init` gives: {list(expected)}"
        raise ValueError(
            f"Every leaf of `starts` needs the same leading trial axis{like}. "
            f"They have shapes {list(stacked.shapes)}. Join a list of starts with `np.stack`."
        )
    ((count,),) = counts
    if trials not in (None, count):
        raise ValueError(
            f"`trials` is {trials}, but `starts` holds {count}. Give one or the other."
        )
    weights = space.join([np.asarray(leaf, space.dtype) for leaf in jax.tree.leaves(starts)], np)
    return Starts(space, lambda: weights, seed)
