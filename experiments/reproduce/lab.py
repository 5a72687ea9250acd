"""Carries out runs, each at most once however many tables, figures and claims ask for it."""

import dataclasses
import functools
import time
import timeit

import numpy as np
import optax

import nmjax
from experiments.reproduce.runs import Outcome, Run, Setup, Tuned

SEED, PILOT_SEED = 0, 1
QUICK_TRIALS, QUICK_EVALS = 4, 60
_MOST_DOUBLINGS = 8


class Lab:
    """With `is_quick`, everything runs with too few trials and evaluations to mean anything."""

    def __init__(self, is_quick: bool = False) -> None:
        self.is_quick = is_quick
        self.outcome = functools.cache(self._outcome)
        self.seconds_per_evaluation = functools.cache(self._seconds_per_evaluation)
        self._made = functools.cache(lambda make: make())
        self._method = functools.cache(self._settle)

    def trials(self, wanted: int) -> int:
        return min(wanted, QUICK_TRIALS) if self.is_quick else wanted

    def problem(self, setup: Setup, max_evals: int | None = None) -> nmjax.MlpProblem:
        problem = self._made(setup.make)
        budget = max_evals or problem.max_evals
        return dataclasses.replace(
            problem, max_evals=min(budget, QUICK_EVALS) if self.is_quick else budget
        )

    def _outcome(self, run: Run) -> Outcome:
        problem = self.problem(run.setup, run.counting and run.counting.max_evals)
        if callable(run.method):
            return run.method(problem, self.trials(run.trials))
        method, setting = self._method(run)
        trials = nmjax.run_trials(problem, method, trials=self.trials(run.trials), seed=SEED)
        accuracy = np.full(len(trials), np.nan)
        if problem.test is not None:
            accuracy = 100 * (1 - problem.score(trials.params).error_rate)
        evals = run.counting.count(trials) if run.counting else _charged(problem, trials)
        return Outcome(
            trials.success, evals, trials.num_grads, accuracy, setting, bool(run.counting)
        )

    def _settle(self, run: Run) -> tuple[optax.GradientTransformation, str]:
        if not isinstance(run.method, Tuned):
            return run.method, ""
        value = self._tune(run)
        return run.method.make(value), f"{run.method.setting} {value:g}"

    def _tune(self, run: Run) -> float:
        """Try factors of 2 until the best has a worse value on each side, then factors of √2.

        The best has the fewest evaluations per success or, with no success, the lowest mean loss.
        The pilot's starts are not those of the tables.
        """
        budget = run.counting.max_evals if run.counting else run.setup.pilot_evals
        problem = self.problem(run.setup, budget)
        starts = nmjax.draw_starts(problem, self.trials(max(run.trials // 20, 4)), PILOT_SEED)

        def value(doublings: float) -> float:
            return float(f"{run.method.guess * 2**doublings:.2g}")

        @functools.cache
        def cost(doublings: float) -> tuple[float, float]:
            trials = nmjax.run_trials(problem, run.method.make(value(doublings)), starts=starts)
            successes_per_evaluation = trials.success.sum() / _charged(problem, trials).sum()
            return -successes_per_evaluation, trials.value.mean()

        low, high = -3, 3
        best = min(range(low, high + 1), key=cost)
        while best in (low, high) and abs(best) < _MOST_DOUBLINGS:
            low, high = min(low, best - 1), max(high, best + 1)
            best = min(range(low, high + 1), key=cost)
        return value(min(best, best - 0.5, best + 0.5, key=cost))

    def _seconds_per_evaluation(self, run: Run) -> float:
        """The CPU time of all threads, warm, over the first 100 evaluations of many trials."""
        problem, (method, _) = self.problem(run.setup, 100), self._method(run)
        weights = optax.tree.size(nmjax.draw_starts(problem, 1))
        starts = nmjax.draw_starts(problem, self.trials(min(10**6 // weights, 10_000)), SEED)
        train = functools.partial(nmjax.run_trials, problem, method, starts=starts)
        evaluations = train().num_evals.sum()
        return min(timeit.repeat(train, timer=time.process_time, repeat=3, number=1)) / evaluations


def _charged(problem: nmjax.Problem, trials: nmjax.Trials) -> np.ndarray:
    """A failure costs the whole budget, or a rate that stalls at once would look cheap."""
    return np.where(trials.success, trials.num_evals, problem.max_evals)
