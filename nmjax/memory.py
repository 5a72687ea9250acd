"""Refuse at once what would later get the process killed."""

import math
import os
from typing import Any

import jax


def host_memory() -> float:
    """The bytes that this machine has in all."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def device_memory() -> float:
    """The bytes that the default device has in all."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_memory()


def size_of(tree: Any) -> int:
    """The bytes in a pytree of arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def require(size: float, memory: float, what: str, way_out: str) -> None:
    """Insist that `what`, of `size` bytes, fits."""
    if size > memory:
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB, and there are {memory / 2**30:,.1f} GiB "
            f"of memory. {way_out}"
        )
