"""Evaluations per second of the trial engine, against the textbook `vmap` of nested while loops.

    python -m experiments.engine_speed [--trials N] [--vmap-trials N] [--problems parity ...]

Every contender runs NMBBP from the same starts, warm, in float32. Only evaluations that a trial
asked for are counted, not those that a waiting lane repeats.

On a GPU, ask for 100,000 trials or more. The `vmap` contenders hold all their trials at once, and
can be very slow over so many, so `--vmap-trials` gives them only the first few starts. That is fair
as long as those keep the device busy: raise it until their time per evaluation stops falling.
"""

import argparse
import functools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd

import nmjax
from experiments.speed.timing import measure
from experiments.textbook import textbook_nmbbp

PROBLEMS = {
    "parity": nmjax.problems.parity,
    "sincos": nmjax.problems.sincos,
    "cancer1": nmjax.problems.cancer,
}


def on_every_core(solve, starts):
    """`vmap` an equal share of the starts in a thread for each core."""
    cores = os.cpu_count()
    mapped = jax.jit(jax.vmap(solve))
    shares = [jax.tree.map(lambda leaf, i=i: leaf[i::cores], starts) for i in range(cores)]

    def call():
        with ThreadPoolExecutor(cores) as executor:
            parts = executor.map(lambda share: jax.device_get(mapped(share)), shares)
            return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    return call


def race(problem, trials: int, vmap_trials: int, seconds: float) -> pd.DataFrame:
    starts = nmjax.draw_starts(problem, trials)
    first = jax.tree.map(lambda leaf: leaf[:vmap_trials], starts)
    textbook = functools.partial(textbook_nmbbp, problem)
    limits = {"args": problem.args, "goal": problem.goal, "max_evals": problem.max_evals}
    minimize = functools.partial(nmjax.minimize, problem.loss, method=nmjax.nmbbp(), **limits)
    contenders = {"textbook": functools.partial(jax.jit(jax.vmap(textbook)), first)}
    if jax.default_backend() == "cpu":
        contenders["textbook, a thread per core"] = on_every_core(textbook, first)
    contenders["vmap(minimize)"] = functools.partial(jax.jit(jax.vmap(minimize)), first)
    contenders["run_trials"] = lambda: nmjax.run_trials(problem, nmjax.nmbbp(), starts=starts)
    rows = {}
    for name, call in contenders.items():
        _, warm, result = measure(call, seconds)
        succeeded = np.asarray(result.value) <= problem.goal
        rows[name] = {
            "trials": len(succeeded),
            "success %": 100 * succeeded.mean(),
            "ns/eval": 1e9 * warm / np.asarray(result.num_evals, np.int64).sum(),
            "networks/s": succeeded.sum() / warm,
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    costs = table["ns/eval"]
    table["times the faster textbook"] = costs.filter(like="textbook").min() / costs
    return table


def main(argv=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--vmap-trials", type=int, help="fewer trials for the vmap contenders")
    parser.add_argument("--seconds", type=float, default=3.0, help="to spend on each timing")
    options = parser.parse_args(argv)
    vmap_trials = options.vmap_trials or options.trials
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    for name, problem in {name: PROBLEMS[name]() for name in options.problems}.items():
        table = race(problem, options.trials, vmap_trials, options.seconds)
        print(name, table.to_string(float_format="{:,.2f}".format), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
