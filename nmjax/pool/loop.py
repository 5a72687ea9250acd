"""The trial engine: a pool of lanes, each running one trial and refilled soon after that ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler.staging import Program
from nmjax.compiler.tuned.hoisting import hoisted
from nmjax.compiler.tuned.lanes import map_lanes
from nmjax.core.status import Status
from nmjax.core.trial_args import TrialArgs
from nmjax.methods.protocol import keep_if
from nmjax.pool.config import PoolConfig
from nmjax.pool.history_buffer import Log
from nmjax.solve.state import Outcome, Run

_IDLE = int(Status.MAX_EVALS)  # any status but RUNNING would do


class Programs(NamedTuple):
    """The parts of a run, staged for one trial."""

    start: Program
    evaluate: Program
    advance: Program
    draw: Program | None
    supply: Program | None


class Block(NamedTuple):
    """The trials that one pool is to work through."""

    starts: Any
    """A row for each, padded to the plan's capacity."""
    own: TrialArgs
    numbers: Any
    """Among all the trials."""
    end: Any
    """How many rows are trials. A pinned lane takes every n-th row, and has its own end."""


class Pool(NamedTuple):
    """The lanes, and how far they have come through a block."""

    runs: Run
    trial: jax.Array
    """Which of the block's trials each lane holds. Past the block's end, it holds none."""
    num_started: jax.Array
    outcomes: Outcome
    """One row for each of the block's trials."""


def empty_pool(plan: PoolConfig, run: Run) -> Pool:
    """A pool of idle lanes. `run` gives the shapes and dtypes of one trial."""

    def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
        # NumPy compiles nothing, but cannot hold the random keys in some optimisers' states.
        return (np if isinstance(dtype, np.dtype) else jnp).zeros(shape, dtype)

    runs = jax.tree.map(lambda leaf: zeros(plan.layout.shape(leaf.shape), leaf.dtype), run)
    runs.outcome.status[:] = _IDLE
    rows = jax.tree.map(lambda leaf: zeros((plan.capacity, *leaf.shape), leaf.dtype), run.outcome)
    return Pool(runs, np.arange(-plan.lanes, 0, dtype=np.int32), np.int32(0), rows)  # type: ignore[arg-type]


_Lanes = tuple[Run, Log | None]


def advance_pool(
    plan: PoolConfig, programs: Programs, block: Block, pool: Pool, ticks: jax.Array
) -> tuple[Pool, jax.Array, Log | None]:
    """Evaluate every lane about `ticks` times, or until the block is done. Say if work remains.

    A history is logged as it goes, and the call also ends when its log is full.
    """
    layout, evaluate, advance = plan.layout, programs.evaluate, programs.advance
    if not layout.is_plain:
        evaluate, advance = hoisted(layout, evaluate), hoisted(layout, advance)

    def one_round(carry: tuple[Pool, Log | None, jax.Array]) -> tuple[Pool, Log | None, jax.Array]:
        pool, log, ticks_left = _refill(plan, programs, block, carry[0]), carry[1], carry[2]

        def tick(runs: Run, log: Log | None) -> _Lanes:
            found = map_lanes(layout, evaluate, runs.request, runs.own)
            runs = map_lanes(layout, advance, runs, jax.lax.optimization_barrier(found))
            return runs, log and log.with_tick(layout, pool.trial, runs)

        has_more = _has_more(plan, block, pool)
        (runs, log), spent = _until_refill(plan, tick, (pool.runs, log), has_more)
        return _record(plan, pool._replace(runs=runs)), log, ticks_left - spent

    def has_work(pool: Pool) -> jax.Array:
        return _has_more(plan, block, pool) | jnp.any(pool.runs.outcome.is_running)

    log = Log.empty(plan, pool.trial, pool.runs)
    if log is not None:
        ticks = jnp.minimum(ticks, len(log.trial) - plan.ticks + 1)
    pool, log, _ = jax.lax.while_loop(
        lambda carry: has_work(carry[0]) & (carry[2] > 0), one_round, (pool, log, ticks)
    )
    return pool, has_work(pool), log


def _has_more(plan: PoolConfig, block: Block, pool: Pool) -> jax.Array:
    return jnp.any((pool.trial + plan.lanes if plan.is_pinned else pool.num_started) < block.end)


def _until_refill(
    plan: PoolConfig, tick: Callable[..., _Lanes], lanes: _Lanes, has_more: jax.Array
) -> tuple[_Lanes, Any]:
    """Tick until waiting has cost as much as a refill would. Return the lanes and the ticks."""
    if plan.refill_cost is None:
        return jax.lax.fori_loop(0, plan.ticks, lambda _, lanes: tick(*lanes), lanes), plan.ticks

    def tick_and_count(carry: tuple[_Lanes, jax.Array, jax.Array]) -> tuple[_Lanes, Any, Any]:
        (runs, log), spent, wasted = tick(*carry[0]), carry[1], carry[2]
        is_running = runs.outcome.is_running
        is_busy = is_running if runs.draws is None else is_running & ~runs.draws.is_waiting
        running, busy = (jnp.sum(flags, dtype=jnp.float32) for flags in (is_running, is_busy))
        # Once the block has no trials left to give, a lane that has stopped is no waste.
        could_be_busy = jnp.where(has_more, plan.lanes, running)
        wasted += jnp.where(busy > 0, 1 - busy / could_be_busy, jnp.inf)
        return (runs, log), spent + 1, wasted

    lanes, spent, _ = jax.lax.while_loop(
        lambda carry: (carry[1] < plan.ticks) & (carry[2] <= plan.refill_cost),
        tick_and_count,
        (lanes, jnp.int32(0), jnp.float32(0)),
    )
    return lanes, spent


def _refill(plan: PoolConfig, programs: Programs, block: Block, pool: Pool) -> Pool:
    """Give the block's next trials to the idle lanes, and new starts to those that wait for one."""
    layout, runs = plan.layout, pool.runs
    is_idle = ~runs.outcome.is_running
    if plan.is_pinned:
        next_trial = jnp.minimum(pool.trial + plan.lanes, plan.capacity)
    else:
        next_trial = pool.num_started + _rank(is_idle)
    trial = jnp.where(is_idle, next_trial, pool.trial)

    def laid_out(rows: jax.Array) -> jax.Array:
        return jax.lax.optimization_barrier(jnp.moveaxis(rows, 0, layout.axis))

    # Lanes with no trial left to take hold a copy of some start, marked as idle.
    taken = jnp.clip(next_trial, 0, plan.capacity - 1)
    rows, own = block.starts[taken], tuple(laid_out(table[taken]) for table in block.own)
    if runs.draws is None or programs.supply is None:
        weights = laid_out(rows)
    else:
        is_waiting = runs.draws.is_waiting & ~is_idle
        numbers = block.numbers[jnp.clip(trial, 0, plan.capacity - 1)]
        is_served, drawn = _draw(plan, programs, is_waiting, numbers, runs.draws.number)
        weights = laid_out(jnp.where(is_served[:, None], drawn, rows))
        supplied = map_lanes(layout, programs.supply, runs, weights)
        runs = keep_if(~is_served, runs, supplied, layout.select)
    fresh = map_lanes(layout, programs.start, weights, own)
    status = jnp.where(next_trial < block.end, fresh.outcome.status, _IDLE)
    fresh = fresh._replace(outcome=fresh.outcome._replace(status=status))
    runs = keep_if(~is_idle, runs, fresh, layout.select)
    return Pool(runs, trial, jnp.minimum(next_trial[-1] + 1, plan.capacity), pool.outcomes)


def _draw(
    plan: PoolConfig, programs: Programs, is_waiting: jax.Array, trial: jax.Array, number: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Draw for the first few lanes that wait. Return which those are, and a row for every lane."""
    draw, rank = programs.draw, _rank(is_waiting)
    assert draw is not None

    def for_the_first() -> jax.Array:
        places = jnp.where(is_waiting, rank, plan.draws)
        trials, numbers = (
            jnp.zeros(plan.draws, jnp.uint32).at[places].set(part.astype(jnp.uint32), mode="drop")
            for part in (trial, number)
        )
        return jax.vmap(draw)(trials, numbers)

    nothing = jnp.zeros((plan.draws, *draw.output.shape), draw.output.dtype)
    drawn = jax.lax.cond(rank[-1] >= 0, for_the_first, lambda: nothing)
    return is_waiting & (rank < plan.draws), drawn[jnp.clip(rank, 0, plan.draws - 1)]


def _record(plan: PoolConfig, pool: Pool) -> Pool:
    def write(rows: jax.Array, lanes: jax.Array) -> jax.Array:
        return rows.at[pool.trial].set(jnp.moveaxis(lanes, plan.layout.axis, 0), mode="drop")

    return pool._replace(outcomes=jax.tree.map(write, pool.outcomes, pool.runs.outcome))


def _rank(flags: jax.Array) -> jax.Array:
    """Number the lanes that are flagged, from 0."""
    return jnp.cumsum(flags, dtype=jnp.int32) - 1
