"""Drives pools from the host: one thread and one block of trials at a time for each core."""

import functools
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from nmjax.solve.run import Outcome, Task, advance_run, start_run
from nmjax.staging import stage
from nmjax.trials.plan import Plan, compiler_options, cores, make_plan
from nmjax.trials.pool import advance_pool, empty_pool

# Compiled code cannot be interrupted, so it returns to the host about this often.
_SECONDS_PER_CALL = 0.2


def run_pools(task: Task, starts: np.ndarray) -> Outcome:
    """Run a trial from each row of `starts`, and return their outcomes as NumPy arrays."""
    space = task.objective.space
    start = stage(start_run, (task,), space.weights)
    advance = stage(advance_run, (task,), start.output)
    plan = make_plan(task.objective.program, space, len(starts))
    start, advance, pool = jax.device_put((start, advance, empty_pool(plan, start.output)))
    # Compiled here, because JAX's settings are local to the calling thread.
    block_shape = jax.ShapeDtypeStruct((plan.capacity, space.size), space.dtype)
    compiled = _jitted(plan).lower(start, advance, pool, block_shape, np.int32(0), np.int32(0)).compile()
    x64, cancelled = jax.config.jax_enable_x64, threading.Event()

    def run_block(block: np.ndarray) -> Any:
        with jax.enable_x64(x64):
            padded = jax.device_put(np.pad(block, [(0, plan.capacity - len(block)), (0, 0)]))
            state, has_work, rounds = pool, True, 1000
            while has_work and not cancelled.is_set():
                began = time.perf_counter()
                state, busy = compiled(start, advance, state, padded, np.int32(len(block)), np.int32(rounds))
                has_work = bool(busy)
                rounds = math.ceil(rounds * min(_SECONDS_PER_CALL / (time.perf_counter() - began), 100))
            return jax.tree.map(lambda rows: np.asarray(rows)[: len(block)], state.outcomes)

    workers = min(cores(), math.ceil(len(starts) / plan.lanes))
    num_blocks = workers * math.ceil(len(starts) / (workers * plan.capacity))
    with ThreadPoolExecutor(workers) as executor:
        try:
            blocks = list(executor.map(run_block, np.array_split(starts, num_blocks)))
        finally:
            cancelled.set()
    outcome: Outcome = jax.tree.map(lambda *rows: np.concatenate(rows), *blocks)
    return outcome


@functools.cache
def _jitted(plan: Plan) -> Any:
    return jax.jit(functools.partial(advance_pool, plan), compiler_options=compiler_options(plan))
