"""Race methods from the same starts."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, overload

import optax

from nmjax.core.problem import Problem
from nmjax.core.space import PyTree
from nmjax.methods.method import rule_of
from nmjax.methods.named.default import default
from nmjax.methods.named.nonmonotone import nmbbp, nmbpm, nmbpvs
from nmjax.pool.batch import Batch
from nmjax.pool.starts import Starts
from nmjax.report.studies import Studies
from nmjax.report.study import Study
from nmjax.report.trials import check_tolerance
from nmjax.store.resume import Place, Store, open_studies, open_study
from nmjax.trials.run_trials import run_batch

Methods = Mapping[str, optax.GradientTransformation]


@overload
def compare(problem: Problem, methods: Methods | None = None, **options: Any) -> Study: ...
@overload
def compare(
    problem: Mapping[str, Problem] | Sequence[Problem],
    methods: Methods | None = None,
    **options: Any,
) -> Studies: ...
def compare(  # type: ignore[misc]
    problem: Problem | Mapping[str, Problem] | Sequence[Problem],
    methods: Methods | None = None,
    *,
    trials: int | None = None,
    seed: int = 0,
    starts: PyTree = None,
    history: bool | str = False,
    keep_params: bool = True,
    store: str | os.PathLike[str] | None = None,
    backend: str = "auto",
    tolerance: float | None = None,
) -> Study | Studies:
    """Run each method from the same starts, and return a `Study`.

    Args:
        problem: one problem, or several in a list or by name, which gives `Studies`.
        methods: any Optax optimisers, by label. If not given: Default, NMBBP, NMBPVS, NMBPM.
        trials: this, `seed`, `starts`, `history`, `keep_params`, `store` and `backend` are as for
            `run_trials`. A later call may add methods and problems to a store.
        tolerance: with no goal, a success is a loss this close to the best that any trial found.
            See `Trials.minima`.

    Example:
        >>> import nmjax, optax
        >>> methods = {"NMBBP": nmjax.nmbbp(), "SGD": optax.sgd(0.01)}
        >>> study = nmjax.compare(nmjax.problems.sincos(), methods, trials=200)
        >>> study.winner, len(study["SGD"])
        ('NMBBP', 200)
    """
    if methods is None:
        methods = {"Default": default(), "NMBBP": nmbbp(), "NMBPVS": nmbpvs(), "NMBPM": nmbpm()}
    _check_labels("methods", methods, 'optimisers, as in `{"NMBBP": nmjax.nmbbp()}`')
    rules = {label: rule_of(method, f"methods[{label!r}]") for label, method in methods.items()}
    place, tolerance = None if store is None else Place.of(store), check_tolerance(tolerance)

    def batches_of(one: Any) -> dict[str, Batch]:
        shared = Starts(one, trials, seed, starts)
        return {k: Batch(shared, rule, history, keep_params, backend) for k, rule in rules.items()}

    def study(batches: dict[str, Batch], stores: Mapping[str, Store], prefix: str = "") -> Study:
        results = {k: run_batch(batch, stores.get(k), prefix + k) for k, batch in batches.items()}
        return Study(next(iter(batches.values())).problem.problem, results, tolerance)

    if isinstance(problem, list | tuple):
        problem = {f"problem {i + 1}": one for i, one in enumerate(problem)}
    if not isinstance(problem, Mapping):
        batches = batches_of(problem)
        return study(batches, {} if place is None else open_study(place, batches))
    _check_labels("problem", problem, 'problems, as in `{"XOR": nmjax.problems.xor()}`')
    races = {name: batches_of(one) for name, one in problem.items()}
    stores = {} if place is None else open_studies(place, races)
    return Studies({k: study(batches, stores.get(k, {}), f"{k}: ") for k, batches in races.items()})


def _check_labels(name: str, labelled: Any, what: str) -> None:
    if not isinstance(labelled, Mapping) or not all(isinstance(label, str) for label in labelled):
        raise TypeError(f"`{name}` must map labels to {what}.")
    if not labelled:
        raise ValueError(f"`{name}` is empty.")
