"""Run a function of one start on many: `vmap` in blocks, or `lax.map`, with a thread per core."""

import itertools
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import joblib
import numpy as np

import nmjax

# The two of nmjax's own settings for XLA that can help a plain `vmap` too.
_TUNED_XLA = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_experimental_ynn_fusion_type": ""}


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def count(starts) -> int:
    return len(jax.tree.leaves(starts)[0])


def num_weights(starts) -> int:
    return sum(leaf[0].size for leaf in jax.tree.leaves(starts))


def rows(starts, first: int, last: int):
    return jax.tree.map(lambda leaf: leaf[first:last], starts)


def trials_per_call(problem: nmjax.Problem, starts) -> int:
    """A power of two that is enough to hide the cost of the call."""
    patterns = max((len(arg) for arg in problem.args if np.ndim(arg)), default=1)
    work = 2 ** math.ceil(math.log2(num_weights(starts) * patterns))
    return int(np.clip(2**19 // work, 1, 256) if on_cpu() else np.clip(2**29 // work, 1, 2**14))


def in_blocks(
    train: Callable[..., Any], block: int, per_call: int, tuned_xla: bool = False
) -> Callable[..., Any]:
    """`run(starts, *settings, seconds=)`, which begins no more calls once its time is up.

    A `block` of 1 is `lax.map`. Starts that would not fill a call are left out.
    """
    per_call = max(per_call, block)

    def train_many(starts, *settings):
        return jax.lax.map(
            lambda start: train(start, *settings), starts, batch_size=block if block > 1 else None
        )

    jitted = jax.jit(train_many, compiler_options=_TUNED_XLA if tuned_xla else None)
    x64, threads = jax.config.read("jax_enable_x64"), joblib.cpu_count() if on_cpu() else 1

    def run(starts, *settings, seconds: float = math.inf):
        deadline, firsts = time.perf_counter() + seconds, itertools.count(0, per_call)

        def work(_):
            parts = []
            with jax.enable_x64(x64):
                while (first := next(firsts)) + per_call <= count(starts):
                    part = jitted(rows(starts, first, first + per_call), *settings)
                    parts.append((first, jax.device_get(part)))
                    if time.perf_counter() > deadline:
                        break
            return parts

        with ThreadPoolExecutor(threads) as executor:
            parts = dict(itertools.chain(*executor.map(work, range(threads))))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *map(parts.get, sorted(parts)))

    return run
