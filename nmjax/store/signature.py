"""What a store records of how its trials were made, so that no others are mixed with them.

Each aspect of that may have a plain `value`, and a digest of its traced `code`. Other releases of
the libraries trace differently, and a trace does not show everything, such as what a callback
returns. So a few trials are also run, as a probe.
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
from nmjax.core.columns import Columns
from nmjax.core.inputs import as_array, is_data
from nmjax.core.status import Status
from nmjax.pool.batch import Batch
from nmjax.pool.table import NUMBER
from nmjax.report.scoring import Aim
from nmjax.store import probes, trees
from nmjax.store.folder import Folder, Json, StoreError

INPUTS = "inputs_crc32"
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
    """The aspects of one batch, and the checks of a store against them."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._releases = batch, releases()
        self._probe = functools.cache(functools.partial(probes.probe, batch))
        traced, solver, space = batch.problem, batch.solver, batch.problem.space
        self._aim = aim = Aim.of(traced)
        bounds, patience = traced.coordinates.bounds, solver.limits.patience
        values = {
            "dtype": sorted({str(dtype) for dtype in space.dtypes}),
            "params": [jax.tree.leaves(batch.names["params"]), [*map(list, space.shapes)]],
            "seed": batch.starts.seed,
            "random numbers": [getattr(jax.config, name) for name in _RANDOM_SETTINGS],
            "goal": aim.goal,
            "max_evals": aim.max_evals,
            "gtol": aim.gtol,
            "patience": None if patience is None else int(patience),
            "has_aux": traced.problem.has_aux,
            "history": solver.history,
            "keep_params": batch.keep_params,
            "bounds": bounds and _digest_of_data(bounds),
            "data": _digest_of_data(traced.args),
        }
        # The first difference is the one reported, so an aspect comes after those it depends on.
        self.of_problem: Json = {name: {"value": value} for name, value in values.items()} | {
            "starts": {
                "value": "given" if batch.starts.given else "drawn",
                "code": _digest_of_code(traced.init),
            },
            "loss": {"code": _digest_of_code(traced.measure()[1], traced.aux)},
        }
        numbers = [str(leaf) for leaf in jax.tree.leaves(solver.rule) if np.isscalar(leaf)]
        self._of_method = {
            "method": {"value": numbers, "code": _digest_of_code(batch.programs.step)}
        }
        self._columns = _columns(batch)

    def contents(self) -> Json:
        """For the manifest of a new store."""
        batch = self._batch
        return {
            "aim": {k: x for k, x in self._aim._asdict().items() if k != "num_weights"},
            "fields": {field: trees.to_json(names) for field, names in batch.names.items()},
            "columns": self._columns,
            "statuses": [str(status) for status in Status],
            "identity": self.of_problem | self._of_method,
            "probe": {"as_among": batch.starts.count} | self._probe(batch.starts.count),
        }

    def inputs(self, numbers: np.ndarray) -> Columns:
        """A checksum of what the user gave each trial alone, so that more trials can be added."""
        starts = self._batch.starts
        if not (tables := [*starts.trial_args(numbers), *starts.given_rows(numbers)]):
            return {}
        rows = (b"".join(table[i].tobytes() for table in tables) for i in range(len(numbers)))
        return {INPUTS: np.fromiter(map(zlib.crc32, rows), np.uint32)}

    def check(self, folder: Folder, is_same_method: bool = True) -> None:
        """Refuse a store of other trials. A study also checks those of its other methods."""
        stored = folder.contents
        self.check_aspects(folder, self.of_problem | (self._of_method if is_same_method else {}))
        if is_same_method and stored["columns"] != self._columns:
            raise _refusal(folder, "columns")
        for part in folder.parts() if self.inputs(np.arange(1)) else ():
            is_wanted = part[NUMBER] < self._batch.starts.count
            if np.any(self.inputs(part[NUMBER][is_wanted])[INPUTS] != part[INPUTS][is_wanted]):
                raise _refusal(folder, "inputs")
        if "probe" in stored:
            probe = self._probe(stored["probe"]["as_among"])
            for name in ["starts", "loss"] + ["method"] * is_same_method:
                if not probes.agree(stored["probe"][name], probe[name]):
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
    for name, row in zip(*map(jax.tree.leaves, (batch.names, batch.fields)), strict=True):
        if getattr(row.dtype, "isbuiltin", 0) != 1:
            raise TypeError(f"NumPy cannot store `{name}`, which is {row.dtype}. Cast it.")
        columns[name] = {"dtype": str(row.dtype), "shape": list(row.shape)}
    return columns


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
