"""The trial engine: a pool of lanes, each running one trial and refilled soon after that ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.methods.protocol import keep_if
from nmjax.solve.run import Outcome, Run
from nmjax.staging import Program
from nmjax.status import Status
from nmjax.trials.hoisting import hoisted
from nmjax.trials.lanes import map_lanes
from nmjax.trials.plan import Plan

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
    size: Any
    first: Any
    """The number of the first, among all the trials."""


class Pool(NamedTuple):
    """The lanes, and how far they have come through a block."""

    runs: Run
    trial: jax.Array
    """Which of the block's trials each lane holds. Past the block's end, it holds none."""
    num_started: jax.Array
    outcomes: Outcome
    """One row for each of the block's trials."""


def empty_pool(plan: Plan, run: Run) -> Pool:
    """A pool of idle lanes. `run` gives the shapes and dtypes of one trial."""

    def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
        # NumPy compiles nothing, but cannot hold the random keys in some optimisers' states.
        return (np if isinstance(dtype, np.dtype) else jnp).zeros(shape, dtype)

    runs = jax.tree.map(lambda leaf: zeros(plan.layout.shape(leaf.shape), leaf.dtype), run)
    runs.outcome.status[:] = _IDLE
    rows = jax.tree.map(lambda leaf: zeros((plan.capacity, *leaf.shape), leaf.dtype), run.outcome)
    return Pool(*jax.device_put((runs, np.zeros(plan.lanes, np.int32), np.int32(0), rows)))


def advance_pool(
    plan: Plan, programs: Programs, block: Block, pool: Pool, ticks: jax.Array
) -> tuple[Pool, jax.Array]:
    """Evaluate every lane about `ticks` times, or until the block is done. Say if work remains."""
    layout = plan.layout
    evaluate, advance = hoisted(layout, programs.evaluate), hoisted(layout, programs.advance)

    def tick(runs: Run) -> Run:
        found = map_lanes(layout, evaluate, runs.request)
        return map_lanes(layout, advance, runs, jax.lax.optimization_barrier(found))

    def one_round(carry: tuple[Pool, jax.Array]) -> tuple[Pool, jax.Array]:
        pool, ticks_left = _refill(plan, programs, block, carry[0]), carry[1]
        runs, spent = _until_refill(plan, tick, pool.runs, pool.num_started < block.size)
        return _record(plan, pool._replace(runs=runs)), ticks_left - spent

    def has_work(pool: Pool) -> jax.Array:
        return (pool.num_started < block.size) | jnp.any(pool.runs.outcome.is_running)

    pool, _ = jax.lax.while_loop(
        lambda carry: has_work(carry[0]) & (carry[1] > 0), one_round, (pool, ticks)
    )
    return pool, has_work(pool)


def _until_refill(
    plan: Plan, tick: Callable[[Run], Run], runs: Run, has_more: jax.Array
) -> tuple[Run, Any]:
    """Tick until waiting has cost as much as a refill would. Return the runs and the ticks."""
    if plan.refill_cost is None:
        return jax.lax.fori_loop(0, plan.ticks, lambda _, runs: tick(runs), runs), plan.ticks

    def tick_and_count(carry: tuple[Run, jax.Array, jax.Array]) -> tuple[Run, jax.Array, jax.Array]:
        runs, spent, wasted = tick(carry[0]), carry[1], carry[2]
        is_running = runs.outcome.is_running
        is_busy = is_running if runs.draws is None else is_running & ~runs.draws.is_waiting
        running, busy = (jnp.sum(flags, dtype=jnp.float32) for flags in (is_running, is_busy))
        # Once the block has no trials left to give, a lane that has stopped is no waste.
        could_be_busy = jnp.where(has_more, plan.lanes, running)
        return runs, spent + 1, wasted + jnp.where(busy > 0, 1 - busy / could_be_busy, jnp.inf)

    runs, spent, _ = jax.lax.while_loop(
        lambda carry: (carry[1] < plan.ticks) & (carry[2] <= plan.refill_cost),
        tick_and_count,
        (runs, jnp.int32(0), jnp.float32(0)),
    )
    return runs, spent


def _refill(plan: Plan, programs: Programs, block: Block, pool: Pool) -> Pool:
    """Give the block's next trials to the idle lanes, and new starts to those that wait for one."""
    layout, runs = plan.layout, pool.runs
    is_idle = ~runs.outcome.is_running
    next_trial = pool.num_started + _rank(is_idle)
    trial = jnp.where(is_idle, next_trial, pool.trial)

    def laid_out(rows: jax.Array) -> jax.Array:
        return jax.lax.optimization_barrier(jnp.moveaxis(rows, 0, layout.axis))

    # Lanes with no trial left to take repeat the last start, marked as idle.
    rows = block.starts[jnp.clip(next_trial, 0, block.size - 1)]
    if runs.draws is None:
        weights = laid_out(rows)
    else:
        is_waiting = runs.draws.is_waiting & ~is_idle
        is_served, drawn = _draw(plan, programs, is_waiting, block.first + trial, runs.draws.number)
        weights = laid_out(jnp.where(is_served[:, None], drawn, rows))
        supplied = map_lanes(layout, programs.supply, runs, weights)
        runs = keep_if(~is_served, runs, supplied, layout.select)
    fresh = map_lanes(layout, programs.start, weights)
    status = jnp.where(next_trial < block.size, fresh.outcome.status, _IDLE)
    fresh = fresh._replace(outcome=fresh.outcome._replace(status=status))
    runs = keep_if(~is_idle, runs, fresh, layout.select)
    return Pool(runs, trial, jnp.minimum(next_trial[-1] + 1, block.size), pool.outcomes)


def _draw(
    plan: Plan, programs: Programs, is_waiting: jax.Array, trial: jax.Array, number: jax.Array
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


def _record(plan: Plan, pool: Pool) -> Pool:
    def write(rows: jax.Array, lanes: jax.Array) -> jax.Array:
        return rows.at[pool.trial].set(jnp.moveaxis(lanes, plan.layout.axis, 0), mode="drop")

    return pool._replace(outcomes=jax.tree.map(write, pool.outcomes, pool.runs.outcome))


def _rank(flags: jax.Array) -> jax.Array:
    """Number the lanes that are flagged, from 0."""
    return jnp.cumsum(flags, dtype=jnp.int32) - 1
