"""Choose the shape of a pool from the cost of a trial. It affects only speed and rounding.

The CPU thresholds were measured on networks and curve fits of 4 to 33,000 weights and 4 to 30,000
patterns, with 1 MB of L2 cache for each core. Those for accelerators are from an NVIDIA H100.
"""

from typing import NamedTuple

import numpy as np

from nmjax.compiler.backends import Backend, TunedBackend
from nmjax.compiler.cost import CostEstimate
from nmjax.compiler.layout import Layout


class PoolConfig(NamedTuple):
    """How one pool works through a block of trials. In a tick, it evaluates every lane once."""

    backend: Backend
    capacity: int
    """The most trials in a block."""
    ticks: int
    """The most ticks between refills."""
    refill_cost: float | None
    """In ticks. A refill comes early once idle lanes have wasted as much, unless this is None."""
    is_pinned: bool = False
    """Whether row i waits for lane i % lanes, in place of the first that is free.

    A store sets this if rounding depends on the lane, so that resuming changes no result.
    """

    @property
    def layout(self) -> Layout:
        return self.backend.layout

    @property
    def lanes(self) -> int:
        return self.layout.lanes

    @property
    def draws(self) -> int:
        """The most restarts in one refill. On a CPU, drawing costs more than a tiny loss does."""
        return max(self.lanes // 4, 1) if self.layout.is_cpu else self.lanes


def choose_config(platform: str, trials: int, cost: CostEstimate) -> PoolConfig:
    """There are only a few widths to choose from, so that few programs are compiled."""
    if platform == "cpu":
        return _for_cpu(trials, cost)
    return _for_accelerator(platform, trials, cost)


def _for_cpu(trials: int, cost: CostEstimate) -> PoolConfig:
    # A pool should fit in a core's cache, yet share each kernel launch among many lanes.
    footprint = cost.state + 2 * cost.largest
    is_tiny = footprint <= 2**10  # Launching the kernels then costs as much as running them.
    is_last = _suits_lanes_last(cost) and trials >= min(24, footprint // 256)
    if is_last and is_tiny and trials >= 2**11:
        lanes = 256 if footprint <= 400 else 128
    elif is_last:
        # With fewer than 32, the loop over the lanes is unrolled, and not vectorised.
        lanes = 64 if footprint <= 3500 else 32
    elif trials >= 32 and footprint <= 20_000:
        lanes = 16
    else:
        lanes = 4 if trials >= 8 and footprint <= 2**16 else 1
    return PoolConfig(
        TunedBackend(Layout(lanes, is_last, is_cpu=True), "cpu", cost.hides_long_sum),
        capacity=int(np.clip(2**19 // cost.weights, 4 * lanes, 64 * lanes)),
        ticks=int(np.clip(2**26 // (lanes * cost.work), 1, 32)),
        refill_cost=1.5 if is_tiny else 0.25,
    )


def _suits_lanes_last(cost: CostEstimate) -> bool:
    """With the lane axis last, everything vectorises. But that takes many lanes and much cache."""
    if 2 * cost.narrow_work < cost.work:
        return cost.weights <= 100 and max(cost.state, cost.largest) <= 5000
    is_mostly_method = cost.state > max(5000, 2 * cost.narrow_work)
    return cost.largest <= 2**15 and not is_mostly_method


def _for_accelerator(platform: str, trials: int, cost: CostEstimate) -> PoolConfig:
    def power_of_two(at_most: int) -> int:
        return 1 << (max(at_most, 1).bit_length() - 1)

    size = max(cost.largest, cost.largest_kept)
    is_last = size <= 2**14
    # A block ends by waiting for its slowest trial, so there is only one block if memory allows.
    # Narrow pools all take the same time, so they are rounded up to share one program.
    wanted = max(2 * trials - 1, min(2**18 // size, 1024))
    capacity = power_of_two(min(wanted, 2**25 // cost.weights))
    # Once the device is busy, more lanes gain little and make that wait cost more. They are worth
    # having only in a long block.
    busy, full = (2**22, 2**24) if is_last else (2**26, 2**27)
    lanes = power_of_two(min(max(busy // size, capacity // 8), full // size, capacity, 2**17))
    backend = TunedBackend(Layout(lanes, is_last, is_cpu=False), platform)
    # Counting the idle lanes would make the host wait for the device at every tick.
    return PoolConfig(backend, capacity, ticks=16 if is_last else 8, refill_cost=None)
