"""Race methods from the same starts."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import optax

from nmjax.methods.method import rule_of
from nmjax.methods.named.default import default
from nmjax.methods.named.nonmonotone import nmbbp, nmbpm, nmbpvs
from nmjax.problem import Problem
from nmjax.report.studies import Studies
from nmjax.report.study import Study
from nmjax.space import PyTree
from nmjax.trials.batch import Batch
from nmjax.trials.identity import METHOD
from nmjax.trials.result import check_tolerance
from nmjax.trials.starts import prepare_starts
from nmjax.trials.stored import Place, StoredBatch, contents_of, member_of

Methods = Mapping[str, optax.GradientTransformation]
STUDY, STUDIES = "a study", "studies of several problems"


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
    tolerance: float | None = None,
) -> Study | Studies:
    """Run each method from the same starts, and return a `Study`.

    Args:
        problem: one problem, or several in a list or by name, which gives `Studies`.
        methods: any Optax optimisers, by label. If not given: Default, NMBBP, NMBPVS, NMBPM.
        trials: see `run_trials`, as also for `seed`, `starts`, `history`, `keep_params` and
            `store`. Methods and problems may be added to a store.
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
        shared = prepare_starts(one, trials, seed, starts)
        return {k: Batch(one, rule, shared, history, keep_params) for k, rule in rules.items()}

    if isinstance(problem, list | tuple):
        problem = {f"problem {i + 1}": one for i, one in enumerate(problem)}
    if not isinstance(problem, Mapping):
        return _opened(batches_of(problem), place, tolerance)("")
    _check_labels("problem", problem, 'problems, as in `{"XOR": nmjax.problems.xor()}`')
    batches = {name: batches_of(one) for name, one in problem.items()}
    folder = None if place is None else place.open({"kind": STUDIES, "identity": {}})
    runs = {
        name: _opened(batches[name], None if folder is None else member_of(folder, name), tolerance)
        for name in batches
    }
    return Studies({name: run(f"{name}: ") for name, run in runs.items()})


def _check_labels(name: str, labelled: Any, what: str) -> None:
    if not isinstance(labelled, Mapping) or not all(isinstance(label, str) for label in labelled):
        raise TypeError(f"`{name}` must map labels to {what}.")
    if not labelled:
        raise ValueError(f"`{name}` is empty.")


def _opened(
    batches: dict[str, Batch], place: Place | None, tolerance: float | None
) -> Callable[[str], Study]:
    """Open any stores, so that each refusal comes first. The function returned runs the trials."""
    ready: dict[str, Batch | StoredBatch] = dict(batches)
    for label, batch in batches.items() if place else ():
        assert place is not None
        contents = contents_of(batch)
        shared = {name: aspect for name, aspect in contents["identity"].items() if name != METHOD}
        study = place.open({"kind": STUDY, "identity": shared})
        ready[label] = StoredBatch(batch, member_of(study, label).open(contents))
    problem = next(iter(batches.values())).problem
    return lambda prefix: Study(
        problem, {label: one.run(prefix + label) for label, one in ready.items()}, tolerance
    )
