"""What a store records of how its trials are made, so that no others are mixed with them.

Each aspect may have a plain `value`, and a digest of its traced `code`. Other releases of the
libraries trace differently, and a trace does not show all that code does, such as a callback's
answers. So a probe is always run too.
"""

import functools
import hashlib
import importlib.metadata
import zlib
from typing import Any

import jax
import numpy as np

from nmjax.compiler.fingerprint import contents_of, digest
from nmjax.compiler.staging import Program
from nmjax.core import trial_args as arguments
from nmjax.core.inputs import as_array, is_data
from nmjax.core.status import Status
from nmjax.pool.batch import Batch
from nmjax.pool.table import NUMBER
from nmjax.solve.model import model_of
from nmjax.solve.objective import make_objective
from nmjax.store import trees
from nmjax.store.folder import Columns, Folder, Json, StoreError

INPUTS = "inputs_crc32"
_PROBED_TRIALS = 3
_PROBED_EVALS = 5
_RANDOM_SETTINGS = "jax_default_prng_impl", "jax_threefry_partitionable"
_IN_WORDS = {
    "random numbers": f"random numbers, as set by {' and '.join(_RANDOM_SETTINGS)}",
    "loss": "loss, or the data that it reads",
    "inputs": "per-trial data or given starts",
    "columns": "results' names or shapes",
}


def releases() -> Json:
    """Of the libraries whose code is traced."""
    return {name: importlib.metadata.version(name) for name in ("nmjax", "jax", "optax")}


class Signature:
    """That of one batch."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._releases = batch, releases()
        self._probe = functools.cache(functools.partial(_probe, batch))
        problem, task, starts = batch.problem, batch.task, batch.starts
        model, own, _ = model_of(problem, starts.space)
        loss = make_objective(model, own, starts.space, ("grad",)).program
        values = {
            "dtype": sorted({str(dtype) for dtype in starts.space.dtypes}),
            "params": [jax.tree.leaves(batch.names["params"]), [*map(list, starts.space.shapes)]],
            "seed": starts.seed,
            "random numbers": [getattr(jax.config, name) for name in _RANDOM_SETTINGS],
            "goal": batch.aim.goal,
            "max_evals": batch.aim.max_evals,
            "gtol": batch.aim.gtol,
            "patience": None if problem.validation is None else int(problem.patience),
            "has_aux": problem.has_aux,
            "history": task.history,
            "keep_params": batch.keep_params,
            "bounds": task.bounds and _digest_of_data(task.bounds),
            "data": _digest_of_data(arguments.split(tuple(problem.args))[0]),
        }
        # An aspect that follows from another comes after it.
        self.of_problem: Json = {name: {"value": value} for name, value in values.items()} | {
            "starts": {
                "value": "given" if starts.given else "drawn",
                "code": _digest_of_code(starts.init),
            },
            "loss": {"code": _digest_of_code(loss, task.aux)},
        }
        numbers = [str(leaf) for leaf in jax.tree.leaves(task.rule) if np.isscalar(leaf)]
        self._of_method = {
            "method": {"value": numbers, "code": _digest_of_code(batch.step_program)}
        }
        self._columns = _columns(batch)

    def contents(self) -> Json:
        """For the manifest of a new store."""
        batch = self._batch
        return {
            "aim": {k: x for k, x in batch.aim._asdict().items() if k != "num_weights"},
            "fields": {field: trees.to_json(names) for field, names in batch.names.items()},
            "columns": self._columns,
            "statuses": [str(status) for status in Status],
            "identity": self.of_problem | self._of_method,
            "probe": {"as_among": batch.starts.count} | self._probe(batch.starts.count),
        }

    def inputs(self, numbers: np.ndarray) -> Columns:
        """A checksum of what the user gave each trial alone, so that more trials can be added."""
        starts = self._batch.starts
        if not (tables := [*starts.own_rows(numbers), *starts.given_rows(numbers)]):
            return {}
        rows = (b"".join(table[i].tobytes() for table in tables) for i in range(len(numbers)))
        return {INPUTS: np.fromiter(map(zlib.crc32, rows), np.uint32)}

    def check(self, folder: Folder, is_own: bool = True) -> None:
        """Refuse a store of other trials. Unless it `is_own`, it may be of another method."""
        stored = folder.contents
        self.check_aspects(folder, self.of_problem | (self._of_method if is_own else {}))
        if is_own and stored["columns"] != self._columns:
            raise _refusal(folder, "columns")
        for part in folder.parts() if self.inputs(np.arange(1)) else ():
            is_wanted = part[NUMBER] < self._batch.starts.count
            if np.any(self.inputs(part[NUMBER][is_wanted])[INPUTS] != part[INPUTS][is_wanted]):
                raise _refusal(folder, "inputs")
        if "probe" in stored:
            probe = self._probe(stored["probe"]["as_among"])
            for name in ["starts", "loss"] + ["method"] * is_own:
                if not _agree(stored["probe"][name], probe[name]):
                    raise _refusal(folder, name)

    def check_aspects(self, folder: Folder, aspects: Json) -> None:
        """The part of `check` that runs nothing."""
        traces_alike = folder.contents["releases"] == self._releases
        for name, new in aspects.items():
            old = folder.contents["identity"].get(name, new)  # an earlier release may lack it
            if old.get("value") != new.get("value"):
                shown = f" ({old.get('value')}, not {new['value']})"
                raise _refusal(folder, name, shown if len(shown) < 40 else "")
            if traces_alike and old.get("code") != new.get("code"):
                raise _refusal(folder, name)


def _refusal(folder: Folder, name: str, detail: str = "") -> StoreError:
    return StoreError(
        f"The store at {folder.path} holds other trials: it differs in its "
        f"{_IN_WORDS.get(name, name)}{detail}. It is unchanged. Make the call that made it, or "
        "give another `store`."
    )


def _columns(batch: Batch) -> Json:
    columns = {}
    for name, row in zip(*map(jax.tree.leaves, (batch.names, batch.row)), strict=True):
        if getattr(row.dtype, "isbuiltin", 0) != 1:
            raise TypeError(f"NumPy cannot store `{name}`, which is {row.dtype}. Cast it.")
        columns[name] = {"dtype": str(row.dtype), "shape": list(row.shape)}
    return columns


def _probe(batch: Batch, as_among: int) -> Json:
    """The first trials at their starts and after a few steps. Other machines round differently."""
    first = np.arange(min(_PROBED_TRIALS, batch.starts.count, as_among))
    at_start, later = (batch.probe(first, evals, as_among) for evals in (1, _PROBED_EVALS))

    def sizes(*fields: str) -> np.ndarray:
        names = jax.tree.leaves([batch.names[field] for field in fields])
        return np.array(
            [np.abs(at_start[name] * 1.0).reshape(len(first), -1).sum(1) for name in names]
        ).T

    def within(numbers: np.ndarray, rtol: float, least: Any = 0) -> Json:
        parts = {"numbers": numbers, "tolerances": rtol * (np.abs(numbers) + least)}
        return {key: [*map(str, part.ravel())] for key, part in parts.items()}  # JSON has no NaN

    return {
        "starts": within(sizes("params").sum(axis=1), 1e-5),
        "loss": within(sizes("value", "validation", "aux"), 1e-4),
        "method": within(later["value"], 1e-2, 1e-3 * np.abs(at_start["value"])),
    }


def _agree(old: Json, new: Json) -> bool:
    triples = zip(old["numbers"], new["numbers"], old["tolerances"], strict=False)
    return all(a == b or abs(float(a) - float(b)) <= float(within) for a, b, within in triples)


def _digest_of_data(tree: Any) -> str:
    """Of the numbers as JAX sees them, in whatever container they came."""
    hasher = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if not is_data(leaf):
            hasher.update(digest(leaf).encode())
            continue
        array = leaf if isinstance(leaf, jax.Array) else as_array(leaf)
        if isinstance(array, np.ndarray):
            array = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        hasher.update(f"{array.dtype}{array.shape}".encode() + contents_of(array))
    return hasher.hexdigest()


def _digest_of_code(*programs: Program | None) -> str:
    return digest([p and (p.code.fingerprint, _digest_of_data(p.data)) for p in programs])
