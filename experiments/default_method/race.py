"""The default method against its rivals, from the same starts, with failures counted."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import optax
import pandas as pd
from scipy.stats import gmean

import nmjax
from experiments.reproduce.published import published

Problems = Mapping[str, Callable[[], nmjax.Problem]]

PAPERS: Problems = {
    "parity": nmjax.problems.parity,
    "XOR": nmjax.problems.xor,
    "sin·cos": nmjax.problems.sincos,
    "alphabet": nmjax.problems.alphabet,
    # The paper's 30,000 would make the rivals' failures needlessly dear.
    "numerals": functools.partial(nmjax.problems.numerals, max_evals=2000),
    "cancer1": nmjax.problems.cancer,
    "heart1": nmjax.problems.heart,
    "diabetes1": nmjax.problems.diabetes,
}
_TABLES = dict(zip(PAPERS, ["I", "VI", "II", "III", "IV", "p2-1", "p2-3", "p2-5"], strict=True))
_TEST_TABLES = {"cancer1": "p2-2", "heart1": "p2-4", "diabetes1": "p2-6"}


class Timed(NamedTuple):
    trials: nmjax.Trials
    seconds: float
    """Warm, with the drawing of the starts."""

    @property
    def cost(self) -> float:
        """Evaluations per success."""
        successes = self.trials.success.sum()
        return self.trials.num_evals.sum() / successes if successes else np.inf

    @property
    def rate(self) -> float:
        """Successes per second."""
        return self.trials.success.sum() / self.seconds

    def __str__(self) -> str:
        success = self.trials.success.mean()
        return f"{self.cost:,.0f}" + ("" if success == 1 else f" ({100 * success:.3g}%)")


def run(problem: nmjax.Problem, method: optax.GradientTransformation, trials: int) -> Timed:
    """Compile with a budget of one evaluation, and then time the real run, again if it is short."""
    nmjax.run_trials(dataclasses.replace(problem, max_evals=1), method, trials=trials)
    times: list[float] = []
    while sum(times) < 0.5:
        began = time.perf_counter()
        result = nmjax.run_trials(problem, method, trials=trials)
        times.append(time.perf_counter() - began)
    return Timed(result, min(times))


def cost_at_best_cut_off(trials: nmjax.Trials) -> float:
    """Evaluations per success, had every trial been abandoned at the best count in hindsight."""
    cut_offs = np.sort(trials.num_evals[trials.success])
    spent = np.minimum(trials.num_evals[None], cut_offs[:, None]).sum(axis=1)
    return np.min(spent / np.searchsorted(cut_offs, cut_offs, "right"), initial=np.inf)


def race(problems: Problems, trials: int) -> pd.DataFrame:
    """Evaluations per success, with the share of successes where it is not 100%."""
    rows, ratios = {}, []
    for name, make in problems.items():
        problem = make()
        on_problem = functools.partial(run, problem, trials=trials)
        ours, peer = on_problem(nmjax.default()), on_problem(optax.lbfgs())
        restarted = on_problem(nmjax.with_restarts(optax.lbfgs()))
        cut = cost_at_best_cut_off(peer.trials)
        gains = {
            "`optax.lbfgs`": (peer, peer.cost / ours.cost),
            "with restarts": (restarted, restarted.cost / ours.cost),
            "best cut-off": (f"{cut:,.0f}", cut / ours.cost),
        }
        rows[name] = {"`default()`": str(ours)} | {k: str(cell) for k, (cell, _) in gains.items()}
        ratios.append({k: gain for k, (_, gain) in gains.items()})
        print(name, rows[name], flush=True)
    means = pd.DataFrame(ratios).agg(gmean)
    rows["**Geometric mean, over the default's**"] = means.map("**{:.2f}**".format).to_dict()
    return pd.DataFrame(rows).T.fillna("")


def against_the_papers(trials: int) -> pd.DataFrame:
    """The default beside each table's best method, whose failures are charged the whole budget."""
    rows = {}
    for name, make in PAPERS.items():
        problem = nmjax.problems.numerals() if name == "numerals" else make()  # its own budget
        ours, table = run(problem, nmjax.default(), trials), published(_TABLES[name])
        costs = {label: _published_cost(name, row, problem) for label, row in table.items()}
        best = min(costs, key=costs.__getitem__)
        # The second paper counts a value and a gradient apart.
        cost = 2 * ours.cost if name in _TEST_TABLES else ours.cost
        rows[name] = {"`default()`": f"{cost:.0f}", "Best published": f"{costs[best]:.0f}, {best}"}
        if problem.test is not None:
            error = problem.score(ours.trials.params).error_rate.mean()
            rows[name]["Test error"] = f"{error:.2%}"
        if name in _TEST_TABLES:
            rows[name]["Published"] = f"{published(_TEST_TABLES[name])[best].ce_mean:.2f}%"
    return pd.DataFrame(rows).T.fillna("")


def _published_cost(name: str, row: pd.Series, problem: nmjax.Problem) -> float:
    success = row.success / 100
    if not success:
        return np.inf
    if name in _TEST_TABLES:  # these means are over all the trials
        return row.fe_mean / success
    return row.fe_mean + (1 - success) / success * problem.max_evals
