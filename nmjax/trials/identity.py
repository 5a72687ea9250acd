"""What a store records of how its trials are made, so that no others are mixed with them.

Each aspect may have a plain `value`, a digest of its traced `code`, and the numbers of a `probe`.
Other releases of the libraries trace differently, and then the other two must do.
"""

import hashlib
import importlib.metadata
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nmjax import arguments
from nmjax.fingerprint import digest
from nmjax.solve.model import model_of
from nmjax.solve.objective import make_objective
from nmjax.staging import Program
from nmjax.storage import trees
from nmjax.storage.folder import Json, StoreError
from nmjax.trials.batch import Batch
from nmjax.trials.starts import Starts

METHOD = "method"
_PROBED_TRIALS = 3
_PROBED_EVALS = 6


def releases() -> Json:
    """Of the libraries whose code is traced."""
    return {name: importlib.metadata.version(name) for name in ("nmjax", "jax", "optax")}


def identity_of(batch: Batch) -> Json:
    """The aspects, by name. One that follows from another comes after it."""
    problem, task, starts = batch.problem, batch.task, batch.starts
    space, first = starts.space, np.arange(min(_PROBED_TRIALS, starts.count))
    model, own, _ = model_of(problem, space)
    values = {
        "dtype": [str(dtype) for dtype in sorted(set(space.dtypes), key=str)],
        "params": [trees.to_json(batch.names["params"]), [list(shape) for shape in space.shapes]],
        "seed": starts.seed,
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
    start_losses = batch.probe(first, 1)["value"]
    loss = make_objective(model, own, space, ("grad",)).program
    return {name: {"value": value} for name, value in values.items()} | {
        "starts": {
            "value": "given" if starts.are_given else "drawn",
            "code": _digest_of_code(starts.init),
            "probe": _probe(np.abs(starts.weights(first)).sum(axis=1, dtype=float), 1e-5),
        },
        "per-trial data or given starts": {"probe": _probe(inputs_of(starts, first), 0)},
        "loss or the data that it reads": {
            "code": _digest_of_code(loss, task.aux),
            "probe": _probe(start_losses, 1e-4),
        },
        METHOD: {
            "value": _describe(task.rule),
            "code": _digest_of_code(batch.step_program),
            "probe": _probe(batch.probe(first, _PROBED_EVALS)["value"], 1e-2, start_losses),
        },
    }


def inputs_of(starts: Starts, numbers: np.ndarray) -> np.ndarray | None:
    """A checksum for each trial of what the user gave it alone, so that more can be added."""
    tables = [*starts.own_rows(numbers), *([starts.weights(numbers)] if starts.are_given else [])]
    if not tables:
        return None
    rows = zip(*tables, strict=True)
    return np.array(
        [zlib.crc32(b"".join(map(np.ndarray.tobytes, map(np.asarray, row)))) for row in rows],
        np.uint32,
    )


def check_same(stored: Json, wanted: Json, where: Any) -> None:
    """Refuse a store of other trials, naming the first aspect in which they differ."""
    if stored["kind"] != wanted["kind"]:
        raise StoreError(f"The store at {where} holds {stored['kind']}, not {wanted['kind']}.")
    traces_alike = stored["releases"] == wanted["releases"]
    for name, new in wanted["identity"].items():
        old = stored["identity"][name]
        if old.get("value") != new.get("value"):
            shown = f" ({old['value']}, not {new['value']})"
            raise refusal(where, name, shown if len(shown) < 60 else "")
        if (traces_alike and old.get("code") != new.get("code")) or not _agree(old, new):
            raise refusal(where, name)


def refusal(where: Any, name: str, detail: str = "") -> StoreError:
    """The error for a store that differs in this aspect."""
    return StoreError(
        f"The store at {where} holds other trials: it differs in its {name}{detail}. It is "
        "unchanged. Make the call that made it, or give another `store`."
    )


def _probe(numbers: Any, rtol: float, scales: Any = None) -> Json | None:
    """Other machines round differently, so each number has a tolerance. JSON has no NaN."""
    if numbers is None:
        return None
    numbers = np.asarray(numbers, float)
    tolerances = rtol * (np.abs(numbers) + (0 if scales is None else 1e-3 * np.abs(scales)))
    return {"numbers": list(map(str, numbers)), "tolerances": list(map(str, tolerances))}


def _agree(old: Json, new: Json) -> bool:
    if not old.get("probe") or not new.get("probe"):
        return old.get("probe") == new.get("probe")
    triples = zip(old["probe"]["numbers"], *new["probe"].values(), strict=False)
    return all(a == b or abs(float(a) - float(b)) <= float(within) for a, b, within in triples)


def _digest_of_data(tree: Any) -> str:
    """Of the numbers as JAX sees them, in whatever container they came."""
    hasher = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        array = np.asarray(leaf if hasattr(leaf, "__array__") or np.isscalar(leaf) else "")
        if array.dtype.kind in "iufc":
            array = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        hasher.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return hasher.hexdigest()


def _digest_of_code(*programs: Program | None) -> str:
    return digest([p and (p.code.fingerprint, _digest_of_data(p.data)) for p in programs])


def _describe(part: Any) -> str:
    """A rule's classes and settings. Of other people's functions, nothing can be said."""
    if isinstance(part, tuple):
        return f"{type(part).__name__}({', '.join(map(_describe, part))})"
    return "..." if callable(part) or not (part is None or np.isscalar(part)) else str(part)
