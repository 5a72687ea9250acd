"""Find the fastest peer for a problem, with hindsight, on the very starts that it will race on."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import nmjax
from experiments.speed import batches
from experiments.speed.peers import MENDED, PEERS

_SECONDS = 0.15  # for each pilot run and each timing
_FINALISTS = 3
_FAR_BEHIND = 4  # no layout has been seen to gain this much over the pilot's
# A peer that takes this many times the leader's time per success on one start cannot catch up.
_HOPELESS = 12
# A step of these solves or updates a dense matrix. Beyond so many weights, one takes longer than
# Rprop's whole run.
_MOST_WEIGHTS = {"Optimistix LM": 500, "Optimistix BFGS": 2000}


class Setup(NamedTuple):
    """A peer, and how it is run."""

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


def tune(problem: nmjax.Problem, starts, run: Callable, log: Callable) -> tuple[Setup, Setup]:
    """The setup with the most successes per second: of the libraries' own peers, and of all."""
    per_call = batches.trials_per_call(problem, starts)
    pilots: dict[str, dict[float, tuple[np.ndarray, np.ndarray]]] = {}
    speeds: dict[Setup, float] = {}

    def time_it(setup: Setup, seconds: float = _SECONDS) -> None:
        *_, met, spent = run(setup, seconds)
        speeds[setup] = met.sum() / spent

    def best_for(peer: str, block: int) -> Setup:
        choices = {rate: best_cut_off(*pilot, block) for rate, pilot in pilots[peer].items()}
        rate = min(choices, key=choices.get)
        return Setup(peer, rate, choices[rate][1], block, batches.on_cpu())

    def ranked(*peers: str) -> list[Setup]:
        return sorted((s for s in speeds if s.peer in peers), key=speeds.get, reverse=True)

    def pilot(peer: str) -> None:
        """Learn how many steps each start takes at each rate."""
        block = _blocks(peer, per_call, starts)[0]
        brief = Setup(peer, PEERS[peer].rates[0], 4, block, batches.on_cpu())
        _, steps, _, seconds = run(brief, 0.02)
        steps_per_second, pilots[peer] = max(steps.sum(), 1) / seconds, {}
        for rate in PEERS[peer].rates:
            worth = _HOPELESS * steps_per_second / (max(speeds.values(), default=0) + 1e-9)
            cut_off = int(np.clip(worth, 1, problem.max_evals))
            pilots[peer][rate] = run(brief._replace(rate=rate, cut_off=cut_off), _SECONDS)[1:3]
            if best_for(peer, block) not in speeds:
                time_it(best_for(peer, block))

    def winner(peers: list[str]) -> Setup:
        for peer in peers:
            pilot(peer)
        for peer in list(dict.fromkeys(setup.peer for setup in ranked(*peers)))[:_FINALISTS]:
            if _FAR_BEHIND * speeds[ranked(peer)[0]] > max(speeds.values()):
                for block in _blocks(peer, per_call, starts)[1:]:
                    time_it(best_for(peer, block))
                time_it(ranked(peer)[0]._replace(tuned_xla=False))
        for field, factors in [("rate", (0.6, 1.7)), ("cut_off", (0.75, 1.4))]:
            best = ranked(*peers)[0]
            for factor in factors if getattr(best, field) else ():
                setting = getattr(best, field)
                time_it(best._replace(**{field: type(setting)(setting * factor)}))
        # The fastest of many noisy timings may only be lucky, so the leaders run again.
        for setup in ranked(*peers)[:3]:
            time_it(setup, 3 * _SECONDS)
        for peer in peers:
            best = ranked(peer)[0]
            log(
                f"{speeds[best]:16,.0f}/s  {best}"
                if speeds[best]
                else f"{'far behind':>18}  {peer}"
            )
        return ranked(*peers)[0]

    stock = winner([peer for peer in _eligible(problem, starts) if peer != MENDED])
    return stock, max(stock, winner([MENDED]), key=speeds.get)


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
