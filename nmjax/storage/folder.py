"""A store's folder, whose files are written whole or not at all, and never changed."""

import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Columns = dict[str, np.ndarray]
Json = dict[str, Any]

FORMAT, VERSION = "nmjax-store", 1
_MANIFEST = "manifest.json"


class StoreError(ValueError):
    """A store is damaged, or was made for other trials."""


def encode(columns: Columns) -> bytes:
    """As an .npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **columns)
    return buffer.getvalue()


def decode(contents: bytes) -> Columns:
    """Undo `encode`."""
    with np.load(io.BytesIO(contents), allow_pickle=False) as arrays:
        return dict(arrays)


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

    @classmethod
    def at(cls, path: Path, contents: Json) -> "Folder":
        """Open the store that is there, whatever it holds, or else make one of these contents."""
        from filelock import FileLock  # noqa: PLC0415 (slow to import)

        if not (path / _MANIFEST).exists():
            path.mkdir(parents=True, exist_ok=True)
            # Listed before the manifest is sought again, since another writer may be making it.
            others = [file.name for file in path.iterdir() if not file.name.startswith(".")]
            if others and not (path / _MANIFEST).exists():
                raise StoreError(
                    f"{path} holds {others[0]} but no {_MANIFEST}, so it is not a store, or is a "
                    "damaged one. Give a new or an empty folder."
                )
            manifest = {"format": FORMAT, "version": VERSION, "sha256": _digest_of(contents)}
            with FileLock(path / ".lock"):
                if not (path / _MANIFEST).exists():
                    text = json.dumps(manifest | {"contents": contents}, indent=1)
                    _write(path / _MANIFEST, text.encode())
        return cls(path)

    def add_part(self, columns: Columns) -> None:
        """A part is named by its checksum, so no two writers can overwrite each other's."""
        contents = encode(columns | {"store": np.array(self._id)})
        _write(self.path / _part_name(contents), contents)

    def parts(self) -> Iterator[Columns]:
        """Each part, once it is found whole."""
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
        """Note that so many trials were "asked" for, or have "finished"."""
        if self.marked(word) < count:
            _write(self.path / f"{word}-{count}", b"")

    def marked(self, word: str) -> int:
        """The most that were so noted."""
        found = (re.fullmatch(rf"{word}-(\d+)", file.name) for file in self.path.iterdir())
        return max((int(match[1]) for match in found if match), default=0)

    def member_path(self, label: str) -> Path:
        """Where a study keeps one method, or a set of studies one problem."""
        readable = re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-")[:40] or "label"
        return self.path / f"{readable}-{_digest_of(label)[:8]}"

    def members(self) -> list["Folder"]:
        """In the order in which they were made."""
        paths = [path for path in self.path.iterdir() if path.is_dir() and any(path.glob("[!.]*"))]
        folders = [Folder(path) for path in sorted(paths) if not path.name.startswith(".")]
        return sorted(folders, key=lambda folder: folder.contents["position"])


def _digest_of(contents: Any) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def _part_name(contents: bytes) -> str:
    return f"trials-{hashlib.sha256(contents).hexdigest()[:32]}.npz"


def _write(file: Path, contents: bytes) -> None:
    partial = file.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as stream:
            stream.write(contents)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    except OSError as error:
        error.add_note(f"The store at {file.parent} is intact, and the same call will resume.")
        raise
    finally:
        partial.unlink(missing_ok=True)
