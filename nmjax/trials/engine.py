"""Trace a task, choose the shape of its pools, and compile one for each device."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax import memory
from nmjax.arguments import Own
from nmjax.solve.run import advance_run, start_run, supply_start
from nmjax.solve.task import Task
from nmjax.staging import Code, calls_back, stage
from nmjax.trials.devices import local_devices, pool_devices
from nmjax.trials.options import compiler_options
from nmjax.trials.plan import Plan, make_plan
from nmjax.trials.pool import Block, Pool, Programs, advance_pool, empty_pool
from nmjax.trials.workload import workload_of

_COPIES = 3  # of a pool's state: the empty one, and those before and after a call


class Design(NamedTuple):
    """An engine before it is compiled."""

    programs: Programs
    plan: Plan
    devices: list[jax.Device]
    """One for each pool."""


class Ready(NamedTuple):
    """One pool, compiled."""

    device: jax.Device
    advance: jax.stages.Compiled
    programs: Programs
    empty: Pool


class Engine(NamedTuple):
    """Pools that can run side by side."""

    plan: Plan
    pools: list[Ready]


def design_engine(task: Task, own: Own, trials: int) -> Design:
    """Trace the parts of a run, and refuse a pool that cannot fit. `own` holds shapes."""
    weights, evaluate = task.objective.space.weights, task.objective.program
    start = stage(start_run, (task,), weights, own)
    advance = stage(advance_run, (task,), start.output, evaluate.output)
    supply = task.draw and stage(supply_start, (task,), start.output, weights)
    load, devices = workload_of(start.code, evaluate.code), pool_devices()
    is_cpu = devices[0].platform == "cpu"
    each = trials if is_cpu else math.ceil(trials / (len(local_devices()) * jax.process_count()))
    plan = make_plan(devices[0].platform, each, load)
    if calls_back(evaluate.code):  # which may be slow, and Ctrl-C waits for a refill
        plan = plan._replace(ticks=1)
    size, available = 4 * plan.lanes * (_COPIES * load.state + load.largest), memory.device_memory()
    memory.require(
        size,
        available,
        f"The state and the largest array of {plan.lanes:,} trial(s)",
        "Use a method that keeps less, such as `nmjax.lbfgs()`, or a smaller model or data set.",
    )
    if is_cpu:  # where pools share the memory
        devices = devices[: int(min(available / size, len(devices)))]
    return Design(Programs(start, evaluate, advance, task.draw, supply), plan, devices)


def compile_engine(design: Design, trials: int) -> Engine:
    """With no more pools than this many trials can fill."""
    programs, plan, devices = design
    codes = tuple(program and program.code for program in programs)
    ready: dict[jax.Device, Ready] = {}
    devices = devices[: math.ceil(trials / plan.lanes)]
    for device in dict.fromkeys(devices):
        advance, empty, may_deadlock = _compile(plan, codes, device)
        ready[device] = Ready(device, advance, _with_tables_on(device, programs), empty)
        if may_deadlock:
            return Engine(plan, [ready[device]])
    return Engine(plan, [ready[device] for device in devices])


def _with_tables_on(device: jax.Device, programs: Programs) -> Programs:
    """Copy each large array once, though several programs hold it. Small ones go with the call."""
    tables: dict[int, Any] = {
        id(leaf): leaf
        for leaf in jax.tree.leaves(programs)
        if isinstance(leaf, jax.Array) or getattr(leaf, "size", 1) > 2**10
    }
    tables = jax.device_put(tables, device)
    return jax.tree.map(lambda leaf: tables.get(id(leaf), leaf), programs)


@functools.lru_cache(maxsize=64)
def _compile(
    plan: Plan, codes: tuple[Code | None, ...], device: jax.Device
) -> tuple[jax.stages.Compiled, Pool, bool]:
    programs = Programs(*(code and code.abstract() for code in codes))  # type: ignore[arg-type]
    run, zero = programs.start.output, np.int32(0)
    pool = jax.device_put(empty_pool(plan, run), device)
    starts, own, numbers = jax.tree.map(
        lambda row: jax.ShapeDtypeStruct((plan.capacity, *row.shape), row.dtype),
        (run.request, run.own, zero),
    )
    jitted = jax.jit(functools.partial(advance_pool, plan), compiler_options=compiler_options(plan))
    end = np.zeros(plan.lanes, np.int32) if plan.is_pinned else zero
    lowered = jitted.lower(programs, Block(starts, own, numbers, end), pool, zero)
    # Batched LAPACK calls wait on XLA's thread pool, and two threads of them can deadlock it.
    may_deadlock = plan.lanes > 1 and "@lapack_" in lowered.as_text()
    return _interruptibly(lowered), pool, may_deadlock


def _interruptibly(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compile in another thread, so that this one can answer Ctrl-C."""
    executor = ThreadPoolExecutor(1)
    future = executor.submit(jax.enable_x64(jax.config.read("jax_enable_x64"))(lowered.compile))
    executor.shutdown(wait=False)
    return future.result()
