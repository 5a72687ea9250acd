"""One rule's trials of one problem: trace them, size and compile their pools, and run them."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from nmjax.compiler.cost import estimate_cost
from nmjax.compiler.staging import stage
from nmjax.core import checks, memory
from nmjax.core.columns import Columns, names_of
from nmjax.core.space import PyTree
from nmjax.methods.protocol import Rule
from nmjax.pool.compiled import CompiledPool, compile_pools
from nmjax.pool.config import PoolConfig, choose_config
from nmjax.pool.devices import local_devices, pool_devices
from nmjax.pool.loop import Programs
from nmjax.pool.results import Finished, results_function
from nmjax.pool.scheduler import run_pools
from nmjax.pool.starts import Starts
from nmjax.pool.table import NUMBER
from nmjax.solve import history
from nmjax.solve.result import Result, result_of

_BACKENDS = dict.fromkeys(["auto", "tuned", "vmap"])
_COPIES = 3  # of a pool's state: the empty one, and those before and after a call


class Batch:
    """It is checked and traced when it is made, so that errors come before anything is compiled.

    Attributes:
        fields: the shapes of one trial's result, by field. A field that is None is not collected.
        compile_seconds: the time spent so far on tracing and compiling.
    """

    def __init__(
        self, starts: Starts, rule: Rule, record: Any, keep_params: bool, backend: str
    ) -> None:
        checks.choice("backend", backend, _BACKENDS)
        self.starts, self.problem, self._backend = starts, starts.problem, backend
        self.keep_params, self.compile_seconds = checks.flag("keep_params", keep_params), 0.0
        with self._compiling():
            self.solver = self.problem.solver(rule, record)
            self.programs = Programs.of(self.solver, self.problem.trial_shapes)
            self._run = run = self.programs.start.output
            self._result = stage(result_of, (self.solver,), run.outcome, run.trial_args)
            self.config, self._devices = self._configure(starts.count)
        self.fields = vars(self._result.output) | {"history": run.recorder and run.recorder.entry}
        self._check_results_fit()

    @property
    def names(self) -> dict[str, PyTree]:
        """`fields`, with the name of each array's column in place of its shape."""
        return names_of(self.fields)

    def compile(
        self, trials: int, max_evals: int | None = None, as_among: int | None = None
    ) -> list[CompiledPool]:
        """As many pools as this many trials can fill.

        To check a store, a few trials are run with a smaller `max_evals`, in the pools that
        `as_among` trials would get.
        """
        with self._compiling():
            programs, limits = self.programs, self.solver.limits
            if max_evals is not None:
                limits = limits._replace(
                    max_evals=np.minimum(limits.max_evals, np.int32(max_evals))
                )
                programs = Programs.of(self.solver._replace(limits=limits), self._run.trial_args)
            config, devices = self.config, self._devices
            if as_among is not None:
                config, devices = self._configure(as_among)
            # These are compiled now, under this thread's JAX settings, for the pools' threads.
            _ = self._results, self.starts.weights
            return compile_pools(programs, config, devices, trials, self._backend == "auto")

    def run(
        self, pools: list[CompiledPool], numbers: np.ndarray, collect: Callable[[Columns], None]
    ) -> None:
        """Run the trials of these numbers, and `collect` their results as they end."""
        names = jax.tree.leaves(self.names)

        def collect_columns(finished: Finished) -> None:
            columns = {}
            if len(finished.numbers):
                fields = vars(self._results(finished)) | {"history": finished.history}
                kept = {k: field for k, field in fields.items() if self.fields[k] is not None}
                columns = dict(zip(names, jax.tree.leaves(kept), strict=True))
            collect(columns | {NUMBER: finished.numbers})

        run_pools(pools, self.starts, numbers.astype(np.int32), collect_columns)

    def _configure(self, trials: int) -> tuple[PoolConfig, list[jax.Device]]:
        """The shape of the pools for this many trials, and a device for each pool."""
        # A history is left out of the estimate, so that recording one changes no result.
        cost = estimate_cost(self.programs.measure.code, self._run._replace(recorder=None))
        devices = pool_devices()
        is_cpu = devices[0].platform == "cpu"
        each = (
            trials if is_cpu else math.ceil(trials / (len(local_devices()) * jax.process_count()))
        )
        config = choose_config(devices[0].platform, each, cost)
        if self._backend == "vmap":
            config = config._replace(backend=config.backend.plain())
        # A callback may be slow, and Ctrl-C has to wait for the next refill.
        if self.programs.measure.code.calls_back():
            config = config._replace(ticks=1)
        size = 4 * config.lanes * (_COPIES * cost.state + cost.largest)
        available = memory.device_memory()
        memory.require(
            size,
            available,
            f"The state and the largest array of {config.lanes:,} trial(s)",
            "Use a method that keeps less, such as `nmjax.lbfgs()`, or a smaller model or data "
            "set.",
        )
        if is_cpu:  # Its pools share one memory.
            devices = devices[: int(min(available / size, math.ceil(trials / config.lanes)))]
        return config, devices

    def _check_results_fit(self) -> None:
        count, available = self.starts.count, memory.host_memory()
        row = self.fields | {"history": None} | ({} if self.keep_params else {"params": None})
        size = count * (memory.size_of(row) + 16)  # with the numbers of the trials
        way_out = "Pass `keep_params=False`, or run fewer." if self.keep_params else "Run fewer."
        memory.require(size, available, f"The results of {count:,} trials", way_out)
        if (entry := self.fields["history"]) is not None:
            history.check_fits(entry, count, int(self.solver.limits.max_evals), available - size)

    @functools.cached_property
    def _results(self) -> Callable[[Finished], Result]:
        return results_function(self.solver, self._result, self._run, self.config)

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.compile_seconds += time.perf_counter() - began
