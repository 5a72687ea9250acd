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
from nmjax.pool.starts import prepare_starts
from nmjax.report.studies import Studies
from nmjax.report.study import Study
from nmjax.report.trials import check_tolerance
from nmjax.store.folder import Folder
from nmjax.store.resume import Place, StoredBatch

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
        trials: see `run_trials`, as also for `seed`, `starts`, `history`, `keep_params`, `store`
            and `backend`. Methods and problems may be added to a store.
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
        options = history, keep_params, backend
        return {label: Batch(one, rule, shared, *options) for label, rule in rules.items()}

    if isinstance(problem, list | tuple):
        problem = {f"problem {i + 1}": one for i, one in enumerate(problem)}
    if not isinstance(problem, Mapping):
        race = _Race(batches_of(problem), place)
        race.open()
        return race.run("", tolerance)
    _check_labels("problem", problem, 'problems, as in `{"XOR": nmjax.problems.xor()}`')
    if place is not None:
        place.existing("studies")
    races = {k: _Race(batches_of(one), place and place.member(k)) for k, one in problem.items()}
    folder = None if place is None else place.made("studies", {})
    for race in races.values():
        race.open(folder)
    return Studies({name: race.run(f"{name}: ", tolerance) for name, race in races.items()})


def _check_labels(name: str, labelled: Any, what: str) -> None:
    if not isinstance(labelled, Mapping) or not all(isinstance(label, str) for label in labelled):
        raise TypeError(f"`{name}` must map labels to {what}.")
    if not labelled:
        raise ValueError(f"`{name}` is empty.")


class _Race:
    """One problem's batches. Every store is checked before any is written, or any trial is run."""

    def __init__(self, batches: dict[str, Batch], place: Place | None) -> None:
        self._batches, self._place = batches, place
        self._stored: dict[str, StoredBatch] = {}
        if place is not None:
            folder = place.existing("study")
            self._stored = {k: StoredBatch(batch, place.member(k)) for k, batch in batches.items()}
            self._identity = next(iter(self._stored.values())).identity
            for member in () if folder is None else folder.members():
                if member.contents["label"] not in batches:
                    self._identity.check(member, is_own=False)

    def open(self, parent: Folder | None = None) -> None:
        if self._place is not None:
            folder = self._place.made("study", {"identity": self._identity.of_problem}, parent)
            self._identity.check_aspects(folder, self._identity.of_problem)
            for stored in self._stored.values():
                stored.open(folder)

    def run(self, prefix: str, tolerance: float | None) -> Study:
        ready: Mapping[str, Batch | StoredBatch] = self._stored or self._batches
        trials = {label: one.run(prefix + label) for label, one in ready.items()}
        return Study(next(iter(self._batches.values())).problem, trials, tolerance)
