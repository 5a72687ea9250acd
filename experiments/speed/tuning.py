"""Find the fastest peer for a problem, with hindsight, on the very starts that it will race on."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import nmjax
from experiments.speed import batches
from experiments.speed.peers import PEERS

_SECONDS = 0.15  # for each pilot run and each timing
_FINALISTS = 3
_FAR_BEHIND = 4  # no layout has been seen to gain this much over the pilot's
# A peer that takes this many times the leader's time per success on one start cannot catch up.
_HOPELESS = 12
# A step of these solves or updates a dense matrix. Beyond so many weights, one takes longer than
# Rprop's whole run.
_MOST_WEIGHTS = {"Optimistix LM": 500, "Optimistix BFGS": 2000}


class Setup(NamedTuple):
    """A peer, and everything about it that an expert would tune."""

    peer: str
    rate: float
    cut_off: int
    """The steps after which a start is abandoned."""
    block: int
    tuned_xla: bool

    def __str__(self) -> str:
        rate = f" at {self.rate:.2g}" if self.rate else ""
        layout = f"`vmap` of {self.block:,}" if self.block > 1 else "`lax.map`"
        return f"{self.peer}{rate}, {self.cut_off:,} steps, {layout}" + ", XLA" * self.tuned_xla


def runner(problem: nmjax.Problem, starts) -> Callable:
    """`run(setup, seconds=)`, which compiles each peer once for each layout."""

    @functools.cache
    def compiled(peer: str, block: int, tuned_xla: bool):
        train = functools.partial(PEERS[peer].train, problem)
        run = batches.in_blocks(train, block, batches.trials_per_call(problem, starts), tuned_xla)
        run(starts, 0.0, 0, seconds=0)
        return run

    def run(setup: Setup, seconds: float = np.inf):
        """The params, steps and successes, and the seconds that they took."""
        call = compiled(setup.peer, setup.block, setup.tuned_xla)
        began = time.perf_counter()
        outcome = call(starts, setup.rate, setup.cut_off, seconds=seconds)
        return *outcome, time.perf_counter() - began

    return run


def best_cut_off(steps: np.ndarray, met: np.ndarray, block: int) -> tuple[float, int]:
    """The fewest steps per success, and the cut-off that gives it. A block waits for its last."""
    cut_offs = np.unique(steps[met])
    if not len(cut_offs):
        return np.inf, 1
    ordered, share = np.sort(steps), np.arange(len(steps) + 1) / len(steps)
    chance_of_being_last = np.diff(share**block)
    spent = np.minimum(ordered[None], cut_offs[:, None]) @ chance_of_being_last
    successes = np.searchsorted(np.sort(steps[met]), cut_offs, "right")
    # One success less, so that a single lucky start does not set the cut-off.
    costs = np.maximum(spent, 1) * len(steps) / np.maximum(successes - 1, 0.5)
    return costs.min(), int(cut_offs[costs.argmin()])


def tune(problem: nmjax.Problem, starts, run: Callable, log: Callable) -> Setup:
    """The setup with the most successes per second."""
    per_call = batches.trials_per_call(problem, starts)
    pilots: dict[str, dict[float, tuple[np.ndarray, np.ndarray]]] = {}
    speeds: dict[Setup, float] = {}

    def try_out(setup: Setup) -> None:
        if setup not in speeds:
            *_, met, seconds = run(setup, _SECONDS)
            speeds[setup] = met.sum() / seconds

    def best_for(peer: str, block: int, tuned_xla: bool) -> Setup:
        choices = {rate: best_cut_off(*pilot, block) for rate, pilot in pilots[peer].items()}
        rate = min(choices, key=choices.get)
        return Setup(peer, rate, choices[rate][1], block, tuned_xla)

    def leader(peer: str | None = None) -> Setup:
        return max((setup for setup in speeds if peer in (None, setup.peer)), key=speeds.get)

    for peer in _eligible(problem, starts):
        first_block = _blocks(peer, per_call, starts)[0]
        pilot = Setup(peer, PEERS[peer].rates[0], 4, first_block, batches.on_cpu())
        _, steps, _, seconds = run(pilot, 0.02)
        seconds_per_step, pilots[peer] = seconds / max(steps.sum(), 1), {}
        for rate in PEERS[peer].rates:
            worth = _HOPELESS / (max(speeds.values(), default=0) + 1e-9) / seconds_per_step
            cut_off = int(np.clip(worth, 1, problem.max_evals))
            pilots[peer][rate] = run(pilot._replace(rate=rate, cut_off=cut_off), _SECONDS)[1:3]
            try_out(best_for(peer, first_block, pilot.tuned_xla))

    for peer in sorted(pilots, key=lambda peer: -speeds[leader(peer)])[:_FINALISTS]:
        if _FAR_BEHIND * speeds[leader(peer)] > speeds[leader()]:
            for block in _blocks(peer, per_call, starts):
                try_out(best_for(peer, block, batches.on_cpu()))
            try_out(leader(peer)._replace(tuned_xla=False))
    for field, factors in [("rate", (0.6, 1.7)), ("cut_off", (0.75, 1.4))]:
        best = leader()
        for factor in factors:
            setting = getattr(best, field)
            try_out(best._replace(**{field: type(setting)(setting * factor)}))
    # The fastest of many noisy timings may only be lucky, so the leaders run again.
    for setup in sorted(speeds, key=speeds.get)[-4:]:
        *_, met, seconds = run(setup, 3 * _SECONDS)
        speeds[setup] = met.sum() / seconds
    for peer in pilots:
        speed = speeds[leader(peer)]
        log(f"    {speed:12,.0f}/s  {leader(peer)}" if speed else f"      far behind    {peer}")
    return leader()


def _eligible(problem: nmjax.Problem, starts) -> list[str]:
    return [
        peer
        for peer in PEERS
        if batches.num_weights(starts) <= _MOST_WEIGHTS.get(peer, np.inf)
        and (peer != "Optimistix LM" or hasattr(problem.loss, "residuals"))
    ]


def _blocks(peer: str, per_call: int, starts) -> list[int]:
    """The pilot's block, and then the others."""
    if not batches.on_cpu():
        blocks = [per_call, 8 * per_call]
    elif peer == "Optimistix LM":
        blocks = [1]  # batched LAPACK calls from two threads hang jaxlib
    else:
        blocks = [64, 1, 16, 512] if per_call >= 64 else [1, 8, 64]
    return [block for block in blocks if block <= max(batches.count(starts) // 2, per_call)]
