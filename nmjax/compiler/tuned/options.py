"""XLA's settings for a pool. Its defaults suit large arrays, and one program at a time."""

import functools
from typing import Any

import jax


def compiler_options(plan: Any) -> dict[str, Any]:
    """Those that this release of jaxlib knows."""
    if plan.layout.is_plain:
        return {}
    by_platform: dict[str, dict[str, Any]] = {
        "cpu": _cpu_options(plan),
        # Lets a step's many small kernels overlap. Do not also unroll loops into command buffers:
        # that fails, or is many times slower, if the loss or the method has a loop of its own.
        "gpu": {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"},
    }
    return dict(_known(tuple(by_platform.get(plan.platform, {}).items())))


def _cpu_options(plan: Any) -> dict[str, Any]:
    # Each core has its own pool. And our barriers must last until XLA has fused.
    skipped = ["cpu-parallel-task-assigner", "cse_barrier_expander"]
    if not plan.hides_long_sum:
        # It keeps a long sum accurate, as `kernels.reduce` does, but sends every term to memory.
        skipped.append("tree_reduction_rewriter")
    return {
        "xla_cpu_prefer_vector_width": 512,
        # Level 3 unrolls a loop over 32 lanes, and compiles more slowly.
        "xla_backend_optimization_level": 2,
        # YNNPACK's kernels are many times slower than XLA's own on small reductions, and in jaxlib
        # 0.10.2 they crash on some of ours.
        "xla_cpu_experimental_ynn_fusion_type": ""
        if plan.layout.is_last
        else "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        "xla_cpu_multi_thread_eigen": False,
        # These spare most copies of the loop's state, and reuse buffers while they are in cache.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_disable_hlo_passes": ",".join(skipped),
    }


@functools.cache
def _known(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    """Options come and go between releases of jaxlib, and an unknown one is an error."""
    try:
        jax.jit(lambda: None, compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return tuple(option for option in options if len(options) > 1 and _known((option,)))
    return options
