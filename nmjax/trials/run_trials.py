"""Train one problem from many starts."""

import os

import optax

from nmjax.core.problem import Problem
from nmjax.core.space import PyTree
from nmjax.methods.named.default import rule_or_default
from nmjax.pool.batch import Batch
from nmjax.pool.starts import prepare_starts
from nmjax.report.trials import Trials
from nmjax.store.resume import Place, StoredBatch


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
        trials: how many starts to draw: 100, unless `starts` or a `per_trial` argument says.
        seed: start number i depends on this and i alone, so every method gets the same starts.
        starts: params with a leading trial axis, to use in place of drawn ones.
        history: record every evaluation in `trials.history`. "params" records the params too.
        keep_params: if False, only `trials.best` has params, which saves memory.
        store: a folder in which to save trials as they end. The same call resumes from it, more
            `trials` extend it, and `load` reads it.
        backend: how the trials are mapped. "tuned" lays each operation out for speed, and "vmap" is
            plain `jax.vmap`. "auto" takes the first, unless it cannot run the loss.

    Example:
        >>> import nmjax
        >>> trials = nmjax.run_trials(nmjax.problems.parity(), nmjax.nmbbp(), trials=1000)
        >>> trials.value.shape, trials.best.status
        ((1000,), goal_met)
    """
    place = None if store is None else Place.of(store)
    prepared = prepare_starts(problem, trials, seed, starts)
    batch = Batch(problem, rule_or_default(method), prepared, history, keep_params, backend)
    if place is None:
        return batch.run()
    stored = StoredBatch(batch, place)
    stored.open()
    return stored.run()
