"""Evaluations per second of the trial engine, against the textbook `vmap` of nested while loops.

    python -m experiments.engine_speed [--trials N] [--problems parity sincos cancer1]

Every contender runs NMBBP from the same starts, warm, in float32. Only evaluations that a trial
asked for are counted, not those that a waiting lane repeats.
"""

import argparse
import functools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd

import nmjax
from experiments.proben1 import cancer1
from experiments.textbook import textbook_nmbbp
from experiments.timing import measure

PROBLEMS = {"parity": nmjax.problems.parity, "sincos": nmjax.problems.sincos, "cancer1": cancer1}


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


def race(problem, trials: int, seconds: float) -> pd.DataFrame:
    starts = nmjax.draw_starts(problem, trials)
    textbook = functools.partial(textbook_nmbbp, problem)
    limits = {"args": problem.args, "goal": problem.goal, "max_evals": problem.max_evals}
    minimize = functools.partial(nmjax.minimize, problem.loss, method=nmjax.nmbbp(), **limits)
    contenders = {
        "textbook": functools.partial(jax.jit(jax.vmap(textbook)), starts),
        "textbook, a thread per core": on_every_core(textbook, starts),
        "vmap(minimize)": functools.partial(jax.jit(jax.vmap(minimize)), starts),
        "run_trials": lambda: nmjax.run_trials(problem, nmjax.nmbbp(), starts=starts),
    }
    rows = {}
    for name, call in contenders.items():
        _, warm, result = measure(call, seconds)
        successes = np.sum(result.value <= problem.goal)
        rows[name] = {
            "success %": 100 * successes / trials,
            "ns/eval": 1e9 * warm / int(np.sum(result.num_evals)),
            "networks/s": successes / warm,
        }
    table = pd.DataFrame.from_dict(rows, orient="index").astype(float)
    table["times the faster textbook"] = table["ns/eval"].iloc[:2].min() / table["ns/eval"]
    return table


def main(argv=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=3.0, help="to spend on each timing")
    options = parser.parse_args(argv)
    for name, problem in {name: PROBLEMS[name]() for name in options.problems}.items():
        table = race(problem, options.trials, options.seconds)
        print(name, table.to_string(float_format="{:,.1f}".format), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
