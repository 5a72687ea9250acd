"""XLA's options for a pool. Its defaults suit large arrays and one program running at a time."""

import functools
from typing import Any

import jax

from nmjax.compiler.layout import Layout


def compiler_options(platform: str, layout: Layout, hides_long_sum: bool) -> dict[str, Any]:
    """Return the options for a pool, without any that the installed jaxlib does not know."""
    by_platform: dict[str, dict[str, Any]] = {
        "cpu": _cpu_options(layout, hides_long_sum),
        # This lets a step's many small kernels overlap. Do not also unroll loops into command
        # buffers: that fails, or is many times slower, if the loss or the method has its own loop.
        "gpu": {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"},
    }
    return dict(_known(tuple(by_platform.get(platform, {}).items())))


def _cpu_options(layout: Layout, hides_long_sum: bool) -> dict[str, Any]:
    skipped = [
        # Each core already runs a pool, so splitting a kernel among threads only adds overhead.
        "cpu-parallel-task-assigner",
        # This pass removes barriers before fusion. The rules and the guards rely on them.
        "cse_barrier_expander",
        # This pass compiles a tiny loop as one kernel, and can crash if the loop holds a barrier.
        "small-while-loop-hoisting",
    ]
    if not hides_long_sum:
        # This pass keeps a long sum accurate, but writes every term to memory. It is needed only
        # for a sum inside a loop or a branch, which `kernels.reduce` does not see.
        skipped.append("tree_reduction_rewriter")
    return {
        # By default XLA uses only half the width of AVX-512's registers.
        "xla_cpu_prefer_vector_width": 512,
        # Level 3 unrolls a loop over 32 lanes instead of vectorising it, and compiles more slowly.
        "xla_backend_optimization_level": 2,
        # YNNPACK's kernels are many times slower than XLA's own on small reductions, and in jaxlib
        # 0.10.2 they crash on some of ours.
        "xla_cpu_experimental_ynn_fusion_type": ""
        if layout.is_last
        else "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        "xla_cpu_multi_thread_eigen": False,
        # This lets XLA update most of the loop's state in place, where it would otherwise copy it.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        # This schedule reuses a buffer while it is still in the cache.
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_disable_hlo_passes": ",".join(skipped),
    }


@functools.cache
def _known(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    """Drop the options that jaxlib rejects, since they come and go between its releases."""
    try:
        jax.jit(lambda: None, compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return tuple(option for option in options if len(options) > 1 and _known((option,)))
    return options
