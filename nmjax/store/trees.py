"""The structure of a pytree of column names, as JSON."""

import collections
from collections.abc import Mapping
from typing import Any

import jax

from nmjax.core.space import PyTree


def to_json(names: PyTree) -> Any:
    """A class that is no list, tuple or dict is written as a dict of its children."""
    if names is None or isinstance(names, str):
        return names
    children = jax.tree.leaves_with_path(names, is_leaf=lambda node: node is not names)
    if type(names) in (list, tuple):
        return {type(names).__name__: [to_json(child) for _, child in children]}
    pairs = [[_key(entry), to_json(child)] for (entry,), child in children]
    is_named = isinstance(names, tuple) and hasattr(names, "_fields")
    return {"dict": pairs} | ({"namedtuple": type(names).__name__} if is_named else {})


def from_json(node: Any, known: Mapping[str, Any]) -> PyTree:
    """Undo `to_json`. A named tuple gets its class if that is `known`, and else a bare one."""
    if node is None or isinstance(node, str):
        return node
    if "dict" not in node:
        ((kind, children),) = node.items()
        return {"list": list, "tuple": tuple}[kind](from_json(child, known) for child in children)
    fields = {key: from_json(child, known) for key, child in node["dict"]}
    if "namedtuple" not in node:
        return fields
    if getattr(known.get(node["namedtuple"]), "_fields", None) == tuple(fields):
        return known[node["namedtuple"]](**fields)
    return collections.namedtuple("Stored", list(fields), rename=True)(*fields.values())


def _key(entry: Any) -> Any:
    key = getattr(entry, "key", getattr(entry, "idx", None))
    return key if type(key) in (int, str) else jax.tree_util.keystr((entry,), simple=True)
