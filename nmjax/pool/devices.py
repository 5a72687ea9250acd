"""Which devices run pools, and which of the trials fall to this process."""

import functools
from collections.abc import Iterator

import jax
import numpy as np


def local_devices() -> list[jax.Device]:
    """This process's devices, unless `jax.default_device` has chosen one."""
    (default,) = jax.device_put(0).devices()
    is_chosen = isinstance(jax.config.jax_default_device, jax.Device)  # type: ignore[attr-defined]
    return [default] if is_chosen else jax.local_devices(backend=default.platform)


def pool_devices() -> list[jax.Device]:
    """A device for each pool. An accelerator runs one pool, and a CPU runs one on each core."""
    devices = local_devices()
    if devices[0].platform != "cpu":
        return devices
    return [devices[i % len(devices)] for i in range(max(_usable_cores(), len(devices)))]


@functools.cache
def _usable_cores() -> int:
    """Within the process's affinity and its container's quota."""
    from joblib import cpu_count  # noqa: PLC0415 (slow to import)

    return cpu_count()


def share_of(count: int) -> slice:
    """The trials that this process runs."""
    return slice(jax.process_index(), count, jax.process_count())


def from_the_others(message: bytes) -> Iterator[bytes]:
    """Exchange a message with every other process of `jax.distributed`, however late it comes."""
    from jax.experimental.multihost_utils import (  # noqa: PLC0415 (seldom needed)
        live_devices,
        process_allgather,
    )

    # A gather gives up on a process that is 30 seconds late. Leaving this block waits on JAX's
    # coordinator instead, for as long as the others are alive.
    if jax.distributed.is_initialized():  # the hosts of a TPU pod can do without one
        with live_devices(jax.devices()):
            pass
    sizes = process_allgather(np.array([len(message)], np.int64).view(np.uint8)).view(np.int64)
    messages = process_allgather(np.frombuffer(message.ljust(sizes.max()), np.uint8))
    for process, (padded, (size,)) in enumerate(zip(messages, sizes, strict=True)):
        if process != jax.process_index():
            yield padded[:size].tobytes()
