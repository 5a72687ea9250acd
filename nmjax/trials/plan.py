"""The shape of a pool, chosen from the shape of the problem. It affects speed and rounding alone.

The CPU thresholds were measured on networks of 11 to 10,000 weights and 8 to 20,000 patterns. Those
for accelerators were measured on an NVIDIA H100, with 11 to 33,000 weights.
"""

import functools
import os
from typing import Any, NamedTuple

import jax
import numpy as np

# Sizes are counts of the numbers that one lane has in a step's largest array.
_TINY = 2**7  # launching the kernels costs more than running them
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
    """Choose among few widths, so that few programs are compiled."""
    lanes_last = size <= _LARGEST_WITH_LANES_LAST
    if platform != "cpu":
        return _accelerator_plan(platform, trials, num_weights, size, lanes_last)
    if lanes_last and trials >= min(48, size // 64):
        # Not fewer than 64: LLVM then unrolls the loop over the lanes instead of vectorising it.
        lanes = 128 if size <= _TINY and trials >= 512 else 64
    else:
        lanes, lanes_last = (8 if trials >= 16 and size <= _HUGE else 1), False
    capacity = int(np.clip(2**20 // num_weights, 4 * lanes, 64 * lanes))
    return Plan(lanes, lanes_last, 8 if size <= _SMALL else 2, capacity, platform)


def _accelerator_plan(
    platform: str, trials: int, num_weights: int, size: int, lanes_last: bool
) -> Plan:
    def power_of_two(at_most: int) -> int:
        return 1 << (max(at_most, 1).bit_length() - 1)

    # A block ends by waiting for its slowest trial, so have only one if memory allows. Narrow pools
    # all take the same time, and may as well share a program.
    wanted = max(2 * trials - 1, min(2**18 // size, 1024))
    capacity = power_of_two(min(wanted, 2**25 // num_weights))
    # Once the device is busy, more lanes gain little and make that wait dearer, so they pay only in
    # a long block. With the lanes first, `size` overstates the cost of matrix products.
    busy, full = (2**22, 2**24) if lanes_last else (2**26, 2**27)
    lanes = power_of_two(min(max(busy // size, capacity // 8), full // size, capacity, 2**17))
    return Plan(lanes, lanes_last, 16 if lanes_last else 8, capacity, platform)


def draw_width(num_weights: int) -> int:
    """How many starts to draw in one call."""
    (device,) = jax.device_put(0).devices()
    numbers, most = (2**15, 512) if device.platform == "cpu" else (2**20, 2**14)
    return int(np.clip(numbers // num_weights, 1, most))


def num_pools(plan: Plan) -> int:
    """How many pools to run side by side: one for each core that this process may use."""
    if plan.platform != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def compiler_options(plan: Plan) -> dict[str, Any]:
    """XLA's settings for the pool. Its defaults suit large arrays."""
    by_platform: dict[str, dict[str, Any]] = {
        "cpu": _cpu_options(plan),
        # Lets a step's many small kernels overlap. Do not also unroll loops into command buffers:
        # that fails, or is many times slower, if the loss or the method has a loop of its own.
        "gpu": {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"},
    }
    options = by_platform.get(plan.platform, {})
    return {name: value for name, value in options.items() if _is_known(name, value)}


def _cpu_options(plan: Plan) -> dict[str, Any]:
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
        # Each core has its own pool. And the barriers of `lanes.py` must last until XLA has fused.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner,cse_barrier_expander"
    return options


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """Options come and go between releases of jaxlib, and an unknown one is an error."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
