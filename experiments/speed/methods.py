"""What one evaluation costs under each method, through each interface.

    python -m experiments.method_speed [--trials N] [--methods scg ...]

Each run is given a goal that it cannot meet, so that it spends its budget of 100 evaluations.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import nmjax
from experiments.speed.interfaces import BUDGET, network, optax_update, valley
from experiments.speed.timing import measure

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
NETWORKS = {"4-5-1": ((4, 5, 1), 24, 1), "10-12-12-3": ((10, 12, 12, 3), 200, 20)}


def costs(name: str, method, trials: int) -> dict[str, float]:
    row, is_dense = {}, name == "branin"
    for label, (sizes, patterns, fewer) in list(NETWORKS.items())[: 1 if is_dense else None]:
        problem = network(sizes, patterns)
        run = functools.partial(nmjax.run_trials, problem, method, trials=trials // fewer)
        cold, warm, result = measure(run)
        row.setdefault("run_trials cold s", cold)
        row[f"run_trials {label} ns/eval"] = 1e9 * warm / result.num_evals.sum()

    if name == "levenberg_marquardt":  # `valley` has no residuals
        return row
    for size in (10,) if is_dense else (10, 1_000_000):
        params = list(jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (2, size // 2))))
        solve = functools.partial(nmjax.minimize, valley, method=method, goal=-1, max_evals=BUDGET)
        _, warm, result = measure(functools.partial(jax.jit(solve), params), 0.5)
        row[f"minimize {size:,} us/eval"] = 1e6 * warm / int(result.num_evals)
        if not isinstance(method, nmjax.methods.Method) or hasattr(method.rule, "as_optax"):
            row[f"update {size:,} us"] = 1e6 * measure(optax_update(method, params), 0.5).warm
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=4000, help="on the smaller network")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    rows = {name: costs(name, METHODS[name], options.trials) for name in options.methods}
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.to_string(float_format="{:,.1f}".format, na_rep=""))


if __name__ == "__main__":
    main()
