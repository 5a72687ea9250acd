"""The shape of a pool, chosen from the shape of the problem. It affects speed and rounding alone.

The CPU thresholds were measured on networks and curve fits of 4 to 33,000 weights and 4 to 30,000
patterns, with 1 MB of L2 cache to a core. Those for accelerators are from an NVIDIA H100.
"""

from typing import NamedTuple

import numpy as np

from nmjax.compiler.cost import CostEstimate
from nmjax.compiler.layout import Layout


class PoolConfig(NamedTuple):
    """How one pool works through a block of trials."""

    layout: Layout
    capacity: int
    """The most trials in a block."""
    ticks: int
    """The most evaluations between refills."""
    refill_cost: float | None
    """In ticks. A refill comes early once idle lanes have wasted as much. None leaves that out."""
    platform: str
    hides_long_sum: bool = False
    is_pinned: bool = False
    """Whether each trial has its own lane to wait for, in place of the first that is free."""

    @property
    def lanes(self) -> int:
        return self.layout.lanes

    @property
    def draws(self) -> int:
        """The most restarts in one refill. On a CPU, drawing costs more than a tiny loss does."""
        return max(self.lanes // 4, 1) if self.layout.is_cpu else self.lanes

    def plain(self) -> "PoolConfig":
        """The same pool under plain `jax.vmap`, which keeps the lanes first."""
        return self._replace(layout=self.layout._replace(is_last=False, is_plain=True))


def choose_config(platform: str, trials: int, load: CostEstimate) -> PoolConfig:
    """Choose among few widths, so that few programs are compiled."""
    return (
        _cpu_plan(trials, load) if platform == "cpu" else _accelerator_plan(platform, trials, load)
    )


def _cpu_plan(trials: int, load: CostEstimate) -> PoolConfig:
    # A pool should fit in a core's cache, and yet spread the launch of a kernel over many lanes.
    footprint = load.state + 2 * load.largest
    is_tiny = footprint <= 2**10  # launching the kernels costs as much as running them
    is_last = _suits_lanes_last(load) and trials >= min(24, footprint // 256)
    if is_last and is_tiny and trials >= 2**11:
        lanes = 256 if footprint <= 400 else 128
    elif is_last:
        # Not fewer than 32: LLVM then unrolls the loop over the lanes instead of vectorising it.
        lanes = 64 if footprint <= 3500 else 32
    elif trials >= 32 and footprint <= 20_000:
        lanes = 16
    else:
        lanes = 4 if trials >= 8 and footprint <= 2**16 else 1
    return PoolConfig(
        layout=Layout(lanes, is_last, is_cpu=True),
        capacity=int(np.clip(2**19 // load.weights, 4 * lanes, 64 * lanes)),
        ticks=int(np.clip(2**26 // (lanes * load.work), 1, 32)),
        refill_cost=1.5 if is_tiny else 0.25,
        platform="cpu",
        hides_long_sum=load.hides_long_sum,
    )


def _suits_lanes_last(load: CostEstimate) -> bool:
    """Lanes last always vectorises, but needs many lanes, and so much cache."""
    if 2 * load.narrow_work < load.work:
        return load.weights <= 100 and max(load.state, load.largest) <= 5000
    is_mostly_method = load.state > max(5000, 2 * load.narrow_work)
    return load.largest <= 2**15 and not is_mostly_method


def _accelerator_plan(platform: str, trials: int, load: CostEstimate) -> PoolConfig:
    def power_of_two(at_most: int) -> int:
        return 1 << (max(at_most, 1).bit_length() - 1)

    size = max(load.largest, load.largest_kept)
    is_last = size <= 2**14
    # A block ends by waiting for its slowest trial, so have only one if memory allows. Narrow pools
    # all take the same time, and may as well share a program.
    wanted = max(2 * trials - 1, min(2**18 // size, 1024))
    capacity = power_of_two(min(wanted, 2**25 // load.weights))
    # Once the device is busy, more lanes gain little and make that wait dearer, so they pay only in
    # a long block.
    busy, full = (2**22, 2**24) if is_last else (2**26, 2**27)
    lanes = power_of_two(min(max(busy // size, capacity // 8), full // size, capacity, 2**17))
    # Counting the idle lanes would make the host wait for the device at every tick.
    return PoolConfig(Layout(lanes, is_last, False), capacity, 16 if is_last else 8, None, platform)


def draw_width(platform: str, num_weights: int) -> int:
    """How many starts to draw in one call."""
    numbers, most = (2**15, 512) if platform == "cpu" else (2**20, 2**14)
    return int(np.clip(numbers // num_weights, 1, most))
