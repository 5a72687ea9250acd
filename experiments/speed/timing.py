"""Wall-clock timing."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np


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
