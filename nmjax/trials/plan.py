"""The shape of a pool, chosen from the shape of the problem. It affects speed and rounding alone.

The CPU thresholds were measured on networks of 11 to 10,000 weights and 8 to 20,000 patterns.
"""

import functools
import os
from typing import Any, NamedTuple

import jax
import numpy as np

# Sizes are counts of the numbers that one lane has in a step's largest array.
_TINY = 2**6  # launching the kernels costs more than running them
_SMALL = 2**10
_LARGEST_WITH_LANES_LAST = 2**14  # beyond this, matrix products beat broadcast sums
_HUGE = 2**20  # one trial keeps a core busy


class Plan(NamedTuple):
    """How one pool works through a block of trials."""

    lanes: int
    lanes_last: bool
    """Whether the lane axis is last, for SIMD across trials, or first, for matrix products."""
    ticks: int
    """The evaluations between refills."""
    capacity: int
    """The most trials in a block."""
    platform: str


def make_plan(platform: str, trials: int, num_weights: int, size: int) -> Plan:
    """Choose among a few fixed widths, so that few programs are compiled."""
    lanes_last = size <= _LARGEST_WITH_LANES_LAST
    if platform != "cpu":
        # An accelerator wants every trial at once, as far as its memory allows.
        fitting = [
            lanes for lanes in (1, 8, 64, 512, 4096, 32768) if lanes == 1 or lanes * size <= 2**26
        ]
        lanes = next((lanes for lanes in fitting if lanes >= trials), fitting[-1])
    elif lanes_last and trials >= min(48, size // 64):
        # Not fewer than 64: LLVM then unrolls the loop over the lanes instead of vectorising it.
        lanes = 128 if size <= _TINY and trials >= 512 else 64
    else:
        lanes, lanes_last = (8 if trials >= 16 and size <= _HUGE else 1), False
    capacity = int(np.clip(2**20 // num_weights, 4 * lanes, 64 * lanes))
    return Plan(
        lanes, lanes_last, 8 if size <= _SMALL or platform != "cpu" else 2, capacity, platform
    )


def num_pools(plan: Plan) -> int:
    """How many pools to run side by side: one for each core that this process may use."""
    if plan.platform != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def compiler_options(plan: Plan) -> dict[str, Any]:
    """XLA's settings for the pool. Its defaults suit large arrays."""
    if plan.platform != "cpu":
        return {}
    options = {
        "xla_cpu_prefer_vector_width": 512,
        # YNNPACK's kernels are many times slower than XLA's own on small reductions.
        "xla_cpu_experimental_ynn_fusion_type": ""
        if plan.lanes_last
        else "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        # Spares most copies of the loop's state.
        "xla_cpu_copy_insertion_use_region_analysis": True,
    }
    if plan.lanes > 1:
        options["xla_disable_hlo_passes"] = (
            "cpu-parallel-task-assigner"  # each core has its own pool
        )
    return {name: value for name, value in options.items() if _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """Options come and go between releases of jaxlib, and an unknown one is an error."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
