"""Results as named columns, with a row for each trial: the form that is collected and stored."""

import collections
import io

import jax
import numpy as np

from nmjax.core.space import PyTree

Columns = dict[str, np.ndarray]


def names_of(tree: PyTree) -> PyTree:
    """The same structure, with a distinct name such as "params.0.1" in place of each array."""
    leaves, structure = jax.tree.flatten_with_path(tree)
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]
    seen: collections.Counter[str] = collections.Counter()
    for i, name in enumerate(names):  # keys may hold dots themselves, and so clash
        seen[name] += 1
        names[i] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return jax.tree.unflatten(structure, names)


def encode(columns: Columns) -> bytes:
    """As an .npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **columns)
    return buffer.getvalue()


def decode(contents: bytes) -> Columns:
    """Undo `encode`."""
    with np.load(io.BytesIO(contents), allow_pickle=False) as arrays:
        return dict(arrays)
