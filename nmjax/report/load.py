"""Open a store."""

import os
from typing import Any

from nmjax.report.compare import STUDY
from nmjax.report.studies import Studies
from nmjax.report.study import Study
from nmjax.space import PyTree
from nmjax.storage.folder import Folder, StoreError
from nmjax.trials.result import Trials
from nmjax.trials.stored import TRIALS, Place, load_trials


def load(store: str | os.PathLike[str], *, like: PyTree = None) -> Trials | Study | Studies:
    """Read what `run_trials`, `compare` or `sweep` stored. It needs no problem, and runs no code.

    Of a run that is unfinished, or still going, it warns and gives the trials before the first
    that has yet to end. A damaged store raises `StoreError`.

    Args:
        store: the folder.
        like: params of the same structure. Without it, params of a class of your own, such as an
            Equinox module, come back as nested dicts.

    Example:
        >>> import nmjax, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = nmjax.run_trials(nmjax.problems.parity(), trials=1000, store=folder)
        ...     len(nmjax.load(folder))
        1000
    """
    folder = Folder(Place.of(store).path)
    if (loaded := _load(folder, like)) is None:
        raise StoreError(f"The store at {folder.path} has no trials yet. Its call will resume.")
    return loaded


def _load(folder: Folder, like: PyTree) -> Any:
    if folder.contents["kind"] == TRIALS:
        return load_trials(folder, like)
    members = {member.contents["label"]: _load(member, like) for member in folder.members()}
    if not (members := {label: one for label, one in members.items() if one is not None}):
        return None
    return Study(None, members) if folder.contents["kind"] == STUDY else Studies(members)
