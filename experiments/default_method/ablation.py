"""The default method with one part taken out or changed at a time."""

from collections.abc import Callable

import jax
import pandas as pd
from scipy.stats import gmean

import nmjax
from experiments.default_method.race import Problems, run
from nmjax.methods import AveragedHorizon, Bfgs, CubicSearch, Lbfgs, LineRule, Method, WolfeSearch

DENSE, LIMITED, SEARCH = Bfgs(phi=0.5), Lbfgs(memory=5), CubicSearch()


def variant(
    dense: Bfgs | Lbfgs = DENSE,
    limited: Lbfgs = LIMITED,
    search: CubicSearch | WolfeSearch = SEARCH,
    cap: bool = True,
    restarts: bool = True,
) -> Callable[[int], Method]:
    """A method for each number of weights. With no arguments, it is the default."""

    def for_size(weights: int) -> Method:
        method = Method.of(LineRule(dense if weights <= 128 else limited, search))
        method = nmjax.with_step_cap(method) if cap else method
        return nmjax.with_restarts(method) if restarts else method

    return for_size


VARIANTS = {
    "`default()`": variant(),
    "no restarts": variant(restarts=False),
    "no cap": variant(cap=False),
    "damping 0.2": variant(DENSE._replace(damping=0.2), LIMITED._replace(damping=0.2)),
    "φ = 1": variant(DENSE._replace(phi=1.0)),
    "φ = 1, and no self-scaling": variant(DENSE._replace(self_scaling=False, phi=1.0)),
    "L-BFGS at every size": variant(LIMITED),
    "10 pairs": variant(limited=LIMITED._replace(memory=10)),
    "no preconditioner": variant(limited=LIMITED._replace(precondition=False)),
    "a monotone test": variant(search=CubicSearch(AveragedHorizon(0.0))),
    "a Wolfe search": variant(search=WolfeSearch()),
}


def ablation(problems: Problems, trials: int) -> pd.DataFrame:
    """Evaluations per success, and geometric means of that and of seconds, over the default's."""
    runs = {}
    for name, make in problems.items():
        problem = make()
        weights = sum(leaf.size for leaf in jax.tree.leaves(nmjax.draw_starts(problem, 1)))
        methods = {label: for_size(weights) for label, for_size in VARIANTS.items()}
        timed = {method: run(problem, method, trials) for method in set(methods.values())}
        runs[name] = {label: timed[method] for label, method in methods.items()}
        print(name, *runs[name].values(), sep="; ", flush=True)

    def each(read: Callable[..., object]) -> pd.DataFrame:
        return pd.DataFrame({n: {k: read(t) for k, t in row.items()} for n, row in runs.items()})

    def relative(figures: pd.DataFrame) -> pd.Series:
        return (figures / figures.iloc[0]).apply(gmean, axis=1).map("{:.2f}".format)

    table = each(lambda timed: f"{timed.cost:,.0f}")
    success = each(lambda timed: timed.trials.success.mean())
    table["Least success"] = success.min(axis=1).map("{:.0%}".format)
    table["Evaluations"] = relative(each(lambda timed: timed.cost))
    table["Seconds"] = relative(1 / each(lambda timed: timed.rate))
    return table
