"""Look for cliffs: the engine against plain `vmap` and `lax.map` of the same method.

One thing varies at a time. Each run has a goal that it cannot meet, and so spends its budget.
"""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import nmjax
from experiments.speed import batches
from experiments.speed.synthetic import random_network
from experiments.speed.timing import measure

_BUDGET = 20
_SMALL = (4, 5, 1)

# The layers, the patterns and the trials.
_SHAPES = [
    *[((3, 2, 1), 32, 8192), ((8, 10, 1), 32, 2048), ((20, 40, 4), 32, 256)],
    *[((60, 150, 6), 32, 32), ((300, 300, 32), 32, 4)],
    *[(_SMALL, 4, 8192), (_SMALL, 300, 1024), (_SMALL, 5000, 64), (_SMALL, 100_000, 4)],
    *[((4, *[6] * depth, 1), 32, 512) for depth in (3, 8)],
    *[(_SMALL, 32, trials) for trials in (1, 10, 100, 10_000, 1_000_000)],
]
_IN_FLOAT64 = [((3, 2, 1), 32, 8192), ((20, 40, 4), 32, 256), (_SMALL, 5000, 64)]
_BY_HAND = [((4, 8, 8, 1), 64, 512), ((10, 48, 48, 4), 256, 32), (_SMALL, 20_000, 16)]


def _loss_by_hand(params, x, y):
    for weights, bias in params[:-1]:
        x = jnp.tanh(x @ weights + bias)
    return jnp.mean((x @ params[-1][0] + params[-1][1] - y) ** 2)


def costs(problem: nmjax.Problem, trials: int) -> dict[str, float]:
    """Nanoseconds per evaluation. On a CPU, the plain ways get a thread for each core."""
    starts = nmjax.draw_starts(problem, trials)
    timing = measure(functools.partial(nmjax.run_trials, problem, starts=starts), 0.3)
    row = {"`run_trials`": 1e9 * timing.warm / timing.result.num_evals.sum(dtype=np.int64)}
    solve = functools.partial(
        nmjax.minimize, problem.loss, args=problem.args, goal=problem.goal, max_evals=_BUDGET
    )
    per_call = min(max(trials // 2, 1), 256) if batches.on_cpu() else min(trials, 2**16)
    blocks = {"`vmap`": per_call} | ({"`lax.map`": 1} if batches.on_cpu() else {})
    for name, block in blocks.items():
        run = batches.in_blocks(solve, block, per_call)
        run(starts, seconds=0)
        timing = measure(functools.partial(run, starts, seconds=0.2), 0.3)
        row[name] = 1e9 * timing.warm / timing.result.num_evals.sum(dtype=np.int64)
    return row | {"Ratio": min(map(row.get, blocks)) / row["`run_trials`"]}


def table() -> pd.DataFrame:
    """A row for each shape. An accelerator gets 64 times the trials, unless those vary."""
    rows = {}
    for shapes, note in [(_SHAPES, ""), (_IN_FLOAT64, ", float64"), (_BY_HAND, ", own loss")]:
        for sizes, patterns, trials in shapes:
            if not batches.on_cpu() and (sizes, patterns) != (_SMALL, 32):
                trials *= 64
            with jax.enable_x64(shapes is _IN_FLOAT64):
                problem = random_network(sizes, patterns, _BUDGET)
                if shapes is _BY_HAND:
                    problem = nmjax.Problem(_loss_by_hand, problem.init, problem.args, 0, _BUDGET)
                name = (
                    f"{'-'.join(map(str, sizes))}{note}, {patterns:,} patterns, {trials:,} trials"
                )
                weights = batches.num_weights(nmjax.draw_starts(problem, 1))
                rows[name] = {"Weights": weights} | costs(problem, trials)
            print(name, rows[name], file=sys.stderr, flush=True)
    return pd.DataFrame.from_dict(rows, orient="index")
