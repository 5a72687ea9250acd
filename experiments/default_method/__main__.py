"""Print the tables of docs/default.md."""

import argparse

from experiments.default_method import held_out
from experiments.default_method.ablation import ablation
from experiments.default_method.local import against_scipy, in_float32
from experiments.default_method.race import PAPERS, against_the_papers, race

# One precise fit too, since the papers' goals are all loose.
_ABLATED = {**PAPERS, "sinc": held_out.sinc}
_PARTS = {
    "race": lambda: race(PAPERS, trials=500),
    "papers": lambda: against_the_papers(trials=1000),
    "held-out": lambda: race(held_out.PROBLEMS, trials=100),
    "ablation": lambda: ablation(_ABLATED, trials=500),
    "scipy": against_scipy,
    "float32": in_float32,
}

parser = argparse.ArgumentParser(prog="python -m experiments.default_method", description=__doc__)
parser.add_argument("--only", nargs="+", choices=_PARTS, default=list(_PARTS))
for part in parser.parse_args().only:
    table = _PARTS[part]()
    columns = ["left", *["right"] * len(table.columns)]
    print(f"\n{table.to_markdown(disable_numparse=True, colalign=columns)}\n", flush=True)
