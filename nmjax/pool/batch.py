"""One method's trials of one problem, from checked arguments to `Trials`."""

import contextlib
import functools
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol

import jax
import numpy as np

from nmjax.compiler.staging import stage
from nmjax.core import checks, memory
from nmjax.core import trial_args as arguments
from nmjax.core.problem import Problem
from nmjax.methods.protocol import Rule
from nmjax.pool import devices
from nmjax.pool.compiled import BACKENDS, Design, Engine, compile_engine, design_engine
from nmjax.pool.presenting import presenter
from nmjax.pool.progress import progress_bar
from nmjax.pool.scheduler import Finished, run_pools
from nmjax.pool.starts import Starts
from nmjax.pool.table import NUMBER, Table
from nmjax.report.scoring import Aim
from nmjax.report.trials import Timing, Trials
from nmjax.solve import history as histories
from nmjax.solve.result import Result, result_of
from nmjax.solve.task import make_task
from nmjax.store import trees
from nmjax.store.folder import Columns, decode, encode

_TRIALS_TO_SHOW_ROUNDING = 2
_EVALS_TO_SHOW_ROUNDING = 20


class Saver(Protocol):
    """Keeps a table's trials as they end."""

    def tick(self) -> None:
        """Save, if that is due."""

    def save(self) -> None:
        """Save now."""


class Batch:
    """Checked and traced when it is made, so that errors come before anything is compiled."""

    def __init__(
        self,
        problem: Problem,
        rule: Rule,
        starts: Starts,
        history: Any,
        keep_params: bool,
        backend: str,
    ) -> None:
        self._compile_seconds = 0.0
        self.problem, self.starts = problem, starts
        self.keep_params = checks.flag("keep_params", keep_params)
        checks.choice("backend", backend, dict.fromkeys(BACKENDS))
        self._backend = backend
        self.aim = Aim.of(problem, bool(starts.own), starts.space.size)
        self._own = arguments.shapes_of_one(starts.own)
        with self._compiling():
            self.task = make_task(problem, rule, starts.space, np.uint32(starts.seed), history)
            self._design = design_engine(self.task, self._own, starts.count, backend)
            run = self._design.programs.start.output
            self._present = stage(result_of, (self.task,), run.outcome, self._own)
        entry = run.recorder and run.recorder.entry
        self.row = vars(self._present.output) | {"history": entry}
        self.step_program = self._design.programs.advance
        self.names = trees.names_of(self.row)
        self._check_fits()

    def run(
        self, label: str = "", table: Table | None = None, saver: Saver | None = None
    ) -> Trials:
        """Run the trials that `table` lacks."""
        count = self.starts.count
        table = table or Table(count, self.keep_params)
        share = np.arange(count, dtype=np.int32)[devices.share_of(count)]
        numbers, is_whole = share[~table.is_done[share]], not table.is_done.any()
        engine = self._compiled(self._design, len(numbers))
        began = time.perf_counter()
        if len(numbers):
            with progress_bar(label, len(share), len(share) - len(numbers)) as bar:

                def deliver(part: Columns) -> None:
                    table.add(part)
                    bar.update(len(part[NUMBER]))
                    if saver is not None:
                        saver.tick()

                try:
                    self._run(engine, numbers, deliver)
                finally:
                    if saver is not None:
                        saver.save()
        if jax.process_count() > 1:
            for message in devices.from_the_others(encode(table.part(share))):
                table.add(decode(message))
        timing = Timing(time.perf_counter() - began, self._compile_seconds) if is_whole else None
        backend = "vmap" if engine.plan.layout.is_plain else "tuned"
        ran_on = backend if engine.pools else None
        return Trials.of(self.names, *table.first(count), self.aim, timing, ran_on)

    def keep_only(self, fields: Collection[str]) -> None:
        """Leave the other fields of the results None, as for a store that does not hold them."""
        self.row = {name: row if name in fields else None for name, row in self.row.items()}
        self.names = trees.names_of(self.row)

    def probe(self, numbers: np.ndarray, max_evals: int, as_among: int) -> Columns:
        """Run some trials on a short budget, in the pool that `as_among` trials would get."""
        task = self.task._replace(max_evals=np.int32(min(max_evals, self.aim.max_evals)))
        with self._compiling():
            design = design_engine(task, self._own, as_among, self._backend)
        parts: list[Columns] = []
        self._run(self._compiled(design, len(numbers)), numbers.astype(np.int32), parts.append)
        parts = [part for part in parts if len(part[NUMBER])]
        order = np.argsort(np.concatenate([part[NUMBER] for part in parts]))
        names = jax.tree.leaves(self.names | {"history": None})
        return {name: np.concatenate([part[name] for part in parts])[order] for name in names}

    def make_repeatable(self) -> None:
        """Make each trial's bits the same whichever others run with it, as resuming needs.

        They mostly are. But a matrix library may round the edges of a product its own way, and
        then a trial must always run in one lane. That is slower, so see whether it is needed.
        """
        plan = self._design.plan
        for number in range(min(self.starts.count, _TRIALS_TO_SHOW_ROUNDING)):
            copies = self.probe(
                np.full(plan.lanes, number), _EVALS_TO_SHOW_ROUNDING, self.starts.count
            )
            if any(rows[1:].tobytes() != rows[:-1].tobytes() for rows in copies.values()):
                self._design = self._design._replace(plan=plan._replace(is_pinned=True))
                return

    def _compiled(self, design: Design, trials: int) -> Engine:
        with self._compiling():
            _ = self._presenter
            self.starts.compile()
            return compile_engine(design, trials)

    def _run(self, engine: Engine, numbers: np.ndarray, deliver: Callable[[Columns], None]) -> None:
        present = self._presenter
        names = jax.tree.leaves(self.names)

        def deliver_columns(finished: Finished) -> None:
            columns = {}
            if len(finished.numbers):
                fields = vars(present(finished)) | {"history": finished.history}
                kept = {k: field for k, field in fields.items() if self.row[k] is not None}
                columns = dict(zip(names, jax.tree.leaves(kept), strict=True))
            deliver(columns | {NUMBER: finished.numbers})

        run_pools(engine, self.starts, numbers, deliver_columns)

    @functools.cached_property
    def _presenter(self) -> Callable[[Finished], Result]:
        return presenter(self.task, self._design, self._present)

    def _check_fits(self) -> None:
        count, available = self.starts.count, memory.host_memory()
        row = self.row | {"history": None} | ({} if self.keep_params else {"params": None})
        size = count * (memory.size_of(row) + 16)  # with the numbers of the trials
        way_out = "Pass `keep_params=False`, or run fewer." if self.keep_params else "Run fewer."
        memory.require(size, available, f"The results of {count:,} trials", way_out)
        if self.row["history"] is not None:
            histories.check_fits(self.row["history"], count, self.aim.max_evals, available - size)

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._compile_seconds += time.perf_counter() - began
