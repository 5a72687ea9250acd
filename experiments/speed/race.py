"""Networks trained to their goal per second: the default method against the best tuned peer."""

import functools
import sys

import jax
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
        seconds = measure(
            functools.partial(nmjax.run_trials, problem, starts=starts), _SECONDS
        ).warm
        if seconds > _SECONDS / 2:
            break
        trials = min(
            trials * 2 ** int(np.clip(np.log2(_SECONDS / seconds), 1, 5)), 2 ** int(np.log2(most))
        )
        starts = nmjax.draw_starts(problem, trials)
    return starts


def race(name: str, problem: nmjax.Problem, with_habits: bool) -> dict:
    """One row of the table. The contenders take turns, since a machine's speed drifts."""
    starts = enough_starts(problem)
    _log(f"{name}, {batches.count(starts):,} starts")
    run_peer = tuning.runner(problem, starts)
    stock, fastest = tuning.tune(problem, starts, run_peer, _log)
    run_ours = functools.partial(nmjax.run_trials, problem, starts=starts)
    trials = run_ours()

    def peer_timer(setup: tuning.Setup):
        """A peer takes the same starts in order, for as long as it is given."""
        params, _, met, _ = run_peer(setup, 2 * _SECONDS)
        confirmed = count_successes(problem, params, met) / max(met.sum(), 1)

        def rates() -> tuple[float, float]:
            _, steps, claimed, seconds = run_peer(setup, _SECONDS)
            return confirmed * claimed.sum() / seconds, steps.sum() / seconds

        return rates

    timers = {setup: peer_timer(setup) for setup in {stock, fastest}}
    our_times, peer_rates = [], {setup: [] for setup in timers}
    for _ in range(_ROUNDS):
        our_times.append(timed(run_ours)[0])
        for setup, rates in timers.items():
            peer_rates[setup].append(rates())
    seconds, successes = (
        np.median(our_times),
        count_successes(problem, trials.params, trials.success),
    )
    peer_rate, peer_steps = np.median(peer_rates[stock], axis=0)
    best_rate = max(peer_rate, np.median(peer_rates[fastest], axis=0)[0])
    rate, evals = successes / seconds, trials.num_evals.sum(dtype=np.int64)
    with np.errstate(divide="ignore", invalid="ignore"):
        row = {
            "nmjax /s": rate,
            "Peer /s": peer_rate,
            "Ratio": rate / peer_rate,
            "Ratio, Rprop mended": rate / best_rate,
            "Evaluations": evals / successes,
            "ns each": 1e9 * seconds / evals,
            "Peer's steps": peer_steps / peer_rate,
            "Peer's ns each": 1e9 / peer_steps,
            "Tuned peer": str(stock),
        }
        if with_habits:
            row["Over `vmap` of L-BFGS"] = np.divide(rate, habits.vmapped_lbfgs(problem, starts))
            row["Over scikit-learn"] = np.divide(rate, habits.scikit_learn(problem))
    _log(f"{rate:16,.0f}/s  nmjax, {row['Ratio']:.2f} times the peer")
    jax.clear_caches()
    return row


def table(problems: dict, with_habits: bool) -> pd.DataFrame:
    """A row for each problem, and the geometric mean of the finite ratios in each column."""
    rows = {name: race(name, make(), with_habits) for name, make in problems.items()}
    frame = pd.DataFrame.from_dict(rows, orient="index")
    ratios = frame.filter(regex="^(Ratio|Over)")
    frame.loc["Geometric mean"] = ratios.agg(lambda column: gmean(column[np.isfinite(column)]))
    return frame
