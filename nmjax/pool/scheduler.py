"""Share the trials among pools. Each pool has a thread, and takes a block of trials at a time."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from nmjax.pool.compiled import CompiledPool
from nmjax.pool.config import PoolConfig
from nmjax.pool.history_buffer import HistoryBuffer
from nmjax.pool.loop import Block
from nmjax.pool.results import Finished, padded
from nmjax.pool.starts import Starts

# Compiled code cannot be interrupted, so it returns to Python about this often.
_SECONDS_PER_CALL = 0.2


def run_pools(
    pools: list[CompiledPool],
    starts: Starts,
    numbers: np.ndarray,
    collect: Callable[[Finished], None],
) -> None:
    """Run the trials of these numbers, and `collect` them as they end, in one thread at a time."""
    blocks = iter(_blocks(pools[0].config, numbers, len(pools)))
    x64, cancelled, lock = jax.config.read("jax_enable_x64"), threading.Event(), threading.Lock()

    def work(pool: CompiledPool) -> None:
        with jax.enable_x64(x64):  # JAX's settings are local to a thread.
            while not cancelled.is_set() and (block := next(blocks, None)) is not None:
                for finished in _run_block(pool, starts, block, cancelled):
                    with lock:
                        collect(finished)

    limit = threadpool_limits(1, "blas") if pools[0].limits_blas else contextlib.nullcontext()
    # Even a lone pool gets a thread, so that Ctrl-C never lands inside a user's callback.
    with limit, ThreadPoolExecutor(len(pools)) as executor:
        try:
            futures = [executor.submit(work, pool) for pool in pools]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            cancelled.set()


def _blocks(config: PoolConfig, numbers: np.ndarray, threads: int) -> list[np.ndarray]:
    """Blocks of equal size, as many for each thread. If lanes are pinned, -1 marks an empty row."""
    rounds = numbers[:, None]
    if config.is_pinned:
        lanes = numbers // jax.process_count() % config.lanes
        rounds = np.full((np.bincount(lanes).max(), config.lanes), -1, numbers.dtype)
        for lane in range(config.lanes):
            rounds[: np.sum(lanes == lane), lane] = numbers[lanes == lane]
    count = threads * math.ceil(rounds.size / (threads * config.capacity))
    return [block.ravel() for block in np.array_split(rounds, min(count, len(rounds)))]


def _run_block(
    compiled: CompiledPool, starts: Starts, numbers: np.ndarray, cancelled: threading.Event
) -> Iterator[Finished]:
    """Run one block. Now and then, and at the end, yield the trials that have ended meanwhile."""
    config, size, is_empty = compiled.config, len(numbers), numbers < 0
    end: Any = np.int32(size)
    if config.is_pinned:
        end = config.lanes * np.sum(~is_empty.reshape(-1, config.lanes), axis=0, dtype=np.int32)
        numbers = np.where(is_empty, numbers.max(), numbers)
    trial_args = starts.trial_args(numbers)
    block = Block(starts.weights(numbers), trial_args, numbers, end=None)
    block = jax.tree.map(functools.partial(padded, config.capacity), block)
    block = jax.device_put(block, compiled.device)._replace(end=end)

    pool, histories, is_reported = compiled.empty, HistoryBuffer(size), is_empty
    has_work, ticks, reported_at = True, config.ticks, time.perf_counter()
    while has_work:
        began = time.perf_counter()
        pool, is_busy, log = compiled.advance(compiled.data, block, pool, np.int32(ticks))
        has_work = bool(is_busy) and not cancelled.is_set()
        now = time.perf_counter()
        ticks = min(math.ceil(ticks * _SECONDS_PER_CALL / (now - began)), 2**30)
        if log is not None:
            histories.write(log)
        if not has_work or now - reported_at >= _SECONDS_PER_CALL:
            (ended,) = np.nonzero(~is_reported & (np.asarray(pool.outcomes.status)[:size] != 0))
            is_reported[ended], reported_at = True, now
            outcome, ended_args = _take((pool.outcomes, trial_args), ended)
            history = histories.read(ended, outcome.num_evals.max(initial=0))
            yield Finished(numbers[ended], outcome, ended_args, history)


def _take(tree: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf).take(rows, axis=0), tree)
