"""The trial engine: a pool of lanes, each running one trial and refilled as soon as that ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.solve.run import Outcome, Run
from nmjax.staging import Program
from nmjax.status import Status
from nmjax.trials.lanes import vmap_lanes_last
from nmjax.trials.plan import Plan


class Pool(NamedTuple):
    """The lanes, and the block of trials that they are working through."""

    runs: Run
    trial: jax.Array
    """Which of the block's trials each lane holds; the block's capacity if it holds none."""
    num_started: jax.Array
    outcomes: Outcome
    """One row for each of the block's trials."""


def empty_pool(plan: Plan, run: Run) -> Pool:
    """A pool of idle lanes, as NumPy arrays. `run` gives the shapes for one trial."""

    def on_lanes(leaf: Any) -> np.ndarray:
        return np.zeros((*leaf.shape, plan.lanes) if plan.lanes_last else (plan.lanes, *leaf.shape), leaf.dtype)

    runs = jax.tree.map(on_lanes, run)
    runs.outcome.status[:] = Status.MAX_EVALS
    outcomes = jax.tree.map(lambda leaf: np.zeros((plan.capacity, *leaf.shape), leaf.dtype), run.outcome)
    return Pool(runs, np.full(plan.lanes, plan.capacity, np.int32), np.int32(0), outcomes)


def advance_pool(
    plan: Plan, start: Program, advance: Program, pool: Pool, starts: jax.Array, count: jax.Array, rounds: jax.Array
) -> tuple[Pool, jax.Array]:
    """Work on the first `count` rows of `starts` for at most `rounds` refills. Say if work remains.

    `start` and `advance` are `start_run` and `advance_run`, staged for one trial.
    """
    lane_axis = -1 if plan.lanes_last else 0

    def on_lanes(program: Program) -> Callable[..., Run]:
        return vmap_lanes_last(program, plan.lanes) if plan.lanes_last else jax.vmap(program)

    def refill(pool: Pool) -> Pool:
        is_idle = ~pool.runs.outcome.is_running
        next_trial = pool.num_started + jnp.cumsum(is_idle, dtype=jnp.int32) - 1
        is_refilled = is_idle & (next_trial < count)
        fresh = on_lanes(start)(jnp.moveaxis(starts.at[next_trial].get(mode="clip"), 0, lane_axis))

        def replace(new: jax.Array, old: jax.Array) -> jax.Array:
            return jax.lax.select(jax.lax.broadcast_in_dim(is_refilled, old.shape, [lane_axis % old.ndim]), new, old)

        return pool._replace(
            runs=jax.tree.map(replace, fresh, pool.runs),
            trial=jnp.where(is_refilled, next_trial, pool.trial),
            num_started=jnp.minimum(next_trial[-1] + 1, count),
        )

    def record(pool: Pool) -> Pool:
        def write(rows: jax.Array, lanes: jax.Array) -> jax.Array:
            return rows.at[pool.trial].set(jnp.moveaxis(lanes, lane_axis, 0), mode="drop")

        return pool._replace(outcomes=jax.tree.map(write, pool.outcomes, pool.runs.outcome))

    def one_round(carry: tuple[Pool, jax.Array]) -> tuple[Pool, jax.Array]:
        pool, rounds_left = carry
        pool = refill(pool)
        runs = jax.lax.fori_loop(0, plan.ticks, lambda _, runs: on_lanes(advance)(runs), pool.runs)
        return record(pool._replace(runs=runs)), rounds_left - 1

    def has_work(pool: Pool) -> jax.Array:
        return (pool.num_started < count) | jnp.any(pool.runs.outcome.is_running)

    pool, _ = jax.lax.while_loop(lambda carry: has_work(carry[0]) & (carry[1] > 0), one_round, (pool, rounds))
    return pool, has_work(pool)
