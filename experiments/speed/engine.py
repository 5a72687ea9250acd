"""Nanoseconds per evaluation of NMBBP: the engine against the textbook `vmap` of nested loops.

Only the evaluations that a trial asked for are counted, not those that a waiting lane repeats.
"""

import functools

import jax
import numpy as np
import pandas as pd

import nmjax
from experiments.speed import batches
from experiments.speed.textbook import textbook_nmbbp
from experiments.speed.timing import measure

_TRIALS = 1000
_PROBLEMS = {
    "parity": nmjax.problems.parity,
    "sin·cos": nmjax.problems.sincos,
    "cancer1": nmjax.problems.cancer,
}


def costs(problem: nmjax.Problem) -> dict[str, float]:
    starts, textbook = (
        nmjax.draw_starts(problem, _TRIALS),
        functools.partial(textbook_nmbbp, problem),
    )
    limits = {"args": problem.args, "goal": problem.goal, "max_evals": problem.max_evals}
    minimize = functools.partial(nmjax.minimize, problem.loss, method=nmjax.nmbbp(), **limits)
    run_trials = functools.partial(nmjax.run_trials, problem, nmjax.nmbbp())
    contenders = {
        "Textbook": jax.jit(jax.vmap(textbook)),
        "Textbook in two threads": batches.in_blocks(textbook, _TRIALS // 2, 1),
        "`vmap(minimize)`": jax.jit(jax.vmap(minimize)),
        '`run_trials(backend="vmap")`': lambda starts: run_trials(starts=starts, backend="vmap"),
        "`run_trials`": lambda starts: run_trials(starts=starts),
    }
    row = {}
    for name, call in contenders.items():
        _, warm, result = measure(functools.partial(call, starts))
        row[name] = 1e9 * warm / np.asarray(result.num_evals, np.int64).sum()
    return row


def table() -> pd.DataFrame:
    return pd.DataFrame({name: costs(make()) for name, make in _PROBLEMS.items()})
