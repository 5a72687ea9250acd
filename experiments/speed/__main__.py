"""Print the tables of docs/performance.md and docs/backends.md. Run nothing else meanwhile."""

import argparse
import functools

import jax
import numpy as np

from experiments.speed import ablation, engine, fitting, interfaces, methods, race, scale, sweep
from experiments.speed.problems import SETS


def _race(name: str):
    problems = {k: make for k, make in SETS[name].items() if k in (options.problems or [k])}
    return race.table(problems, with_habits=name == "papers" and not options.no_habits)


def _cell(value) -> str:
    """Three digits, which is more than a timing holds."""
    if isinstance(value, str) or np.isnan(value):
        return value if isinstance(value, str) else ""
    return f"{float(f'{value:.3g}'):,.10g}".replace("inf", "∞")


_PARTS = {name: functools.partial(_race, name) for name in SETS} | {
    "sweep": sweep.table,
    "interfaces": interfaces.against_lbfgs,
    "cold": interfaces.cold,
    "engine": engine.table,
    "ablation": ablation.table,
    "methods": methods.table,
    "fitting": fitting.table,
    "options": scale.options,
    "scale": scale.table,
}

parser = argparse.ArgumentParser(prog="python -m experiments.speed", description=__doc__)
parser.add_argument("--only", nargs="+", choices=_PARTS, default=list(_PARTS))
parser.add_argument("--problems", nargs="+", help="race only these, of the sets in --only")
parser.add_argument("--no-habits", action="store_true", help="leave out the two untuned loops")
options = parser.parse_args()
print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
for part in options.only:
    table = _PARTS[part]().map(_cell)
    columns = ["left", *["right"] * len(table.columns)]
    print(f"\n{table.to_markdown(disable_numparse=True, colalign=columns)}\n", flush=True)
