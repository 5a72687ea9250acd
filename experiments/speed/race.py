"""Networks trained to their goal per second: the default method against the best tuned peer."""

import functools
import statistics
import sys

import numpy as np
import pandas as pd
from scipy.stats import gmean

import nmjax
from experiments.speed import batches, habits, tuning
from experiments.speed.timing import measure, timed
from experiments.speed.verify import count_successes

_SECONDS = 0.4  # for each contender, in each round
_ROUNDS = 5
_log = functools.partial(print, file=sys.stderr, flush=True)


def enough_starts(problem: nmjax.Problem):
    """About as many as `run_trials` takes `_SECONDS` for, in a power of two."""
    trials = 64 if batches.on_cpu() else 2**13
    starts = nmjax.draw_starts(problem, trials)
    most = min(2**20, 2**26 // batches.num_weights(starts))
    while 4 * trials <= most:
        seconds = measure(functools.partial(nmjax.run_trials, problem, starts=starts), 0).warm
        if seconds > _SECONDS / 2:
            break
        trials = min(
            trials * 2 ** int(np.clip(np.log2(_SECONDS / seconds), 1, 5)), 2 ** int(np.log2(most))
        )
        starts = nmjax.draw_starts(problem, trials)
    return starts


def race(name: str, problem: nmjax.Problem, with_habits: bool) -> dict:
    """One row of the table. The two take turns, since a machine's speed drifts."""
    starts = enough_starts(problem)
    _log(f"{name}, {batches.count(starts):,} starts")
    run_peer = tuning.runner(problem, starts)
    setup = tuning.tune(problem, starts, run_peer, _log)
    run_ours = functools.partial(nmjax.run_trials, problem, starts=starts)
    trials = run_ours()
    successes = count_successes(problem, trials.params, trials.success)
    # The peer takes the same starts in order, for as long as it is given.
    params, steps, met, _ = run_peer(setup, 2 * _SECONDS)
    confirmed = count_successes(problem, params, met) / max(met.sum(), 1)

    our_times, peer_rates = [], []
    for _ in range(_ROUNDS):
        our_times.append(timed(run_ours)[0])
        *_, claimed, seconds = run_peer(setup, _SECONDS)
        peer_rates.append(confirmed * claimed.sum() / seconds)
    seconds, peer_rate = statistics.median(our_times), statistics.median(peer_rates)
    rate, evals = successes / seconds, trials.num_evals.sum(dtype=np.int64)
    with np.errstate(divide="ignore", invalid="ignore"):
        peer_steps = steps.sum() / met.sum()
        row = {
            "nmjax /s": rate,
            "Peer /s": peer_rate,
            "Ratio": np.divide(rate, peer_rate),
            "Evaluations": evals / successes,
            "ns each": 1e9 * seconds / evals,
            "Peer's steps": peer_steps,
            "Peer's ns each": 1e9 / (peer_rate * peer_steps),
            "Tuned peer": str(setup),
        }
        if with_habits:
            row["Over `vmap` of L-BFGS"] = np.divide(rate, habits.vmapped_lbfgs(problem, starts))
            row["Over scikit-learn"] = np.divide(rate, habits.scikit_learn(problem))
    _log(f"    {rate:12,.0f}/s  nmjax, {row['Ratio']:.2f} times the peer")
    return row


def table(problems: dict, with_habits: bool) -> pd.DataFrame:
    """A row for each problem, and the geometric mean of each ratio where that is finite."""
    rows = {name: race(name, make(), with_habits) for name, make in problems.items()}
    frame = pd.DataFrame.from_dict(rows, orient="index")
    ratios = frame.filter(regex="^(Ratio|Over)")
    frame.loc["Geometric mean"] = ratios.agg(lambda column: gmean(column[np.isfinite(column)]))
    return frame
