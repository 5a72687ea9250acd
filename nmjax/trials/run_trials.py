"""Train one problem from many starts."""

import collections
import dataclasses

import jax
import numpy as np
import optax

from nmjax.problem import Problem
from nmjax.solve.result import Result
from nmjax.solve.run import make_task
from nmjax.space import PyTree, space_of
from nmjax.trials.host import run_pools
from nmjax.trials.starts import draw_weights, ravel_starts, stage_init

DEFAULT_TRIALS = 100


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trials(Result):
    """A `Result` whose fields are NumPy arrays with a leading trial axis. `trials[i]` is one trial."""

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: int) -> Result:
        return Result(**jax.tree.map(lambda rows: rows[index], vars(self)))

    @property
    def best(self) -> Result:
        """The trial with the lowest loss."""
        values = np.where(np.isfinite(self.value), self.value, np.inf)
        if np.isinf(values).all():
            raise ValueError("There is no best trial: the loss was NaN or infinite at every start.")
        return self[int(np.argmin(values))]

    def __repr__(self) -> str:
        counts = collections.Counter(self.status).most_common()
        return f"Trials({', '.join(f'{count:,} {status}' for status, count in counts)})"


def run_trials(
    problem: Problem,
    method: optax.GradientTransformation | None = None,
    *,
    trials: int | None = None,
    seed: int = 0,
    starts: PyTree = None,
) -> Trials:
    """Train from many starts at once, on every core. Call it outside `jax.jit`.

    Args:
        problem: from `nmjax.problems`, `nmjax.mlp_problem` or `nmjax.Problem`.
        method: one of ours, or any Optax optimiser. The default is `nmbbp()`.
        trials: how many starts to draw; 100 if not given.
        seed: start number i depends on this and i alone, so every method gets the same starts.
        starts: params with a leading trial axis, to use in place of drawn ones.

    Example:
        >>> import nmjax
        >>> trials = nmjax.run_trials(nmjax.problems.parity(), nmjax.nmbbp(), trials=1000)
        >>> trials.value.shape, trials.best.status
        ((1000,), goal_met)
    """
    init = stage_init(problem)
    space, weights = (space_of(init.output), None) if starts is None else ravel_starts(starts)
    task = make_task(method, problem.loss, problem.args, space, problem.goal, problem.gtol, problem.max_evals)
    if weights is None:
        weights = draw_weights(init, DEFAULT_TRIALS if trials is None else trials, seed)
    elif trials not in (None, len(weights)):
        raise ValueError(f"`trials` is {trials}, but `starts` holds {len(weights)}. Give one or the other.")
    return Trials.of(run_pools(task, weights), space, problem.goal is not None)
