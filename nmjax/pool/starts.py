"""Where trials begin: drawn by the problem's `init`, or given by the user."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax.compiler.staging import Program, jitted, run_staged, stage
from nmjax.core import checks, inputs, memory
from nmjax.core import trial_args as arguments
from nmjax.core.problem import Problem
from nmjax.core.space import PyTree, Space, space_of
from nmjax.core.trial_args import TrialArgs
from nmjax.pool.config import draw_width
from nmjax.pool.devices import local_devices
from nmjax.solve.bounds import Bounds, read_bounds
from nmjax.solve.restarts import is_random

DEFAULT_TRIALS = 100


class Starts(NamedTuple):
    """What sets each trial apart. Starts are drawn only as they are needed."""

    space: Space
    count: int  # type: ignore[assignment]
    seed: int
    """Also for any further starts that a method draws."""
    weights: Callable[[np.ndarray], np.ndarray]
    """The flat weights of the trials of these numbers."""
    given: list[np.ndarray]
    """The leaves of the user's starts, if there are any."""
    own: TrialArgs
    init: Program | None

    def compile(self) -> None:
        """Prepare to draw, under this thread's settings of JAX, which then hold for every other."""
        if isinstance(self.weights, _Drawer):
            _ = self.weights.compiled

    def given_rows(self, numbers: np.ndarray) -> list[np.ndarray]:
        """These trials' rows of `given`."""
        return [leaf[numbers].astype(self.space.dtype) for leaf in self.given]

    def own_rows(self, numbers: np.ndarray) -> TrialArgs:
        """These trials' rows of the `per_trial` arguments."""
        return tuple(
            rows[numbers].astype(one.dtype)
            for rows, one in zip(self.own, arguments.shapes_of_one(self.own), strict=True)
        )


def draw_starts(problem: Problem, trials: int | None = None, seed: int = 0) -> PyTree:
    """The starts that `run_trials` uses: params with a leading trial axis, as NumPy arrays.

    Start number i is `problem.init(jax.random.fold_in(jax.random.key(seed), i))`, moved inside any
    bounds. `trials` is as for `run_trials`.

    Example:
        >>> import jax, nmjax
        >>> problem = nmjax.problems.xor()
        >>> solve = lambda params: nmjax.minimize(problem.loss, params, args=problem.args, goal=0.1)
        >>> jax.vmap(solve)(nmjax.draw_starts(problem, 200)).value.shape
        (200,)
    """
    starts = prepare_starts(problem, trials, seed, None)
    space, bounds = starts.space, read_bounds(problem.bounds, starts.space)
    size = 3 * starts.count * space.size * space.dtype.itemsize  # with the copies on their way
    memory.require(size, memory.host_memory(), f"{starts.count:,} starts", "Draw fewer.")
    free = space.unravel(starts.weights(np.arange(starts.count)))
    if bounds is None:
        return free
    return jax.tree.map(np.array, run_staged(_each, (Bounds.params, bounds), free))


def prepare_starts(problem: Problem, trials: int | None, seed: int, starts: PyTree) -> Starts:
    """Check the arguments of `run_trials` that have these names. Nothing is compiled for a draw."""
    if not isinstance(problem, Problem):
        raise TypeError(
            f"`problem` must be a `nmjax.Problem`, such as `nmjax.problems.parity()`, "
            f"not {problem!r}."
        )
    counts = {} if trials is None else {"trials": checks.whole_number("trials", trials, 1)}
    seed, (_, own) = checks.seed("seed", seed), arguments.split(tuple(problem.args))
    number = jax.ShapeDtypeStruct((), np.uint32)
    init = None if problem.init is None else stage(_start, (problem.init,), number, number)
    if starts is not None:
        starts = inputs.read_start("starts", starts)
        space, counts["starts"] = _describe(starts, init)
    elif init is None:
        raise ValueError("The problem has no `init`, so give `starts`.")
    else:
        space = space_of(init.output)
    if own:
        counts["per_trial"] = len(own[0])
    if len(set(counts.values())) > 1:
        told = " and ".join(f"`{name}` gives {count:,}" for name, count in counts.items())
        raise ValueError(f"The numbers of trials differ: {told}.")

    space = dataclasses.replace(space, by_columns=getattr(problem.loss, "nmjax_by_columns", False))
    bounds = read_bounds(problem.bounds, space)
    weights: Callable[[np.ndarray], np.ndarray]
    if starts is None:
        weights = _Drawer(problem.init, init, space, bounds, seed)  # type: ignore[arg-type]
    else:
        weights = _given(starts, space, bounds)
    given = [np.asarray(leaf) for leaf in jax.tree.leaves(starts)]
    count = next(iter(counts.values()), DEFAULT_TRIALS)
    return Starts(space, count, seed, weights, given, own, init)


def _start(init: Any, seed: jax.Array, trial: jax.Array) -> PyTree:
    params = inputs.read_start("init(key)", init(jax.random.fold_in(jax.random.key(seed), trial)))
    space_of(params, "init(key)")
    return params


class _Drawer:
    """Draws in chunks of one width, since XLA may round differently at each."""

    def __init__(
        self, init: Any, program: Program, space: Space, bounds: Bounds | None, seed: int
    ) -> None:
        self._init, self._space, self._bounds, self._seed = init, space, bounds, np.uint32(seed)
        self._draw = stage(_weights_of, (space, program, bounds, self._seed), np.uint32(0))
        self._width = draw_width(local_devices()[0].platform, space.size)

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        width, draw = self._width, self.compiled
        padded = np.resize(numbers.astype(np.uint32), (-(-len(numbers) // width), width))
        chunks = [draw(self._draw.data, chunk) for chunk in padded]
        return np.concatenate(chunks)[: len(numbers)]

    @functools.cached_property
    def compiled(self) -> jax.stages.Compiled:
        data, first = self._draw.data, np.arange(self._width, dtype=np.uint32)
        draw = jitted(self._draw.code, Program.mapped).lower(data, first).compile()
        if not is_random(self._draw):
            # One fixed start may be meant. NumPy's random numbers, frozen by tracing, are not.
            init = functools.partial(_start, self._init)
            again = _weights_of(self._space, init, self._bounds, self._seed, first[0])
            if not np.allclose(again, draw(data, first)[0], 1e-3, 0, equal_nan=True):
                raise ValueError(
                    "`init` must draw from its key, with `jax.random`, not from NumPy."
                )
        return draw


def _weights_of(space: Space, init: Any, bounds: Bounds | None, seed: Any, trial: Any) -> jax.Array:
    params = init(seed, trial)
    return space.ravel(params if bounds is None else bounds.free(params))


def _describe(starts: PyTree, init: Program | None) -> tuple[Space, int]:
    stacked = space_of(starts, "starts")
    space = Space(stacked.structure, tuple(shape[1:] for shape in stacked.shapes), stacked.dtypes)
    counts = {shape[:1] for shape in stacked.shapes}
    expected = space.shapes if init is None else space_of(init.output).shapes
    if len(counts) != 1 or () in counts or space.shapes != expected:
        like = "" if init is None else f", and then the shape that `init` gives: {list(expected)}"
        raise ValueError(
            f"Every leaf of `starts` needs the same leading trial axis{like}. "
            f"They have shapes {list(stacked.shapes)}. Join a list of starts with `np.stack`."
        )
    ((count,),) = counts
    return space, count


def _given(
    starts: PyTree, space: Space, bounds: Bounds | None
) -> Callable[[np.ndarray], np.ndarray]:
    if bounds is not None:
        bounds.check(starts, "starts")
        starts = run_staged(_each, (Bounds.free, bounds), starts)
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(starts)]
    return lambda numbers: space.join(
        [leaf[numbers].astype(space.dtype, copy=False) for leaf in leaves], np
    )


def _each(function: Any, bounds: Bounds, rows: PyTree) -> PyTree:
    return jax.vmap(functools.partial(function, bounds))(rows)
