"""One run through `update` and `minimize`, against `optax.lbfgs`; and the first call of each."""

import functools
import os
import subprocess
import sys
import tempfile

import jax
import optax
import pandas as pd

import nmjax
from experiments.speed.synthetic import random_leaves, valley
from experiments.speed.timing import in_turns, timed

STEPS = 20
_BUDGET = 40
_FIRST_CALL = """
import time, nmjax
began = time.perf_counter()
nmjax.run_trials(nmjax.problems.parity(), trials=1000)
print(time.perf_counter() - began)
"""


def optax_steps(opt, params):
    """A call that takes `STEPS` jitted steps, each with its loss and gradient."""

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(valley)(params)
        updates, state = opt.update(grad, state, params, value=value, grad=grad, value_fn=valley)
        return optax.apply_updates(params, updates), state

    start = params, opt.init(params)
    return lambda: functools.reduce(lambda carry, _: step(*carry), range(STEPS), start)


@jax.jit
def _lbfgs_loop(params):
    """The loop of Optax's docs, until it has spent the budget. It returns the evaluations too."""
    opt = optax.lbfgs()

    def step(carry):
        params, state, evals = carry
        value, grad = optax.value_and_grad_from_state(valley)(params, state=state)
        updates, state = opt.update(grad, state, params, value=value, grad=grad, value_fn=valley)
        evals += optax.tree.get(state, "num_linesearch_steps")
        return optax.apply_updates(params, updates), state, evals

    start = params, opt.init(params), 1
    return jax.lax.while_loop(lambda carry: carry[2] < _BUDGET, step, start)[::2]


def against_lbfgs() -> pd.DataFrame:
    """Microseconds for each step of `update`, and for each evaluation of `minimize`."""
    rows = {}
    for leaves, size in [(2, 5), (60, 2), (2, 500_000), (60, 16_667)]:
        params = random_leaves(leaves, size)
        solve = functools.partial(nmjax.minimize, valley, max_evals=_BUDGET)
        updates = {"`update`": nmjax.default(), "`optax.lbfgs`": optax.lbfgs()}
        timings = in_turns({name: optax_steps(opt, params) for name, opt in updates.items()})
        row = {name: 1e6 * timing.warm / STEPS for name, timing in timings.items()}
        runs = {
            "`minimize`": solve,
            "`jit(minimize)`": jax.jit(solve),
            "with `optax.lbfgs`": jax.jit(functools.partial(solve, method=optax.lbfgs())),
            "Optax's loop": _lbfgs_loop,
        }
        timings = in_turns({name: functools.partial(run, params) for name, run in runs.items()})
        for name, (_, warm, result) in timings.items():
            evals = result[1] if runs[name] is _lbfgs_loop else result.num_evals
            row[name] = 1e6 * warm / int(evals)
        row["Cold `minimize`, s"] = timings["`minimize`"].cold
        row["Cold loop, s"] = timings["Optax's loop"].cold
        rows[f"{leaves * size:,} weights, {leaves} leaves"] = row
    return pd.DataFrame.from_dict(rows, orient="index")


def cold() -> pd.DataFrame:
    """Seconds, each in a new process."""
    with tempfile.TemporaryDirectory() as cache:

        def python(*arguments: str, **settings: str) -> bytes:
            return subprocess.check_output(
                [sys.executable, *arguments], env=os.environ | settings, stderr=subprocess.DEVNULL
            )

        command = functools.partial(
            python, "-m", "nmjax", "compare", "parity", JAX_COMPILATION_CACHE_DIR=cache
        )
        seconds = {
            "`import nmjax`": timed(lambda: python("-c", "import nmjax"))[0],
            "The first `run_trials` on parity, 1,000 trials": float(python("-c", _FIRST_CALL)),
            "`nmjax compare parity`, whole, the first time": timed(command)[0],
            "The same again": timed(command)[0],
        }
    return pd.DataFrame({"Seconds": seconds})
