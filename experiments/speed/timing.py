"""Wall-clock timing, and the made-up problems that the benchmarks share."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import nmjax


class Timing(NamedTuple):
    cold: float
    """Seconds for the first call, with tracing and compiling."""
    warm: float
    """The median of the later calls."""
    result: Any


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - began, result


def measure(call: Callable[[], Any], seconds: float = 1.0) -> Timing:
    """Call once, and then again and again for about `seconds`."""
    cold, _ = timed(call)
    times = []
    while not times or (sum(times) < seconds and len(times) < 1000):
        spent, result = timed(call)
        times.append(spent)
    return Timing(cold, statistics.median(times), result)


def in_turns(calls: dict[str, Callable[[], Any]], seconds: float = 1.0) -> dict[str, Timing]:
    """`measure` each, taking turns, since a machine's speed drifts."""
    firsts = {name: timed(call) for name, call in calls.items()}
    rounds = []
    while len(rounds) < 3 or np.sum(rounds) < seconds * len(calls):
        rounds.append([timed(call)[0] for call in calls.values()])
    medians = np.median(rounds, axis=0)
    return {
        name: Timing(cold, warm, result)
        for (name, (cold, result)), warm in zip(firsts.items(), medians, strict=True)
    }


def valley(params):
    """Rosenbrock's function over each leaf."""
    return sum(jnp.sum(100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2) for w in params)


def random_leaves(leaves: int, size: int) -> list[jax.Array]:
    return [jnp.asarray(row) for row in np.random.default_rng(0).uniform(-1, 1, (leaves, size))]


def random_network(sizes, patterns: int, budget: int):
    """Random data, with a goal that cannot be met."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(patterns, sizes[0])), rng.normal(size=(patterns, sizes[-1]))
    return nmjax.mlp_problem(x, y, sizes[1:-1], goal=0, max_evals=budget)
