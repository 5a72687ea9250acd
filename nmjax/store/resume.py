"""Saves trials as they end, and resumes them."""

import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmjax.pool.batch import Batch
from nmjax.pool.table import Table
from nmjax.report.trials import Trials
from nmjax.store import signature as identity
from nmjax.store.folder import Folder, Json, StoreError
from nmjax.store.signature import INPUTS, Signature

_KINDS = {"trials": "one method's trials", "study": "a study", "studies": "several studies"}


class Place(NamedTuple):
    """Where a store is, or is to be, and the label that it has within a larger one."""

    path: Path
    label: str = ""

    @classmethod
    def of(cls, store: Any) -> "Place":
        """Check the argument of that name."""
        if not isinstance(store, str | os.PathLike) or not os.fspath(store):
            raise TypeError(f"`store` must be the path of a folder, not {store!r}.")
        return cls(Path(store).expanduser().absolute())

    def member(self, label: str) -> "Place":
        """Of one method in a study's store, or of one study among several."""
        return Place(Folder.member_path(self.path, label), label)

    def existing(self, kind: str) -> Folder | None:
        """The store that is there, which must be of this kind."""
        if not Folder.exists(self.path):
            return None
        folder = Folder(self.path)
        if (found := folder.contents["kind"]) != kind:
            raise StoreError(f"The store at {self.path} holds {_KINDS[found]}, not {_KINDS[kind]}.")
        return folder

    def made(self, kind: str, contents: Json, parent: Folder | None = None) -> Folder:
        """The store there. It may have other contents, as when another writer came first."""
        position = 0 if parent is None else len(parent.members())
        header = {"kind": kind, "label": self.label, "position": position}
        Folder.make(self.path, header | {"releases": identity.releases()} | contents)
        if parent is not None:
            parent.mark("members", len(parent.members()))
        folder = self.existing(kind)
        assert folder is not None
        return folder


class StoredBatch:
    """A batch and its store. Making one reads and checks the store, and writes nothing."""

    def __init__(self, batch: Batch, place: Place) -> None:
        self._batch, self._place, self._folder = batch, place, place.existing("trials")
        self._table = Table(batch.starts.count, batch.keep_params)
        if self._folder is not None:
            batch.keep_only(self._folder.contents["fields"])
        self.identity = Signature(batch)
        if self._folder is not None:
            self._read(self._folder)

    def open(self, parent: Folder | None = None) -> None:
        """Make the store if there is none, and note how many trials are asked of it."""
        if self._folder is None:
            self._folder = self._place.made("trials", self.identity.contents(), parent)
            self._read(self._folder)
        if not self._table.is_done.all():
            self._folder.mark("asked", self._batch.starts.count)

    def run(self, label: str = "") -> Trials:
        """Run the trials that the store lacks. It must be open."""
        assert self._folder is not None
        self._is_saved = self._table.is_done.copy()
        if not self._is_saved.all():
            self._batch.make_repeatable()
        self._began = self._saved_at = time.monotonic()
        trials = self._batch.run(label, self._table, self)
        self._folder.mark("finished", max(len(trials), self._folder.marked("finished")))
        return trials

    def tick(self) -> None:
        """Save twice a second at first, and in the end once a minute, so that files stay few."""
        now = time.monotonic()
        if now - self._saved_at >= np.clip((now - self._began) / 50, 0.5, 60):
            self.save()

    def save(self) -> None:
        """Write the trials that have ended since the last time."""
        assert self._folder is not None
        numbers = np.flatnonzero(self._table.is_done & ~self._is_saved)
        if len(numbers):
            self._folder.add_part(self._table.part(numbers) | self.identity.inputs(numbers))
            self._is_saved[numbers], self._saved_at = True, time.monotonic()

    def _read(self, folder: Folder) -> None:
        self.identity.check(folder)
        for part in folder.parts():
            part.pop(INPUTS, None)
            self._table.add(part)
