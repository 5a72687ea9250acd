"""A store's folder, whose files are written whole or not at all, and never changed."""

import contextlib
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nmjax.core.columns import Columns, decode, encode

Json = dict[str, Any]

FORMAT, VERSION = "nmjax-store", 1
_MANIFEST = "manifest.json"
_LEASE_SECONDS = 30  # all who share a store must agree on this


class StoreError(ValueError):
    """A store is damaged, or was made for other trials."""


class Folder:
    """A store that exists. `contents` is what its manifest says."""

    def __init__(self, path: Path) -> None:
        self.path, file = path, path / _MANIFEST
        if not file.is_file():
            raise FileNotFoundError(f"There is no store at {path}: it has no {_MANIFEST}.")
        try:
            manifest = json.loads(file.read_bytes())
            kind, version = manifest["format"], manifest["version"]
            if (kind, version) == (FORMAT, VERSION):
                self.contents: Json = manifest["contents"]
                self._id: str = manifest["sha256"]
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(f"{file} is damaged, or is not a store's: {error!r}.") from None
        if (kind, version) != (FORMAT, VERSION):
            raise StoreError(
                f"{file} has the format {kind!r}, version {version!r}, and this release reads "
                f"{FORMAT!r}, version {VERSION}. It is damaged, or needs a later nmjax."
            )
        if _digest_of(self.contents) != self._id:
            raise StoreError(f"{file} is damaged: it fails its checksum.")

    @staticmethod
    def exists(path: Path) -> bool:
        """Whether there is a store. A folder that holds anything else is refused."""
        # Listed before the manifest is sought, since another writer may be making the store.
        others = list(path.glob("[!.]*"))
        if (path / _MANIFEST).exists():
            return True
        if others:
            raise StoreError(
                f"{path} holds {others[0].name} but no {_MANIFEST}, so it is not a store, or is a "
                "damaged one. Give a new or an empty folder."
            )
        return False

    @staticmethod
    def make(path: Path, contents: Json) -> None:
        """Write a manifest, unless there is one."""
        if not Folder.exists(path):
            path.mkdir(parents=True, exist_ok=True)
            manifest = {"format": FORMAT, "version": VERSION, "sha256": _digest_of(contents)}
            with _lock(path / ".lock"):
                if not Folder.exists(path):
                    text = json.dumps(manifest | {"contents": contents}, indent=1)
                    _write(path / _MANIFEST, text.encode())

    def add_part(self, columns: Columns) -> None:
        """A part is named by its checksum, so no two writers can overwrite each other's."""
        contents = encode(columns | {"store": np.array(self._id)})
        _write(self.path / _part_name(contents), contents)

    def parts(self) -> Iterator[Columns]:
        """Each part, after its checksum has been verified."""
        for file in sorted(self.path.glob("trials-*.npz")):
            contents = file.read_bytes()
            if _part_name(contents) != file.name:
                raise StoreError(
                    f"{file} is damaged: it fails its checksum. Delete it, and the call that made "
                    "the store will run its trials again."
                )
            columns = decode(contents)
            if columns.pop("store") != self._id:
                raise StoreError(f"{file} belongs to another store. Move it out of this one.")
            yield columns

    def mark(self, word: str, count: int) -> None:
        """Note a count, such as of the trials "asked" for, and forget the one before."""
        if (counts := self._counts(word)) != {count}:
            _write(self.path / f"{word}-{count}", b"")
            for old in counts - {count}:
                (self.path / f"{word}-{old}").unlink(missing_ok=True)

    def marked(self, word: str) -> int:
        """The count that was noted, or 0."""
        return max(self._counts(word), default=0)

    def _counts(self, word: str) -> set[int]:
        found = (re.fullmatch(rf"{word}-(\d+)", file.name) for file in self.path.iterdir())
        return {int(match[1]) for match in found if match}

    @staticmethod
    def member_path(path: Path, label: str) -> Path:
        """Where a study keeps one method, or a set of studies one problem."""
        readable = re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-")[:40] or "label"
        return path / f"{readable}.{_digest_of(label)[:12]}"

    def members(self) -> list["Folder"]:
        """In the order in which they were made."""
        paths = sorted(self.path.glob("[!.]*." + "[0-9a-f]" * 12))
        folders = [Folder(path) for path in paths if Folder.exists(path)]
        return sorted(folders, key=lambda folder: folder.contents["position"])


def _digest_of(contents: Any) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def _part_name(contents: bytes) -> str:
    return f"trials-{hashlib.sha256(contents).hexdigest()[:32]}.npz"


def _lock(file: Path) -> contextlib.AbstractContextManager[Any]:
    """A lease, which needs only files, and runs out if its holder is killed.

    Shared file systems may lack `flock`, or keep it to one machine.
    """
    from filelock import SoftFileLease, Timeout  # noqa: PLC0415 (slow to import)

    lease = SoftFileLease(file, lease_duration=_LEASE_SECONDS, timeout=2 * _LEASE_SECONDS)
    try:
        return lease.acquire()
    except Timeout:  # an empty file never runs out, and a kill or a power cut can leave one
        lease.break_lock()
        return lease.acquire()


def _write(file: Path, contents: bytes) -> None:
    partial = file.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as stream:
            stream.write(contents)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
        _sync_if_possible(file.parent)
    except OSError as error:
        error.add_note(f"The store at {file.parent} is intact, and the same call will resume.")
        raise
    finally:
        partial.unlink(missing_ok=True)


def _sync_if_possible(folder: Path) -> None:
    """So that after a power cut, a mark never counts a file that was lost.

    Windows, SMB and others refuse this, each with its own error. The file is still whole.
    """
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
