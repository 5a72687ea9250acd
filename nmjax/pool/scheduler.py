"""Drives pools from the host: a thread for each, which takes a block of trials at a time."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from nmjax.core.trial_args import TrialArgs
from nmjax.pool.compiled import Engine
from nmjax.pool.config import PoolConfig
from nmjax.pool.history_buffer import Tape
from nmjax.pool.loop import Block
from nmjax.pool.starts import Starts
from nmjax.solve.history import History
from nmjax.solve.state import Outcome

# Compiled code cannot be interrupted, so it comes back to the host about this often.
_SECONDS_PER_CALL = 0.2


class Finished(NamedTuple):
    """Some trials that have ended, in NumPy arrays with a row for each."""

    numbers: np.ndarray
    outcome: Outcome
    own: TrialArgs
    history: History | None


def run_pools(
    engine: Engine, starts: Starts, numbers: np.ndarray, deliver: Callable[[Finished], None]
) -> None:
    """Run the trials of these numbers. Each thread calls `deliver` as they end, one at a time."""
    threads = len(engine.pools)
    blocks = iter(_blocks(engine.plan, numbers, threads))
    x64, cancelled, lock = jax.config.read("jax_enable_x64"), threading.Event(), threading.Lock()

    def deliver_alone(finished: Finished) -> None:
        with lock:
            deliver(finished)

    def work(pool: int) -> None:
        with jax.enable_x64(x64):  # JAX's settings are local to a thread
            while not cancelled.is_set() and (block := next(blocks, None)) is not None:
                _run_block(engine, pool, starts, block, deliver_alone, cancelled)

    limit = threadpool_limits(1, "blas") if engine.limits_blas else contextlib.nullcontext()
    # Even a lone pool gets a thread, so that Ctrl-C never lands inside a user's callback.
    with limit, ThreadPoolExecutor(threads) as executor:
        try:
            futures = [executor.submit(work, pool) for pool in range(threads)]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            cancelled.set()


def _blocks(plan: PoolConfig, numbers: np.ndarray, threads: int) -> list[np.ndarray]:
    """Of equal size, and as many for each thread. If lanes are pinned, -1 marks an empty row."""
    rounds = numbers[:, None]
    if plan.is_pinned:
        lanes = numbers // jax.process_count() % plan.lanes
        rounds = np.full((np.bincount(lanes).max(), plan.lanes), -1, numbers.dtype)
        for lane in range(plan.lanes):
            rounds[: np.sum(lanes == lane), lane] = numbers[lanes == lane]
    count = threads * math.ceil(rounds.size / (threads * plan.capacity))
    return [block.ravel() for block in np.array_split(rounds, min(count, len(rounds)))]


def _run_block(
    engine: Engine,
    which: int,
    starts: Starts,
    numbers: np.ndarray,
    deliver: Callable[[Finished], None],
    cancelled: threading.Event,
) -> None:
    plan, (device, advance, data, pool) = engine.plan, engine.pools[which]
    size, is_empty = len(numbers), numbers < 0
    end: Any = np.int32(size)
    if plan.is_pinned:
        end = plan.lanes * np.sum(~is_empty.reshape(-1, plan.lanes), axis=0, dtype=np.int32)
        numbers = np.where(is_empty, numbers.max(), numbers)
    own = starts.own_rows(numbers)
    block = Block(starts.weights(numbers), own, numbers, end=None)
    block = jax.device_put(jax.tree.map(functools.partial(padded, plan.capacity), block), device)
    block, tape, is_delivered = block._replace(end=end), Tape(size), is_empty
    has_work, ticks, delivered_at = True, plan.ticks, time.perf_counter()
    while has_work:
        began = time.perf_counter()
        pool, is_busy, log = advance(data, block, pool, np.int32(ticks))
        has_work = bool(is_busy) and not cancelled.is_set()
        now = time.perf_counter()
        ticks = min(math.ceil(ticks * _SECONDS_PER_CALL / (now - began)), 2**30)
        if log is not None:
            tape.write(log)
        if has_work and now - delivered_at < _SECONDS_PER_CALL:
            continue
        (rows,) = np.nonzero(~is_delivered & (np.asarray(pool.outcomes.status)[:size] != 0))
        is_delivered[rows], delivered_at = True, now
        outcome, own_rows = _take((pool.outcomes, own), rows)
        history = tape.read(rows, outcome.num_evals.max(initial=0))
        deliver(Finished(numbers[rows], outcome, own_rows, history))


def _take(tree: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf).take(rows, axis=0), tree)


def padded(length: int, rows: np.ndarray) -> np.ndarray:
    """The rows, and then copies of the first, which a loss can safely be given."""
    table = np.empty((length, *rows.shape[1:]), rows.dtype)
    table[: len(rows)], table[len(rows) :] = rows, rows[0]
    return table
