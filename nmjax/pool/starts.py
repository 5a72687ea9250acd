"""Where trials begin: at starts drawn by the problem's `init`, or given by the user."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nmjax.compiler.staging import Program, jitted, run_staged, stage
from nmjax.core import checks, inputs, memory
from nmjax.core.problem import Problem
from nmjax.core.space import PyTree, Space, space_of
from nmjax.core.trial_args import TrialArgs
from nmjax.pool.devices import local_devices
from nmjax.solve.bounds import Coordinates
from nmjax.solve.starts import checked_init, draw_start
from nmjax.solve.traced_problem import TracedProblem

DEFAULT_TRIALS = 100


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
    starts = Starts(problem, trials, seed)
    space, bounds = coordinates = starts.problem.coordinates
    size = 3 * starts.count * space.size * space.dtype.itemsize  # It is copied twice on its way.
    memory.require(size, memory.host_memory(), f"{starts.count:,} starts", "Draw fewer.")
    weights = starts.weights(np.arange(starts.count))
    if bounds is None:
        return space.unravel(weights)
    return jax.tree.map(np.array, run_staged(_each, (Coordinates.params, coordinates), weights))


class Starts:
    """A problem, and what sets each of its trials apart. Starts are drawn only when needed.

    It takes and checks the arguments of `run_trials` that have the same names.

    Attributes:
        problem: the problem, read and checked. Every method in a study shares it.
        count: the number of trials.
        given: the leaves of the user's own starts. It is empty if they are drawn.
    """

    def __init__(
        self, problem: Problem, trials: int | None, seed: int, starts: PyTree = None
    ) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(
                f"`problem` must be a `nmjax.Problem`, such as `nmjax.problems.parity()`, "
                f"not {problem!r}."
            )
        counts = {} if trials is None else {"trials": checks.whole_number("trials", trials, 1)}
        self.seed, starts = checks.seed("seed", seed), inputs.read_start("starts", starts)
        stacked = None if starts is None else space_of(starts, "starts")
        space = stacked and Space(stacked.structure, _of_one(stacked), stacked.dtypes)
        self.problem = TracedProblem(problem, np.uint32(self.seed), space, for_pool=True)
        if stacked is not None:
            counts["starts"] = _count(stacked, self.problem.init)
            self.problem.coordinates.check_inside("starts", starts)
        if self.problem.trial_args:
            counts["per_trial"] = len(self.problem.trial_args[0])
        if len(set(counts.values())) > 1:
            told = " and ".join(f"`{name}` gives {count:,}" for name, count in counts.items())
            raise ValueError(f"The numbers of trials differ: {told}.")
        self.count = next(iter(counts.values()), DEFAULT_TRIALS)
        self.given = [np.asarray(leaf) for leaf in jax.tree.leaves(starts)]

    def given_rows(self, numbers: np.ndarray) -> list[np.ndarray]:
        """These trials' rows of `given`."""
        return [leaf[numbers].astype(self.problem.space.dtype, copy=False) for leaf in self.given]

    def trial_args(self, numbers: np.ndarray) -> TrialArgs:
        """These trials' rows of the `per_trial` arguments."""
        pairs = zip(self.problem.trial_args, self.problem.trial_shapes, strict=True)
        return tuple(rows[numbers].astype(one.dtype) for rows, one in pairs)

    @functools.cached_property
    def weights(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function from trials' numbers to their flat weights. It compiles on first use."""
        space, bounds = coordinates = self.problem.coordinates
        if not self.given:
            return _drawer(self.problem)
        if bounds is None:
            return lambda numbers: space.join(self.given_rows(numbers), np)
        starts = space.structure.unflatten(self.given)
        return np.asarray(run_staged(_each, (Coordinates.weights, coordinates), starts)).__getitem__


def _drawer(problem: TracedProblem) -> Callable[[np.ndarray], np.ndarray]:
    """It draws in chunks of one width, since XLA may round differently at each width."""
    numbers, most = (2**15, 512) if local_devices()[0].platform == "cpu" else (2**20, 2**14)
    first = np.arange(np.clip(numbers // problem.space.size, 1, most), dtype=np.uint32)
    program = stage(draw_start, (problem.init, problem.key, problem.coordinates), first[0])
    draw = jitted(program.code, Program.mapped).lower(program.data, first).compile()
    if not program.code.reads_last_argument():
        # One fixed start may be what the user means. NumPy's random numbers, which tracing would
        # freeze, are not. Calling `init` again tells the two apart.
        assert problem.problem.init is not None
        init = functools.partial(checked_init, problem.problem.init)
        again = draw_start(init, problem.key, problem.coordinates, first[0])
        if not np.allclose(again, draw(program.data, first)[0], 1e-3, 0, equal_nan=True):
            raise ValueError("`init` must draw from its key, with `jax.random`, not from NumPy.")

    def weights(numbers: np.ndarray) -> np.ndarray:
        shape = math.ceil(len(numbers) / len(first)), len(first)
        chunks = [draw(program.data, row) for row in np.resize(numbers.astype(np.uint32), shape)]
        return np.concatenate(chunks)[: len(numbers)]

    return weights


def _of_one(stacked: Space) -> tuple[tuple[int, ...], ...]:
    return tuple(shape[1:] for shape in stacked.shapes)


def _count(stacked: Space, init: Program | None) -> int:
    """The length of the trial axis of the user's starts."""
    counts = {shape[:1] for shape in stacked.shapes}
    expected = _of_one(stacked) if init is None else space_of(init.output).shapes
    if len(counts) != 1 or () in counts or _of_one(stacked) != expected:
        like = "" if init is None else f", and then the shape that `init` gives: {list(expected)}"
        raise ValueError(
            f"Every leaf of `starts` needs the same leading trial axis{like}. "
            f"They have shapes {list(stacked.shapes)}. Join a list of starts with `np.stack`."
        )
    ((count,),) = counts
    return count


def _each(function: Any, coordinates: Coordinates, rows: PyTree) -> PyTree:
    return jax.vmap(functools.partial(function, coordinates))(rows)
