"""Open a store."""

import math
import os
import warnings
from typing import Any

import jax
import numpy as np

from nmjax.core.columns import names_of
from nmjax.core.space import PyTree
from nmjax.methods.trajectories.roots import Roots
from nmjax.methods.trajectories.snyman_fatti import Confidence
from nmjax.pool.table import NUMBER, Table
from nmjax.report.scoring import Aim
from nmjax.report.studies import Studies
from nmjax.report.study import Study
from nmjax.report.trials import Trials
from nmjax.solve.history import History
from nmjax.store import trees
from nmjax.store.folder import Folder, StoreError
from nmjax.store.resume import Place, read_parts

_NAMED_TUPLES = {cls.__name__: cls for cls in (History, Roots, Confidence)}


def load(
    store: str | os.PathLike[str], *, like: PyTree = None, tolerance: float | None = None
) -> Trials | Study | Studies:
    """Read what `run_trials`, `compare` or `sweep` stored. It needs no problem, and runs no code.

    If the run is unfinished, or still going, it warns, and returns the trials up to the first one
    that has not ended. A damaged store raises `StoreError`. A loaded study has no times or test
    scores, and a sweep comes back as a plain study.

    Args:
        store: the folder.
        like: params of the same structure. Without it, params of a class of your own, such as an
            Equinox module, come back as nested dicts.
        tolerance: as for `compare`. It is a way of reading trials, and is not stored with them.

    Example:
        >>> import nmjax, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = nmjax.run_trials(nmjax.problems.parity(), trials=1000, store=folder)
        ...     len(nmjax.load(folder))
        1000
    """
    folder, unfinished = Folder(Place.of(store).path), []

    def read(folder: Folder) -> Any:
        if folder.contents["kind"] == "trials":
            trials, asked = _first_trials(folder, like)
            if (count := len(trials or ())) < asked:
                unfinished.append(f"the first {count:,} of {asked:,} trials in {folder.path}")
            return trials
        members = {member.contents["label"]: read(member) for member in _members(folder)}
        if not (members := {label: one for label, one in members.items() if one is not None}):
            return None
        is_study = folder.contents["kind"] == "study"
        return Study(None, members, tolerance) if is_study else Studies(members)

    if (loaded := read(folder)) is None:
        raise StoreError(
            f"The first trial in {folder.path} has yet to end. The call that made it will resume."
        )
    if unfinished:
        warnings.warn(
            f"The run is unfinished, so this is only {'; '.join(unfinished)}. "
            "The call that made it will resume.",
            stacklevel=2,
        )
    return loaded


def _members(folder: Folder) -> list[Folder]:
    members, count = folder.members(), folder.marked("members")
    if len(members) < count:
        raise StoreError(
            f"The store at {folder.path} is damaged: it has {len(members)} of its {count} folders. "
            f"If you removed the others on purpose, delete its file members-{count} too."
        )
    return members


def _first_trials(folder: Folder, like: PyTree) -> tuple[Trials | None, int]:
    """The trials before the first that has yet to end, and how many there should be.

    Later trials are left out: only the fast ones have finished, so they would bias the statistics.
    """
    contents, finished = folder.contents, folder.marked("finished")
    count = max((int(part[NUMBER].max()) + 1 for part in folder.parts()), default=1)
    table = Table(count, contents["identity"]["keep_params"]["value"])
    read_parts(folder, table)
    whole, asked = (
        int(np.argmin(np.append(table.is_done, False))),
        max(count, folder.marked("asked")),
    )
    if whole < finished:
        raise StoreError(
            f"The store at {folder.path} is damaged: a file is missing, with trial {whole:,} of "
            "those that had finished. The call that made the store will run them again."
        )
    if not whole:
        return None, asked
    names = {k: trees.from_json(node, _NAMED_TUPLES) for k, node in contents["fields"].items()}
    leaves, shapes = contents["identity"]["params"]["value"]
    if like is not None:
        names |= _named_like(like, names["history"], leaves)
    aim = Aim(**contents["aim"], num_weights=sum(map(math.prod, shapes)))
    return Trials.of(names, *table.first(whole), aim), asked


def _named_like(like: PyTree, history: History | None, stored: list[str]) -> dict[str, PyTree]:
    if history is not None and history.params is not None:
        history = history._replace(params=like)
    names = names_of({"params": like, "history": history})
    if (found := jax.tree.leaves(names["params"])) != stored:
        raise ValueError(f"`like` must have the leaves {stored}, not {found}.")
    return names
