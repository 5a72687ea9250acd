"""The loop of a pool. Each lane runs one trial, and takes the next soon after that one ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler.backends import materialized
from nmjax.compiler.staging import Program, stage
from nmjax.core.status import Status
from nmjax.core.trial_args import TrialArgs
from nmjax.methods.states import keep_if
from nmjax.pool.config import PoolConfig
from nmjax.pool.history_buffer import Log
from nmjax.solve.loop import start, step, supply_start
from nmjax.solve.state import Outcome, Run, Solver

_IDLE = int(Status.MAX_EVALS)  # Any status but RUNNING would do.


class Programs(NamedTuple):
    """The functions of `solve/loop.py`, traced for one trial."""

    start: Program
    measure: Program
    step: Program
    draw: Program | None
    supply_start: Program | None

    @classmethod
    def of(cls, solver: Solver, trial_shapes: TrialArgs) -> "Programs":
        """The solver must be from a `TracedProblem`."""
        weights, measure, draw = (
            solver.objective.space.weights,
            solver.objective.measure,
            solver.draw,
        )
        assert isinstance(measure, Program)
        assert isinstance(draw, Program | None)
        first = stage(start, (solver,), weights, trial_shapes)
        run = first.output
        supply = draw and stage(supply_start, (solver,), run, weights)
        return cls(first, measure, stage(step, (solver,), run, measure.output), draw, supply)


class Block(NamedTuple):
    """The trials that one pool is to work through, padded to its capacity."""

    starts: Any
    trial_args: TrialArgs
    numbers: Any
    """Each one's number among all the trials."""
    end: Any
    """How many rows are trials. If lanes are pinned, there is one such count for each lane."""


class Pool(NamedTuple):
    """The lanes, and how far they have come through a block."""

    runs: Run
    row: jax.Array
    """Which row of the block each lane is running. Past the block's end, the lane is idle."""
    num_started: jax.Array
    outcomes: Outcome
    """One for each row of the block."""


_Lanes = tuple[Run, Log | None]


def advance_pool(
    config: PoolConfig, programs: Programs, block: Block, pool: Pool, ticks: jax.Array
) -> tuple[Pool, jax.Array, Log | None]:
    """Evaluate every lane about `ticks` times, and say whether any work remains.

    It returns sooner if the block is done, or if the log of histories is full.
    """
    backend = config.backend
    measure, step = backend.before_loop(programs.measure), backend.before_loop(programs.step)

    def one_round(carry: tuple[Pool, Log | None, jax.Array]) -> tuple[Pool, Log | None, jax.Array]:
        pool, log, ticks_left = _refill(config, programs, block, carry[0]), carry[1], carry[2]

        def tick(runs: Run, log: Log | None) -> _Lanes:
            measurements = backend.map(measure, runs.request, runs.trial_args)
            runs = backend.map(step, runs, materialized(measurements))
            return runs, log and log.with_tick(config.layout, pool.row, runs)

        has_more = _has_more(config, block, pool)
        (runs, log), spent = _until_refill(config, tick, (pool.runs, log), has_more)
        return _with_outcomes(config, pool._replace(runs=runs)), log, ticks_left - spent

    def has_work(pool: Pool) -> jax.Array:
        return _has_more(config, block, pool) | jnp.any(pool.runs.outcome.is_running)

    log = Log.empty(config, pool.row, pool.runs)
    if log is not None:
        ticks = jnp.minimum(ticks, len(log.row) - config.ticks + 1)
    pool, log, _ = jax.lax.while_loop(
        lambda carry: has_work(carry[0]) & (carry[2] > 0), one_round, (pool, log, ticks)
    )
    return pool, has_work(pool), log


def empty_pool(config: PoolConfig, run: Run) -> Pool:
    """A pool of idle lanes. `run` gives the shapes and dtypes of one trial."""

    def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
        # NumPy compiles nothing, but cannot hold the random keys in some optimisers' states.
        return (np if isinstance(dtype, np.dtype) else jnp).zeros(shape, dtype)

    runs = jax.tree.map(lambda leaf: zeros(config.layout.shape(leaf.shape), leaf.dtype), run)
    runs.outcome.status[:] = _IDLE
    outcomes = jax.tree.map(lambda x: zeros((config.capacity, *x.shape), x.dtype), run.outcome)
    return Pool(runs, np.arange(-config.lanes, 0, dtype=np.int32), np.int32(0), outcomes)  # type: ignore[arg-type]


def _has_more(config: PoolConfig, block: Block, pool: Pool) -> jax.Array:
    return jnp.any((pool.row + config.lanes if config.is_pinned else pool.num_started) < block.end)


def _until_refill(
    config: PoolConfig, tick: Callable[..., _Lanes], lanes: _Lanes, has_more: jax.Array
) -> tuple[_Lanes, Any]:
    """Tick until idle lanes have wasted as much as a refill costs. Also return the ticks spent."""
    if config.refill_cost is None:
        return jax.lax.fori_loop(0, config.ticks, lambda _, x: tick(*x), lanes), config.ticks

    def tick_and_count(carry: tuple[_Lanes, jax.Array, jax.Array]) -> tuple[_Lanes, Any, Any]:
        (runs, log), spent, wasted = tick(*carry[0]), carry[1], carry[2]
        running = jnp.sum(runs.outcome.is_running, dtype=jnp.float32)
        active = jnp.sum(runs.is_active, dtype=jnp.float32)
        # Once the block has no trials left to give, a lane that has stopped is not a waste.
        could_be_active = jnp.where(has_more, config.lanes, running)
        wasted += jnp.where(active > 0, 1 - active / could_be_active, jnp.inf)
        return (runs, log), spent + 1, wasted

    lanes, spent, _ = jax.lax.while_loop(
        lambda carry: (carry[1] < config.ticks) & (carry[2] <= config.refill_cost),
        tick_and_count,
        (lanes, jnp.int32(0), jnp.float32(0)),
    )
    return lanes, spent


def _refill(config: PoolConfig, programs: Programs, block: Block, pool: Pool) -> Pool:
    """Give the block's next trials to the idle lanes, and new starts to those that wait for one."""
    backend, layout, runs = config.backend, config.layout, pool.runs
    is_idle = ~runs.outcome.is_running
    if config.is_pinned:
        next_row = jnp.minimum(pool.row + config.lanes, config.capacity)
    else:
        next_row = pool.num_started + _rank(is_idle)
    row = jnp.where(is_idle, next_row, pool.row)

    def laid_out(rows: jax.Array) -> jax.Array:
        return materialized(jnp.moveaxis(rows, 0, layout.axis))

    # A lane with no trial left to take gets a copy of some start, and is marked as idle.
    taken = jnp.clip(next_row, 0, config.capacity - 1)
    starts, trial_args = block.starts[taken], tuple(laid_out(x[taken]) for x in block.trial_args)
    if runs.draws is None or programs.draw is None or programs.supply_start is None:
        weights = laid_out(starts)
    else:
        is_waiting = runs.draws.is_waiting & ~is_idle
        trials = block.numbers[jnp.clip(row, 0, config.capacity - 1)]
        is_served, drawn = _draw(config, programs.draw, is_waiting, trials, runs.draws.number)
        weights = laid_out(jnp.where(is_served[:, None], drawn, starts))
        supplied = backend.map(programs.supply_start, runs, weights)
        runs = keep_if(~is_served, runs, supplied, layout.select)
    fresh = backend.map(programs.start, weights, trial_args)
    status = jnp.where(next_row < block.end, fresh.outcome.status, _IDLE)
    fresh = fresh._replace(outcome=fresh.outcome._replace(status=status))
    runs = keep_if(~is_idle, runs, fresh, layout.select)
    return Pool(runs, row, jnp.minimum(next_row[-1] + 1, config.capacity), pool.outcomes)


def _draw(
    config: PoolConfig, draw: Program, is_waiting: jax.Array, trial: jax.Array, number: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Draw for the first few lanes that wait. Return which those are, and a row for every lane."""
    rank, most = _rank(is_waiting), config.draws

    def for_the_first() -> jax.Array:
        places = jnp.where(is_waiting, rank, most)
        trials, numbers = (
            jnp.zeros(most, jnp.uint32).at[places].set(part.astype(jnp.uint32), mode="drop")
            for part in (trial, number)
        )
        return jax.vmap(draw)(trials, numbers)

    nothing = jnp.zeros((most, *draw.output.shape), draw.output.dtype)
    drawn = jax.lax.cond(rank[-1] >= 0, for_the_first, lambda: nothing)
    return is_waiting & (rank < most), drawn[jnp.clip(rank, 0, most - 1)]


def _with_outcomes(config: PoolConfig, pool: Pool) -> Pool:
    """Copy each lane's outcome to its row, before a refill overwrites it."""

    def write(rows: jax.Array, lanes: jax.Array) -> jax.Array:
        return rows.at[pool.row].set(jnp.moveaxis(lanes, config.layout.axis, 0), mode="drop")

    return pool._replace(outcomes=jax.tree.map(write, pool.outcomes, pool.runs.outcome))


def _rank(flags: jax.Array) -> jax.Array:
    """Number the lanes that are flagged, from 0."""
    return jnp.cumsum(flags, dtype=jnp.int32) - 1
