"""Drives pools from the host: a thread for each core, and a block of trials at a time for each."""

import functools
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax.solve.run import Outcome, Task, advance_run, start_run, supply_start
from nmjax.staging import Code, stage
from nmjax.trials.options import compiler_options
from nmjax.trials.plan import Plan, make_plan, num_pools
from nmjax.trials.pool import Block, Pool, Programs, advance_pool, empty_pool
from nmjax.trials.workload import workload_of

# Compiled code cannot be interrupted, so it comes back to the host about this often.
_SECONDS_PER_CALL = 0.2


class _Engine(NamedTuple):
    advance: jax.stages.Compiled
    empty_pool: Pool
    max_threads: int


def run_pools(task: Task, starts: np.ndarray) -> Outcome:
    """Run a trial from each row of `starts`, and return their outcomes as NumPy arrays."""
    programs = stage_programs(task)
    (device,) = jax.device_put(0).devices()
    load = workload_of(programs.start.code, programs.evaluate.code)
    plan = make_plan(device.platform, len(starts), load)
    # JAX's settings are local to a thread, so compile in this one.
    engine = _compile(plan, tuple(program and program.code for program in programs), device)
    programs = _with_tables_on(device, programs)
    x64, cancelled = jax.config.read("jax_enable_x64"), threading.Event()

    def run_block(rows: np.ndarray, first: np.int32) -> Outcome:
        padded = np.zeros((plan.capacity, rows.shape[1]), rows.dtype)
        padded[: len(rows)] = rows
        with jax.enable_x64(x64):
            block = Block(jax.device_put(padded, device), np.int32(len(rows)), first)
            pool, has_work, ticks = engine.empty_pool, True, plan.ticks
            while has_work and not cancelled.is_set():
                began = time.perf_counter()
                pool, is_busy = engine.advance(programs, block, pool, np.int32(ticks))
                has_work = bool(is_busy)
                ticks = math.ceil(ticks * _SECONDS_PER_CALL / (time.perf_counter() - began))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(rows)], pool.outcomes)

    # Blocks are fixed in advance, so the results do not depend on which thread is quicker.
    threads = min(engine.max_threads, math.ceil(len(starts) / plan.lanes))
    num_blocks = threads * math.ceil(len(starts) / (threads * plan.capacity))
    blocks = np.array_split(starts, num_blocks)
    firsts = np.cumsum([0, *map(len, blocks[:-1])], dtype=np.int32)
    with ThreadPoolExecutor(threads) as executor:
        try:
            outcomes = list((executor.map if threads > 1 else map)(run_block, blocks, firsts))
        finally:
            cancelled.set()
    return jax.tree.map(lambda *rows: np.concatenate(rows), *outcomes)


def stage_programs(task: Task) -> Programs:
    """Trace the parts of a run."""
    weights, evaluate = task.objective.space.weights, task.objective.program
    start = stage(start_run, (task,), weights)
    advance = stage(advance_run, (task,), start.output, evaluate.output)
    supply = task.draw and stage(supply_start, (task,), start.output, weights)
    return Programs(start, evaluate, advance, task.draw, supply)


def _with_tables_on(device: jax.Device, programs: Programs) -> Programs:
    """Copy each large array once, though several programs hold it. Small ones go with the call."""
    leaves = jax.tree.leaves(programs)
    tables: dict[int, Any] = {id(leaf): leaf for leaf in leaves if getattr(leaf, "size", 1) > 2**10}
    tables = jax.device_put(tables, device)
    return jax.tree.map(lambda leaf: tables.get(id(leaf), leaf), programs)


@functools.lru_cache(maxsize=64)
def _compile(plan: Plan, codes: tuple[Code | None, ...], device: jax.Device) -> _Engine:
    programs = Programs(*(code and code.abstract() for code in codes))  # type: ignore[arg-type]
    run = programs.start.output
    pool, zero = empty_pool(plan, run), np.int32(0)
    starts = jax.ShapeDtypeStruct((plan.capacity, *run.request.shape), run.request.dtype)
    jitted = jax.jit(functools.partial(advance_pool, plan), compiler_options=compiler_options(plan))
    lowered = jitted.lower(programs, Block(starts, zero, zero), pool, zero)
    # Batched LAPACK calls wait on XLA's thread pool, and two threads of them can deadlock it.
    may_deadlock = plan.lanes > 1 and "@lapack_" in lowered.as_text()
    return _Engine(lowered.compile(), pool, 1 if may_deadlock else num_pools(plan))
