"""Saves trials as they end, resumes them, and reads them back."""

import os
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax.analysis.scoring import Aim
from nmjax.methods.trajectories.roots import Roots
from nmjax.methods.trajectories.snyman_fatti import Confidence
from nmjax.solve.history import History
from nmjax.space import PyTree
from nmjax.storage import trees
from nmjax.storage.folder import Folder, Json, StoreError
from nmjax.trials import identity
from nmjax.trials.batch import Batch
from nmjax.trials.result import Trials
from nmjax.trials.table import NUMBER, Table

TRIALS = "one method's trials"
_INPUTS = "inputs_crc32"
_NAMED_TUPLES = {cls.__name__: cls for cls in (History, Roots, Confidence)}


class Place(NamedTuple):
    """Where a store is to be, and how a study lists it."""

    path: Path
    label: str = ""
    position: int = 0

    @classmethod
    def of(cls, store: Any) -> "Place":
        """Check the argument of that name."""
        if not isinstance(store, str | os.PathLike) or not os.fspath(store):
            raise TypeError(f"`store` must be the path of a folder, not {store!r}.")
        return cls(Path(store).expanduser().absolute())

    def open(self, contents: Json) -> Folder:
        """The store there, if it is one of these contents, or else a new one."""
        contents = contents | {"releases": identity.releases(), "label": self.label}
        folder = Folder.at(self.path, contents | {"position": self.position})
        identity.check_same(folder.contents, contents, self.path)
        return folder


def member_of(folder: Folder, label: str) -> Place:
    """The place of one method in a study's store, or of one study in a set's."""
    return Place(folder.member_path(label), label, len(folder.members()))


def contents_of(batch: Batch) -> Json:
    """The manifest of a store of these trials."""
    return {
        "kind": TRIALS,
        "aim": batch.aim._asdict(),
        "fields": {field: trees.to_json(names) for field, names in batch.names.items()},
        "identity": identity.identity_of(batch),
    }


class StoredBatch:
    """Read and checked when it is made, so that a refusal comes before anything is written."""

    def __init__(self, batch: Batch, folder: Folder) -> None:
        self._batch, self._folder = batch, folder
        self._table = Table(batch.starts.count, batch.keep_params)
        for part in folder.parts():
            if _INPUTS in part:
                is_wanted, stored = part[NUMBER] < batch.starts.count, part.pop(_INPUTS)
                given = identity.inputs_of(batch.starts, part[NUMBER][is_wanted])
                if np.any(given != stored[is_wanted]):
                    raise identity.refusal(folder.path, "per-trial data or given starts")
            self._table.add(part)
        self._is_saved = self._table.is_done.copy()
        self._began = self._saved_at = time.monotonic()

    def run(self, label: str = "") -> Trials:
        """Run the trials that the store lacks."""
        if not self._is_saved.all():
            self._batch.make_repeatable()
        self._began = self._saved_at = time.monotonic()
        self._folder.mark("asked", self._batch.starts.count)
        trials = self._batch.run(label, self._table, self)
        self._folder.mark("finished", len(trials))
        return trials

    def tick(self) -> None:
        """Save twice a second at first, and in the end once a minute, so that files stay few."""
        now = time.monotonic()
        if now - self._saved_at >= np.clip((now - self._began) / 50, 0.5, 60):
            self.save()

    def save(self) -> None:
        """Write the trials that have ended since the last time."""
        numbers = np.flatnonzero(self._table.is_done & ~self._is_saved)
        if len(numbers):
            inputs = identity.inputs_of(self._batch.starts, numbers)
            extra = {} if inputs is None else {_INPUTS: inputs}
            self._folder.add_part(self._table.part(numbers) | extra)
            self._is_saved[numbers], self._saved_at = True, time.monotonic()


def load_trials(folder: Folder, like: PyTree) -> Trials | None:
    """The trials before the first that has yet to end, or None if there are none.

    Those after it ended sooner than others, and would make the method look quicker than it is.
    """
    contents, finished, asked = folder.contents, folder.marked("finished"), folder.marked("asked")
    # Counted from the parts as well, in case only the marks were lost.
    count = max([asked, *(int(part[NUMBER].max()) + 1 for part in folder.parts())])
    table = Table(max(count, 1), contents["identity"]["keep_params"]["value"])
    for part in folder.parts():
        part.pop(_INPUTS, None)
        table.add(part)
    whole = int(np.argmin(np.append(table.is_done, False)))
    if whole < finished:
        raise StoreError(
            f"The store at {folder.path} is damaged: a file is missing, with trial {whole:,} of "
            "those that had finished. The call that made the store will run them again."
        )
    if whole < count:
        warnings.warn(
            f"The run at {folder.path} is unfinished, so only the first {whole:,} of its "
            f"{count:,} trials are loaded. The call that made it will resume.",
            stacklevel=5,
        )
    if not whole:
        return None
    names = {k: trees.from_json(node, _NAMED_TUPLES) for k, node in contents["fields"].items()}
    if like is not None:
        names["params"] = _named_like(like, contents)
    return Trials.of(names, *table.first(whole), Aim(**contents["aim"]), None)


def _named_like(like: PyTree, contents: Json) -> PyTree:
    stored = list(trees.names_in_order(contents["fields"]["params"]))
    names = trees.names_of({"params": like})["params"]
    if jax.tree.leaves(names) != stored:
        raise ValueError(f"`like` must have the leaves {stored}, not {jax.tree.leaves(names)}.")
    return names
