"""The compiled programs that nmjax keeps. Those least recently used are freed.

On a CPU each kernel of a program takes up memory maps, and Linux ends a process that has more than
65,530. JAX's own caches keep thousands of programs, but they let go of a function that has died. So
each program gets a jitted function of its own, and only this cache keeps that alive.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import cachetools
import jax

T = TypeVar("T")

# The cache's size is counted in operations. With JAX 0.10, each takes half a memory map or less.
_CAPACITY = 60_000
_LEAST = 100  # Even an empty program counts as this many.

_programs = cachetools.LRUCache[Hashable, tuple[Any, int]](_CAPACITY, lambda entry: entry[1])
_lock = threading.Lock()


def remembered(key: Hashable, make: Callable[[], T], operations: Callable[[], int]) -> T:
    """What `make` returned for this key, or else what it returns now."""
    with _lock:
        entry = _programs.get(key)
    if entry is None:
        entry = make(), min(_LEAST + operations(), int(_programs.maxsize) // 2)
        with _lock:
            _programs[key] = entry
    return entry[0]


def jax_settings() -> Hashable:
    """A value that changes with any setting of JAX that affects compiled code, for use in a key.

    JAX traces a function again exactly when such a setting has changed, so a trace will serve.
    """
    return _nothing.trace().jaxpr


@jax.jit
def _nothing() -> None:
    pass
