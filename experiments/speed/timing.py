"""Wall-clock timing, shared by the benchmarks."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    cold: float
    """Seconds for the first call, with tracing and compiling."""
    warm: float
    """The median of the later calls."""
    result: Any


def measure(call: Callable[[], Any], seconds: float = 1.0) -> Timing:
    """Call once, and then again and again for about `seconds`."""

    def once() -> tuple[float, Any]:
        began = time.perf_counter()
        result = jax.block_until_ready(call())
        return time.perf_counter() - began, result

    cold, result = once()
    times = [once()[0]]
    while sum(times) < seconds and len(times) < 1000:
        times.append(once()[0])
    return Timing(cold, statistics.median(times), result)
