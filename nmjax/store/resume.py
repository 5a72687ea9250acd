"""Open the stores that `run_trials` and `compare` write to, and save trials as they end."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmjax.pool.batch import Batch
from nmjax.pool.table import Table
from nmjax.store import probes, signature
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
        Folder.make(self.path, header | {"releases": signature.releases()} | contents)
        if parent is not None:
            parent.mark("members", len(parent.members()))
        folder = self.existing(kind)
        assert folder is not None
        return folder


class Store:
    """The store of one batch. Making this reads and checks the folder, but writes nothing.

    Attributes:
        table: the trials that have ended, beginning with those in the folder.
    """

    def __init__(self, batch: Batch, place: Place) -> None:
        self._batch, self._place, self._folder = batch, place, place.existing("trials")
        self.table = Table(batch.starts.count, batch.keep_params)
        if self._folder is not None:  # An earlier release may have stored fewer fields.
            held = self._folder.contents["fields"]
            batch.fields = {k: field if k in held else None for k, field in batch.fields.items()}
        self.signature = Signature(batch)
        if self._folder is not None:
            self._read(self._folder)

    def open(self, parent: Folder | None = None) -> None:
        """Make the folder if there is none, and note how many trials are asked of it."""
        if self._folder is None:
            self._folder = self._place.made("trials", self.signature.contents(), parent)
            self._read(self._folder)
        if not self.table.is_done.all():
            self._folder.mark("asked", self._batch.starts.count)

    def begin(self) -> None:
        """Prepare to run the trials that are missing. The store must be open."""
        self._is_saved = self.table.is_done.copy()
        if not self._is_saved.all() and probes.depends_on_lane(self._batch):
            self._batch.config = self._batch.config._replace(is_pinned=True)
        self._began = self._saved_at = time.monotonic()

    def save_if_due(self) -> None:
        """Save twice a second at first, and in the end once a minute, so that files stay few."""
        now = time.monotonic()
        if now - self._saved_at >= np.clip((now - self._began) / 50, 0.5, 60):
            self.save()

    def save(self) -> None:
        """Write the trials that have ended since the last time."""
        assert self._folder is not None
        numbers = np.flatnonzero(self.table.is_done & ~self._is_saved)
        if len(numbers):
            self._folder.add_part(self.table.part(numbers) | self.signature.inputs(numbers))
            self._is_saved[numbers], self._saved_at = True, time.monotonic()

    def mark_finished(self) -> None:
        """Note that every trial has ended, so that a lost file will be noticed."""
        assert self._folder is not None
        self._folder.mark(
            "finished", max(self._batch.starts.count, self._folder.marked("finished"))
        )

    def _read(self, folder: Folder) -> None:
        self.signature.check(folder)
        read_parts(folder, self.table)


def read_parts(folder: Folder, table: Table) -> None:
    """Add a folder's trials to a table."""
    for part in folder.parts():
        part.pop(INPUTS, None)
        table.add(part)


def open_study(place: Place, batches: Mapping[str, Batch]) -> dict[str, Store]:
    """A store for each method, by its label. All are checked before any is written to."""
    return _opened(place, _checked(place, batches))


def open_studies(
    place: Place, studies: Mapping[str, Mapping[str, Batch]]
) -> dict[str, dict[str, Store]]:
    """`open_study` for each of several problems, by its name."""
    place.existing("studies")
    checked = {name: _checked(place.member(name), batches) for name, batches in studies.items()}
    parent = place.made("studies", {})
    return {name: _opened(place.member(name), stores, parent) for name, stores in checked.items()}


def _checked(place: Place, batches: Mapping[str, Batch]) -> dict[str, Store]:
    folder = place.existing("study")
    stores = {label: Store(batch, place.member(label)) for label, batch in batches.items()}
    for member in () if folder is None else folder.members():
        if member.contents["label"] not in batches:
            next(iter(stores.values())).signature.check(member, is_same_method=False)
    return stores


def _opened(
    place: Place, stores: dict[str, Store], parent: Folder | None = None
) -> dict[str, Store]:
    first = next(iter(stores.values())).signature
    folder = place.made("study", {"identity": first.of_problem}, parent)
    first.check_aspects(folder, first.of_problem)
    for store in stores.values():
        store.open(folder)
    return stores
