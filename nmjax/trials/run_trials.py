"""Train one problem from many starts."""

import os
import time

import jax
import numpy as np
import optax

from nmjax.core.columns import Columns, decode, encode
from nmjax.core.problem import Problem
from nmjax.core.space import PyTree
from nmjax.methods.named.default import rule_or_default
from nmjax.pool import devices
from nmjax.pool.batch import Batch
from nmjax.pool.starts import Starts
from nmjax.pool.table import NUMBER, Table
from nmjax.report.progress import progress_bar
from nmjax.report.scoring import Aim
from nmjax.report.trials import Timing, Trials
from nmjax.store.resume import Place, Store


def run_trials(
    problem: Problem,
    method: optax.GradientTransformation | None = None,
    *,
    trials: int | None = None,
    seed: int = 0,
    starts: PyTree = None,
    history: bool | str = False,
    keep_params: bool = True,
    store: str | os.PathLike[str] | None = None,
    backend: str = "auto",
) -> Trials:
    """Train from many starts at once, on every core and device. Call it outside `jax.jit`.

    Args:
        problem: from `nmjax.problems`, `nmjax.mlp_problem` or `nmjax.Problem`.
        method: one of ours, or any Optax optimiser. If not given, `default()`.
        trials: how many starts to draw. The default is 100, or as many as `starts` or a
            `per_trial` argument has.
        seed: start number i depends on this and i alone, so every method gets the same starts.
        starts: params with a leading trial axis, to use in place of drawn ones.
        history: record every evaluation in `trials.history`. "params" records the params too.
        keep_params: if False, only `trials.best` has params, which saves memory.
        store: a folder in which to save trials as they end. The same call resumes from it, a
            call with more `trials` extends it, and `load` reads it.
        backend: how the trials are mapped. "tuned" lays each operation out for speed, and "vmap" is
            plain `jax.vmap`. "auto" takes the first, unless it cannot run the loss.

    Example:
        >>> import nmjax
        >>> trials = nmjax.run_trials(nmjax.problems.parity(), nmjax.nmbbp(), trials=1000)
        >>> trials.value.shape, trials.best.status
        ((1000,), goal_met)
    """
    place = None if store is None else Place.of(store)
    prepared = Starts(problem, trials, seed, starts)
    batch = Batch(prepared, rule_or_default(method), history, keep_params, backend)
    if place is None:
        return run_batch(batch)
    saved = Store(batch, place)
    saved.open()
    return run_batch(batch, saved)


def run_batch(batch: Batch, store: Store | None = None, label: str = "") -> Trials:
    """Run this process's share of the trials that the store lacks, and gather all the results."""
    count = batch.starts.count
    table = store.table if store else Table(count, batch.keep_params)
    share = np.arange(count, dtype=np.int32)[devices.share_of(count)]
    numbers, is_whole = share[~table.is_done[share]], not table.is_done.any()
    if store:
        store.begin()
    pools = batch.compile(len(numbers))
    began = time.perf_counter()
    with progress_bar(label, len(share), len(share) - len(numbers)) as bar:

        def collect(part: Columns) -> None:
            table.add(part)
            bar.update(len(part[NUMBER]))
            if store:
                store.save_if_due()

        try:
            if pools:
                batch.run(pools, numbers, collect)
        finally:
            if store:
                store.save()
    if jax.process_count() > 1:
        for message in devices.from_the_others(encode(table.part(share))):
            table.add(decode(message))
    timing = Timing(time.perf_counter() - began, batch.compile_seconds) if is_whole else None
    if store:
        store.mark_finished()
    backend = pools[0].config.backend.name if pools else None
    return Trials.of(batch.names, *table.first(count), Aim.of(batch.problem), timing, backend)
