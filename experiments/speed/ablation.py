"""Time per evaluation without each part of the tuned back end, divided by the time with it.

A part is switched off by patching it, so that the library itself needs no switches.
"""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import cachetools
import jax
import pandas as pd

import nmjax
from experiments.default_method import held_out
from experiments.speed import problems
from experiments.speed.timing import timed
from nmjax.compiler import cache
from nmjax.compiler.tuned import hoisting, kernels, lanes, options, products
from nmjax.pool import config

Switch = Callable[[], contextlib.AbstractContextManager[Any]]

_SECONDS = 1.0  # for each cell

# Each has enough trials to fill its pools many times. The first four get the lanes last.
PROBLEMS = {
    "parity": (nmjax.problems.parity, 4096),
    "sin·cos": (nmjax.problems.sincos, 1024),
    "Flax": (problems.flax_model, 128),
    "PINN": (held_out.oscillator, 256),
    "diabetes1": (nmjax.problems.diabetes, 256),
    "alphabet": (nmjax.problems.alphabet, 32),
    "checkerboard": (held_out.checkerboard, 64),
}


def _replacing(module: Any, name: str, replacement: Any) -> Switch:
    return lambda: mock.patch.object(module, name, replacement)


def _returning(module: Any, name: str, result: Any) -> Switch:
    return _replacing(module, name, lambda *args: result)


def _without_rule(primitive: str) -> Switch:
    """Leave a primitive to `jax.vmap`, with all those that share its rule."""
    rest = {name: rule for name, rule in lanes.RULES.items() if rule is not lanes.RULES[primitive]}
    return _replacing(lanes, "RULES", rest)


def _without_option(name: str, value: str | None = None) -> Switch:
    """Leave an option at XLA's default, or take one value out of the list that it holds."""
    original = options._cpu_options

    def changed(*args: Any) -> dict[str, Any]:
        chosen = original(*args)
        values = chosen.pop(name)
        if value is not None:
            chosen[name] = ",".join(other for other in values.split(",") if other != value)
        return chosen

    return _replacing(options, "_cpu_options", changed)


def _reduce_at_once(layout, array, axes, primitive="reduce_sum"):
    return kernels.REDUCTIONS[primitive][0](array, axes)


def _write_by_vmap(layout, rows, row, index):
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0)
    return jax.vmap(write, layout.axis, layout.axis)(rows, row, index)


RULES = {
    "Lanes last": _returning(config, "_suits_lanes_last", False),
    "Hoisting": _returning(hoisting, "_should_hoist", False),
    "Reusing common subexpressions": _returning(lanes, "_is_reusable", False),
    "Rule for elementwise operations": _without_rule("add"),
    "Rule for broadcasts": _without_rule("broadcast_in_dim"),
    "Rule for reshapes": _without_rule("reshape"),
    "Rule for concatenation": _without_rule("concatenate"),
    "Skipping an untaken branch": _without_rule("cond"),
    "Writing a row by select": _replacing(kernels, "_write_by_select", _write_by_vmap),
    "Writing a row lane by lane": _replacing(kernels, "_write_lane_by_lane", _write_by_vmap),
    "Barrier before a broadcast": _returning(lanes, "_materialise_before_broadcast", None),
    "Barrier on expensive terms": _returning(kernels, "materialise_if_expensive", None),
    "Barrier on repeated factors": _returning(products, "_materialise_if_repeated", None),
    "Keeping factors untiled": _returning(lanes, "_factors_of_products", set()),
    "Grouped sums": _replacing(kernels, "reduce", _reduce_at_once),
    "Products by sums": _returning(products, "_suits_sums", False),
    "Swapping factors for sums": _returning(products, "_should_swap_for_sums", False),
    "Swapping factors for the library": _returning(products, "_should_swap_for_library", False),
}

_PASSES = "xla_disable_hlo_passes"
# YNNPACK's kernels and the pass for small loops have no rows, as their defaults can crash.
OPTIONS = {
    "512-bit vectors": _without_option("xla_cpu_prefer_vector_width"),
    "Optimisation level 2": _without_option("xla_backend_optimization_level"),
    "Single-threaded Eigen": _without_option("xla_cpu_multi_thread_eigen"),
    "Region analysis of copies": _without_option("xla_cpu_copy_insertion_use_region_analysis"),
    "Memory-optimised schedule": _without_option("xla_cpu_scheduler_type"),
    "No parallel kernels": _without_option(_PASSES, "cpu-parallel-task-assigner"),
    "Keeping barriers": _without_option(_PASSES, "cse_barrier_expander"),
    "No tree reductions": _without_option(_PASSES, "tree_reduction_rewriter"),
}


class Variant:
    """A call of `run_trials` with one part switched off.

    nmjax's cache cannot tell patched programs apart, so each variant has a cache of its own.
    """

    def __init__(self, run: Callable[[], nmjax.Trials], switch: Switch = contextlib.nullcontext):
        self._run, self._switch = run, switch
        self._programs = cachetools.LRUCache(10**6)

    def __call__(self) -> nmjax.Trials:
        with self._switch(), mock.patch.object(cache, "_programs", self._programs):
            return self._run()

    def compile(self) -> str:
        """Make the first call, and return the text of the last program compiled: the pool's."""
        original = jax.stages.Lowered.compile
        with mock.patch("jax.stages.Lowered.compile", autospec=True, side_effect=original) as spy:
            self()
        return spy.call_args.args[0].as_text()


def slowdown(baseline: Variant, variant: Variant) -> float:
    """Time the two in turns, since a machine's speed drifts, and take the median of the ratios."""
    variant()
    ratios, deadline = [], time.perf_counter() + _SECONDS
    while len(ratios) < 3 or time.perf_counter() < deadline:
        ratios.append(_time_per_evaluation(variant) / _time_per_evaluation(baseline))
    return statistics.median(ratios)


def _time_per_evaluation(variant: Variant) -> float:
    """Variants round differently, so they do not make the same number of evaluations."""
    seconds, trials = timed(variant)
    return seconds / trials.num_evals.sum()


def column(problem: nmjax.Problem, trials: int) -> dict[str, float]:
    """A rule that changes nothing in this problem's program is not timed."""
    starts = nmjax.draw_starts(problem, trials)
    run = functools.partial(nmjax.run_trials, problem, starts=starts, backend="tuned")
    baseline = Variant(run)
    text = baseline.compile()
    ratios = {
        "Noise: nothing switched off": slowdown(baseline, Variant(run)),
        "The whole back end": slowdown(baseline, Variant(functools.partial(run, backend="vmap"))),
    }
    for name, switch in (RULES | OPTIONS).items():
        variant = Variant(run, switch)
        is_unused = variant.compile() == text and name in RULES
        ratios[name] = float("nan") if is_unused else slowdown(baseline, variant)
    return ratios


def table() -> pd.DataFrame:
    return pd.DataFrame({name: column(make(), trials) for name, (make, trials) in PROBLEMS.items()})
