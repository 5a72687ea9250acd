"""Find the NumPy data that a user's function may read, beside its arguments."""

import collections
import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from nmjax.compiler.staging import is_sealed

_MOST_VISITED = 500  # objects, the nearest first, so that a large web of them costs little


def arrays_around(named: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays that these things hold or name, each under the name that a user would write."""
    waiting = collections.deque(named.items())
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MOST_VISITED:
        name, thing = waiting.popleft()
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing  # kept alive, so that no other object takes its id
        if isinstance(thing, np.ndarray) or type(thing).__name__ == "Series" or _is_numbers(thing):
            if (array := np.asarray(thing)).dtype.kind in "iufc":
                yield name, array
        else:
            waiting += itertools.islice(_parts(name, thing), _MOST_VISITED)


def _is_numbers(thing: Any) -> bool:
    return type(thing) is list and all(isinstance(item, int | float) for item in thing)


def _parts(name: str, thing: Any) -> Iterator[tuple[str, Any]]:
    """Only by reading containers and fields, since a user's other objects may do work if asked."""
    if isinstance(thing, dict) or type(thing).__name__ == "DataFrame":
        yield from ((f"{name}[{key!r}]", part) for key, part in thing.items())
    elif isinstance(thing, list | tuple):
        yield from ((f"{name}[{i}]", part) for i, part in enumerate(thing))
    elif isinstance(thing, functools.partial):
        yield from ((f"{name}.{key}", getattr(thing, key)) for key in ("func", "args", "keywords"))
    elif inspect.ismethod(thing):
        yield from [(name, thing.__func__), ("self", thing.__self__)]
    elif inspect.isfunction(thing):
        # A library's functions read no data of the user's, unless they are handed it.
        for variable, value in _variables(thing).items():
            if not inspect.isfunction(value) or value.__globals__ is thing.__globals__:
                yield variable, value
    elif not isinstance(thing, type | types.ModuleType) and not is_sealed(thing):
        # A jitted function has the one that it wraps among its fields.
        yield from ((f"{name}.{key}", part) for key, part in getattr(thing, "__dict__", {}).items())


def _variables(function: Any) -> dict[str, Any]:
    """The globals, the variables of enclosing functions and the defaults that it may read."""
    code = function.__code__
    found = {name: function.__globals__.get(name) for name in _names_in(code)}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    names = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
    return found | defaults | (function.__kwdefaults__ or {})


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)
