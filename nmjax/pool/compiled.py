"""Compile a pool's loop for each device, or find it in the cache."""

import logging
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax.compiler import cache
from nmjax.compiler.staging import Program
from nmjax.pool.config import PoolConfig
from nmjax.pool.loop import Block, Pool, Programs, advance_pool, empty_pool

_SMALL = 2**10  # An array with no more numbers than this is cheap to pass with each call.


class CompiledPool(NamedTuple):
    """`advance_pool`, ready to call on one device as `advance(data, block, pool, ticks)`."""

    config: PoolConfig
    device: jax.Device
    advance: jax.stages.Compiled
    empty: Pool
    limits_blas: bool
    """Whether to limit LAPACK to one thread, because other pools are using the other cores."""
    data: Any = None
    """Each program's arrays. They are left out of the cache, which would keep them alive."""


def compile_pools(
    programs: Programs,
    config: PoolConfig,
    devices: list[jax.Device],
    trials: int,
    may_fall_back: bool,
) -> list[CompiledPool]:
    """A pool on each device in the list, or on as many as the trials can fill.

    With `may_fall_back`, the plain back end takes over if the configured one fails.
    """
    used = devices[: math.ceil(trials / config.lanes)]
    pools = {device: _cached(programs, config, device, may_fall_back) for device in set(used)}
    # Count all the devices, used or not, so that LAPACK rounds alike when a store is resumed.
    is_crowded = config.layout.is_cpu and len(devices) > 1
    return [pools[d]._replace(limits_blas=pools[d].limits_blas and is_crowded) for d in used]


def _cached(
    programs: Programs, config: PoolConfig, device: jax.Device, may_fall_back: bool
) -> CompiledPool:
    def make() -> CompiledPool:
        try:
            return _compile(programs, config, device)
        except Exception:
            if not may_fall_back:
                raise
            # Not every operation can be mapped on its own. If the fault is in the user's program,
            # the plain back end will raise it again.
            logging.getLogger("nmjax").info("Falling back on plain vmap.", exc_info=True)
        return _compile(programs, config._replace(backend=config.backend.plain()), device)

    codes = tuple(program and program.code for program in programs)
    pool = cache.remembered(
        (config, codes, device, may_fall_back, cache.jax_settings()),
        make,
        lambda: sum(program.code.count_operations() for program in programs if program),
    )
    return pool._replace(data=_on_device([p and p.data for p in programs], device))


def _compile(programs: Programs, config: PoolConfig, device: jax.Device) -> CompiledPool:
    codes = [config.backend.guarded(program.code) if program else None for program in programs]

    def advance(data: list[Any], *args: Any) -> Any:
        guarded: Any = (code and Program(code, of) for code, of in zip(codes, data, strict=True))
        return advance_pool(config, Programs(*guarded), *args)

    run, zero = programs.start.output, np.int32(0)
    pool = jax.device_put(empty_pool(config, run), device)
    starts, trial_args, numbers = jax.tree.map(
        lambda row: jax.ShapeDtypeStruct((config.capacity, *row.shape), row.dtype),
        (run.request, run.trial_args, zero),
    )
    end = np.zeros(config.lanes, np.int32) if config.is_pinned else zero
    block = Block(starts, trial_args, numbers, end)
    data = [program and program.code.data_shapes() for program in programs]
    compiled = config.backend.compile(advance, data, block, pool, zero)
    return CompiledPool(config, device, compiled, pool, any(c.calls_lapack() for c in codes if c))


def _on_device(data: list[Any], device: jax.Device) -> list[Any]:
    """Copy each large array to the device once, even if several programs hold it."""
    large: dict[int, Any] = {
        id(leaf): leaf
        for leaf in jax.tree.leaves(data)
        if isinstance(leaf, jax.Array) or getattr(leaf, "size", 1) > _SMALL
    }
    large = jax.device_put(large, device)
    return jax.tree.map(lambda leaf: large.get(id(leaf), leaf), data)
