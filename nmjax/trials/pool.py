"""The trial engine: a pool of lanes, each running one trial and refilled soon after that ends."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.solve.run import Outcome, Run
from nmjax.staging import Program
from nmjax.status import Status
from nmjax.trials.lanes import vmap_lanes_last
from nmjax.trials.plan import Plan

_IDLE = int(Status.MAX_EVALS)  # any status but RUNNING would do


class Pool(NamedTuple):
    """The lanes, and the block of trials that they are working through."""

    runs: Run
    trial: jax.Array
    """Which of the block's trials each lane holds. Past the block's end, it holds none."""
    num_started: jax.Array
    outcomes: Outcome
    """One row for each of the block's trials."""


def empty_pool(plan: Plan, run: Run) -> Pool:
    """A pool of idle lanes. `run` gives the shapes and dtypes of one trial."""

    def zeros(leaf: Any, count: int, is_last: bool) -> Any:
        shape = (*leaf.shape, count) if is_last else (count, *leaf.shape)
        # NumPy compiles nothing, but cannot hold the random keys in some optimisers' states.
        return (np if isinstance(leaf.dtype, np.dtype) else jnp).zeros(shape, leaf.dtype)

    runs = jax.tree.map(lambda leaf: zeros(leaf, plan.lanes, plan.lanes_last), run)
    runs.outcome.status[:] = _IDLE
    outcomes = jax.tree.map(lambda leaf: zeros(leaf, plan.capacity, False), run.outcome)
    runs, trial, num_started, outcomes = jax.device_put(
        (runs, np.zeros(plan.lanes, np.int32), np.int32(0), outcomes)
    )
    return Pool(runs, trial, num_started, outcomes)


def advance_pool(
    plan: Plan,
    start: Program,
    advance: Program,
    supply: Program | None,
    pool: Pool,
    starts: jax.Array,
    first: jax.Array,
    count: jax.Array,
    rounds: jax.Array,
) -> tuple[Pool, jax.Array]:
    """Work on the first `count` starts for at most `rounds` refills, and say if work remains.

    `start`, `advance` and `supply` are `start_run`, `advance_run` and `supply_start`, staged for
    one trial. `first` is the number, among all the trials, of the block's first.
    """
    lane_axis = -1 if plan.lanes_last else 0

    def on_every_lane(program: Program, *lanes: Any) -> Run:
        return vmap_lanes_last(program, *lanes) if plan.lanes_last else jax.vmap(program)(*lanes)

    def refill(pool: Pool) -> Pool:
        is_idle = ~pool.runs.outcome.is_running
        trial = pool.num_started + jnp.cumsum(is_idle, dtype=jnp.int32) - 1
        # Lanes with no trial left to take repeat the last start, marked as idle.
        fresh = on_every_lane(
            start, jnp.moveaxis(starts[jnp.clip(trial, 0, count - 1)], 0, lane_axis)
        )
        fresh = fresh._replace(
            outcome=fresh.outcome._replace(
                status=jnp.where(trial < count, fresh.outcome.status, _IDLE)
            )
        )

        def where_idle(new: jax.Array, old: jax.Array) -> jax.Array:
            return jax.lax.select(
                jax.lax.broadcast_in_dim(is_idle, old.shape, [lane_axis % old.ndim]), new, old
            )

        runs, trials = jax.tree.map(where_idle, (fresh, trial), (pool.runs, pool.trial))
        if supply is not None:
            numbers = (first + trials).astype(jnp.uint32)
            assert runs.draws is not None
            runs = jax.lax.cond(
                jnp.any(runs.draws.is_waiting),
                lambda runs: on_every_lane(supply, runs, numbers),
                lambda runs: runs,
                runs,
            )
        return Pool(runs, trials, jnp.minimum(trial[-1] + 1, count), pool.outcomes)

    def record(pool: Pool) -> Pool:
        def write(rows: jax.Array, lanes: jax.Array) -> jax.Array:
            return rows.at[pool.trial].set(jnp.moveaxis(lanes, lane_axis, 0), mode="drop")

        return pool._replace(outcomes=jax.tree.map(write, pool.outcomes, pool.runs.outcome))

    def one_round(carry: tuple[Pool, jax.Array]) -> tuple[Pool, jax.Array]:
        pool, rounds_left = carry
        pool = refill(pool)
        runs = jax.lax.fori_loop(
            0, plan.ticks, lambda _, runs: on_every_lane(advance, runs), pool.runs
        )
        return record(pool._replace(runs=runs)), rounds_left - 1

    def has_work(pool: Pool) -> jax.Array:
        return (pool.num_started < count) | jnp.any(pool.runs.outcome.is_running)

    pool, _ = jax.lax.while_loop(
        lambda carry: has_work(carry[0]) & (carry[1] > 0), one_round, (pool, rounds)
    )
    return pool, has_work(pool)
