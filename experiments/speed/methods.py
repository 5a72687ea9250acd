"""What one evaluation costs under each method, through each interface.

Each run is given a goal that it cannot meet, so that it spends its budget of 50 evaluations.
"""

import functools

import jax
import optax
import pandas as pd

import nmjax
from experiments.speed.interfaces import STEPS, optax_steps
from experiments.speed.synthetic import random_leaves, random_network, valley
from experiments.speed.timing import measure

BUDGET = 50

# One of each kind: the rest differ from these in their settings alone.
METHODS = {
    "bp": nmjax.bp(1e-4),
    "stoermer": nmjax.stoermer(0.05),
    "abp": nmjax.abp(1e-4),
    "nmbbp": nmjax.nmbbp(),
    "goldstein": nmjax.goldstein(nmjax.methods.BarzilaiBorwein(0.1)),
    "polak": nmjax.polak(nmjax.methods.BarzilaiBorwein(0.1)),
    "scg": nmjax.scg(),
    "conjugate_gradient": nmjax.conjugate_gradient(),
    "lbfgs": nmjax.lbfgs(),
    "default": nmjax.default(),
    "levenberg_marquardt": nmjax.levenberg_marquardt(),
    "griewank": nmjax.griewank(),
    "snyman_fatti": nmjax.snyman_fatti(),
    "branin": nmjax.branin(),
    "optax.lbfgs": optax.lbfgs(),
}
# The layers, the patterns and the trials.
NETWORKS = {"4-5-1": ((4, 5, 1), 24, 2000), "10-12-12-3": ((10, 12, 12, 3), 200, 100)}


def costs(name: str, method) -> dict[str, float]:
    row, is_dense = {}, name == "branin"
    for label, (sizes, patterns, trials) in list(NETWORKS.items())[: 1 if is_dense else None]:
        problem = random_network(sizes, patterns, BUDGET)
        cold, warm, result = measure(
            functools.partial(nmjax.run_trials, problem, method, trials=trials), 0.3
        )
        row.setdefault("Cold, s", cold)
        row[f"{label}, ns"] = 1e9 * warm / result.num_evals.sum()

    if name == "levenberg_marquardt":  # `valley` has no residuals
        return row
    for size in (10,) if is_dense else (10, 1_000_000):
        params = random_leaves(2, size // 2)
        solve = functools.partial(nmjax.minimize, valley, method=method, goal=-1, max_evals=BUDGET)
        _, warm, result = measure(functools.partial(jax.jit(solve), params), 0.3)
        row[f"`minimize` {size:,}, µs"] = 1e6 * warm / int(result.num_evals)
        if not isinstance(method, nmjax.methods.Method) or hasattr(method.rule, "as_optax"):
            row[f"`update` {size:,}, µs"] = (
                1e6 * measure(optax_steps(method, params), 0.3).warm / STEPS
            )
    return row


def table() -> pd.DataFrame:
    rows = {f"`{name}`": costs(name, method) for name, method in METHODS.items()}
    return pd.DataFrame.from_dict(rows, orient="index")
