"""Where trials begin."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nmjax import checks
from nmjax.problem import Problem
from nmjax.space import PyTree, Space, space_of
from nmjax.staging import Program, stage


def draw_starts(problem: Problem, trials: int, seed: int = 0) -> PyTree:
    """The starts that `run_trials` uses: params with a leading trial axis, as NumPy arrays.

    Start number i is `problem.init(jax.random.fold_in(jax.random.key(seed), i))`.

    Example:
        >>> import jax, nmjax
        >>> problem = nmjax.problems.xor()
        >>> solve = lambda params: nmjax.minimize(problem.loss, params, args=problem.args, goal=0.1)
        >>> jax.vmap(solve)(nmjax.draw_starts(problem, 200)).value.shape
        (200,)
    """
    init = stage_init(problem)
    return space_of(init.output).unravel(draw_weights(init, trials, seed))


def stage_init(problem: Problem) -> Program:
    """Trace a function from a seed and a trial's number to its start."""
    if not isinstance(problem, Problem):
        raise TypeError(f"`problem` must be a `nmjax.Problem`, such as `nmjax.problems.parity()`, not {problem!r}.")
    number = jax.ShapeDtypeStruct((), np.uint32)
    return stage(_start, (problem.init,), number, number)


def _start(init: Any, seed: jax.Array, trial: jax.Array) -> PyTree:
    params = init(jax.random.fold_in(jax.random.key(seed), trial))
    space_of(params, "init(key)")
    return params


def draw_weights(init: Program, trials: int, seed: int) -> np.ndarray:
    """One row of flat weights for each trial."""
    trials = checks.whole_number("trials", trials, 1)
    seed = checks.whole_number("seed", seed, 0, 2**32 - 1)
    space = space_of(init.output)
    # XLA may round differently at each width, so the width must not depend on the number of trials.
    width = int(np.clip(2**15 // space.size, 1, 512))
    firsts = range(0, trials, width)
    chunks = [_draw(space, init, np.uint32(seed), np.arange(i, i + width, dtype=np.uint32)) for i in firsts]
    return np.concatenate(chunks)[:trials]


@jax.jit
def _draw(space: Space, init: Program, seed: jax.Array, trials: jax.Array) -> jax.Array:
    return jax.vmap(lambda trial: space.ravel(init(seed, trial)))(trials)


def ravel_starts(starts: PyTree) -> tuple[Space, np.ndarray]:
    """Read a user's starts: the space of one, and a row of flat weights for each."""
    stacked = space_of(starts, "starts")
    counts = {shape[:1] for shape in stacked.shapes}
    if len(counts) != 1 or () in counts:
        raise ValueError(f"Every leaf of `starts` needs the same leading trial axis, but their shapes are {list(stacked.shapes)}.")
    space = Space(stacked.structure, tuple(shape[1:] for shape in stacked.shapes), stacked.dtypes)
    columns = [np.asarray(leaf, space.dtype).reshape(len(leaf), -1) for leaf in jax.tree.leaves(starts)]
    return space, np.concatenate(columns, axis=1)
