"""Cold and warm times through each interface, on small and large problems.

    python -m experiments.interface_speed

Cold is the first call, with tracing and compiling. Each run is given a goal that it cannot meet, so
that it spends its whole budget.
"""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import nmjax
from experiments.speed.timing import measure

BUDGET = 100


def valley(params):
    """Rosenbrock's function over each leaf."""
    return sum(jnp.sum(100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2) for w in params)


def optax_update(opt, params):
    """One jitted step, loss and gradient included, from where ten steps have led."""

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(valley)(params)
        updates, state = opt.update(grad, state, params, value=value, grad=grad, value_fn=valley)
        return optax.apply_updates(params, updates), state

    @functools.cache
    def under_way():
        return functools.reduce(
            lambda carry, _: step(*carry), range(10), (params, opt.init(params))
        )

    return lambda: step(*under_way())


def network(sizes, patterns):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(patterns, sizes[0])), rng.normal(size=(patterns, sizes[-1]))
    return nmjax.mlp_problem(x, y, sizes[1:-1], goal=0, max_evals=BUDGET)


def cases():
    for leaves, size in [(2, 5), (60, 100), (2, 500_000)]:
        rng = np.random.default_rng(0)
        params = [jnp.asarray(rng.uniform(-1, 1, size)) for _ in range(leaves)]
        shape = f"{leaves * size:,} weights in {leaves} leaves"
        for name, opt in {"default": nmjax.default(), "optax.lbfgs": optax.lbfgs()}.items():
            yield f"update, {name}", shape, optax_update(opt, params)
        solve = functools.partial(nmjax.minimize, valley, goal=-1, max_evals=BUDGET)
        yield "minimize", shape, functools.partial(solve, params)
        yield "jit(minimize)", shape, functools.partial(jax.jit(solve), params)

    for sizes, patterns, counts in [
        ((4, 5, 1), 24, (1, 1000, 100_000)),
        ((10, 12, 12, 3), 200, (1, 100)),
        ((100, 300, 10), 2000, (4,)),
    ]:
        for trials in counts:
            shape = f"{'-'.join(map(str, sizes))}, {patterns:,} patterns, {trials:,} trials"
            call = functools.partial(nmjax.run_trials, network(sizes, patterns), trials=trials)
            yield "run_trials", shape, call

    command = [sys.executable, "-m", "nmjax", "compare", "parity"]
    yield (
        "nmjax compare",
        "parity, 4,000 trials",
        lambda: subprocess.run(command, check=True, capture_output=True).stdout,
    )


def main() -> None:
    rows = []
    for interface, shape, call in cases():
        jax.clear_caches()
        cold, warm, _ = measure(call)
        rows.append((interface, shape, cold, 1e3 * warm))
    table = pd.DataFrame(rows, columns=["interface", "problem", "cold s", "warm ms"])
    print(table.to_string(index=False, float_format="{:,.3f}".format))


if __name__ == "__main__":
    main()
