"""Trace a task, choose the shape of its pools, and compile one for each device."""

import functools
import logging
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax.compiler import cache, guards
from nmjax.compiler.cost import estimate_cost
from nmjax.compiler.staging import Code, Program, calls_back, stage
from nmjax.compiler.tuned.options import compiler_options
from nmjax.core import memory
from nmjax.core.trial_args import TrialArgs
from nmjax.pool.config import PoolConfig, choose_config
from nmjax.pool.devices import local_devices, pool_devices
from nmjax.pool.loop import Block, Pool, Programs, advance_pool, empty_pool
from nmjax.solve.loop import advance_run, start_run, supply_start
from nmjax.solve.task import Task

BACKENDS = "auto", "tuned", "vmap"

_COPIES = 3  # of a pool's state: the empty one, and those before and after a call


class Design(NamedTuple):
    """An engine before it is compiled."""

    programs: Programs
    plan: PoolConfig
    devices: list[jax.Device]
    """One for each pool."""
    may_fall_back: bool
    """Whether plain `vmap` takes over if the tuned back end cannot compile the programs."""


class Compiled(NamedTuple):
    """The code of a pool, for one device."""

    plan: PoolConfig
    advance: jax.stages.Compiled
    empty: Pool
    calls_lapack: bool


class Ready(NamedTuple):
    """One pool, compiled."""

    device: jax.Device
    advance: jax.stages.Compiled
    data: list[Any]
    """Of each of the programs."""
    empty: Pool


class Engine(NamedTuple):
    """Pools that can run side by side."""

    plan: PoolConfig
    pools: list[Ready]
    limits_blas: bool
    """Whether LAPACK must keep to one thread, because the pools take the cores."""


def design_engine(task: Task, own: TrialArgs, trials: int, backend: str = "auto") -> Design:
    """Trace the parts of a run, and refuse a pool that cannot fit. `own` holds shapes."""
    weights, evaluate = task.objective.space.weights, task.objective.program
    start = stage(start_run, (task,), weights, own)
    advance = stage(advance_run, (task,), start.output, evaluate.output)
    supply = task.draw and stage(supply_start, (task,), start.output, weights)
    load, devices = estimate_cost(start.code, evaluate.code), pool_devices()
    is_cpu = devices[0].platform == "cpu"
    each = trials if is_cpu else math.ceil(trials / (len(local_devices()) * jax.process_count()))
    plan = choose_config(devices[0].platform, each, load)
    if backend == "vmap":
        plan = plan.plain()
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
        devices = devices[: int(min(available / size, math.ceil(trials / plan.lanes)))]
    programs = Programs(start, evaluate, advance, task.draw, supply)
    return Design(programs, plan, devices, may_fall_back=backend == "auto")


def compile_engine(design: Design, trials: int) -> Engine:
    """With no more pools than this many trials can fill."""
    programs, plan, devices, may_fall_back = design
    codes = tuple(None if program is None else program.code for program in programs)
    ready: dict[jax.Device, Ready] = {}
    # It goes by all the pools, as LAPACK's rounding must not change when a store is resumed.
    is_crowded, limits_blas = plan.platform == "cpu" and len(devices) > 1, False
    devices = devices[: math.ceil(trials / plan.lanes)]
    for device in dict.fromkeys(devices):
        plan, advance, empty, calls_lapack = cache.remembered(
            (design.plan, codes, device, may_fall_back, cache.jax_settings()),
            functools.partial(_compile_or_fall_back, design.plan, codes, device, may_fall_back),
            lambda: sum(code.count_operations() for code in codes if code),
        )
        ready[device] = Ready(device, advance, _with_tables_on(device, _data_of(programs)), empty)
        limits_blas = calls_lapack and is_crowded
    return Engine(plan, [ready[device] for device in devices], limits_blas)


def _data_of(programs: Programs) -> list[Any]:
    return [program and program.data for program in programs]


def _with_tables_on(device: jax.Device, data: list[Any]) -> list[Any]:
    """Copy each large array once, though several programs hold it. Small ones go with the call."""
    tables: dict[int, Any] = {
        id(leaf): leaf
        for leaf in jax.tree.leaves(data)
        if isinstance(leaf, jax.Array) or getattr(leaf, "size", 1) > 2**10
    }
    tables = jax.device_put(tables, device)
    return jax.tree.map(lambda leaf: tables.get(id(leaf), leaf), data)


def _compile_or_fall_back(
    plan: PoolConfig, codes: tuple[Code | None, ...], device: jax.Device, may_fall_back: bool
) -> Compiled:
    if may_fall_back:
        # The tuned back end maps one operation at a time, which not every operation allows. If the
        # fault is the program's own, plain `vmap` will raise it again.
        try:
            return _compile(plan, codes, device)
        except Exception:
            logging.getLogger("nmjax").info("Falling back on plain vmap.", exc_info=True)
            plan = plan.plain()
    return _compile(plan, codes, device)


def _compile(plan: PoolConfig, codes: tuple[Code | None, ...], device: jax.Device) -> Compiled:
    # The tuned back end's options make XLA keep barriers.
    store = guards.stored_anywhere if plan.layout.is_plain else jax.lax.optimization_barrier
    guarded = [code and code.guarded(store) for code in codes]

    def advance(data: list[Any], *args: Any) -> Any:
        programs = (code and Program(code, of) for code, of in zip(guarded, data, strict=True))
        return advance_pool(plan, Programs(*programs), *args)  # type: ignore[arg-type]

    programs = Programs(*(code and code.abstract() for code in codes))  # type: ignore[arg-type]
    run, zero = programs.start.output, np.int32(0)
    pool = jax.device_put(empty_pool(plan, run), device)
    starts, own, numbers = jax.tree.map(
        lambda row: jax.ShapeDtypeStruct((plan.capacity, *row.shape), row.dtype),
        (run.request, run.own, zero),
    )
    jitted = jax.jit(advance, compiler_options=compiler_options(plan))
    end = np.zeros(plan.lanes, np.int32) if plan.is_pinned else zero
    lowered = jitted.lower(_data_of(programs), Block(starts, own, numbers, end), pool, zero)
    calls_lapack = any(guards.calls_lapack(code.jaxpr) for code in guarded if code)
    return Compiled(plan, _interruptibly(lowered), pool, calls_lapack)


def _interruptibly(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compile in another thread, so that this one can answer Ctrl-C."""
    executor = ThreadPoolExecutor(1)
    future = executor.submit(jax.enable_x64(jax.config.read("jax_enable_x64"))(lowered.compile))
    executor.shutdown(wait=False)
    return future.result()
