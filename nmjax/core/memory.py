"""Refuse at once what would later get the process killed."""

import functools
import math
from typing import Any

import jax


@functools.cache
def host_memory() -> float:
    """The bytes that this process's container or job may take, or else all the machine's."""
    import proclimits  # noqa: PLC0415 (slow to import)

    budget = proclimits.get_memory_budget()
    return budget.limit if budget else proclimits.get_machine_memory_bytes() or math.inf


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
