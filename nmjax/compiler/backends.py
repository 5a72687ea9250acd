"""The two ways to run one trial's programs on many lanes at once."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import jax

from nmjax.compiler.layout import Layout
from nmjax.compiler.staging import Code, Program
from nmjax.compiler.tuned.hoisting import hoisted
from nmjax.compiler.tuned.lanes import map_lanes
from nmjax.compiler.tuned.options import compiler_options
from nmjax.core.space import PyTree


@dataclasses.dataclass(frozen=True)
class Backend:
    """Plain `jax.vmap` of each whole program, under XLA's default settings."""

    layout: Layout
    name: ClassVar[str] = "vmap"

    def map(self, program: Program, *args: PyTree) -> PyTree:
        """Apply a program in each lane."""
        return jax.vmap(program, self.layout.axis, self.layout.axis)(*args)

    def before_loop(self, program: Program) -> Program:
        """Prepare a program that a loop will map many times."""
        return program

    def guarded(self, code: Code) -> Code:
        """The form in which to compile a program. See `guards`."""
        return code.guarded()

    def options(self) -> dict[str, Any]:
        """For XLA."""
        return {}

    def plain(self) -> "Backend":
        """The plain back end with as many lanes, which it keeps on the first axis."""
        return Backend(self.layout._replace(is_last=False))

    def compile(self, function: Callable[..., Any], *examples: PyTree) -> jax.stages.Compiled:
        """Compile in another thread, so that this one can still answer Ctrl-C."""
        lowered = jax.jit(function, compiler_options=self.options()).lower(*examples)
        executor = ThreadPoolExecutor(1)
        future = executor.submit(jax.enable_x64(jax.config.read("jax_enable_x64"))(lowered.compile))
        executor.shutdown(wait=False)
        return future.result()


@dataclasses.dataclass(frozen=True)
class TunedBackend(Backend):
    """Maps one operation at a time, each in the form that XLA compiles best."""

    platform: str
    hides_long_sum: bool = False
    """See `CostEstimate`."""
    name: ClassVar[str] = "tuned"

    def map(self, program: Program, *args: PyTree) -> PyTree:
        return map_lanes(self.layout, program, *args)

    def before_loop(self, program: Program) -> Program:
        return hoisted(self.layout, program)

    def guarded(self, code: Code) -> Code:
        return code.guarded(materialized)  # A barrier is enough, as our options make XLA keep it.

    def options(self) -> dict[str, Any]:
        return compiler_options(self.platform, self.layout, self.hides_long_sum)


def materialized(arrays: PyTree) -> PyTree:
    """The same arrays, computed once and stored, where XLA would fuse them into each reader."""
    return jax.lax.optimization_barrier(arrays)
