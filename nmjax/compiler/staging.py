"""Compile users' functions once, and still notice when a global that they read has changed.

`jax.jit` remembers a function by its identity. It therefore compiles again for a closure that is
built anew, and silently keeps the old answer when a global changes. `stage` instead traces the
function at every call, and returns a `Program`. Two programs have equal `Code` if they do the same
arithmetic, so the code is the key to the cache. A function that holds only nmjax's own code is
called sealed. It reads no globals, so it need not be traced again.

Two things can still go stale, as they do in JAX itself: a function that the user has jitted, or
passed to `jax.closure_convert`, and a NumPy array that is changed in place after one has read it.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import jax
import numpy as np
from jax.extend import core

from nmjax.compiler import cache, guards, jaxprs
from nmjax.compiler.fingerprint import fingerprint
from nmjax.core.inputs import as_array, is_data
from nmjax.core.space import PyTree, Space

T = TypeVar("T")

_trace_context = jax.make_user_context()  # part of the key of JAX's tracing caches


@dataclasses.dataclass(frozen=True)
class Code:
    """A jaxpr whose inputs are a program's data and then its arguments."""

    jaxpr: core.Jaxpr = dataclasses.field(compare=False)
    fingerprint: Hashable
    output_structure: Any
    num_data: int

    def data_shapes(self) -> list[jax.ShapeDtypeStruct]:
        """Stand-ins for a program's data, with which to compile it ahead of time."""
        return jaxprs.shapes_of(self.jaxpr.invars[: self.num_data])

    def guarded(self, store: guards.Store = guards.stored_anywhere) -> "Code":
        """The form in which to compile it. See `guards`."""
        return dataclasses.replace(self, jaxpr=guards.guarded(self.jaxpr, store))

    def count_operations(self) -> int:
        """Nested ones included."""
        return len(self._primitives())

    def calls_back(self) -> bool:
        """Whether it runs Python as it goes, whose cost and whose answers no trace can show."""
        return any("callback" in name for name in self._primitives())

    def calls_lapack(self) -> bool:
        """Whether it would call LAPACK on a CPU."""
        return not guards.LAPACK.isdisjoint(self._primitives())

    def has_custom_derivatives(self) -> bool:
        """Whether differentiating it would run Python code that is not in the trace."""
        return self.jaxpr.is_high or any(name.startswith("custom_") for name in self._primitives())

    def reads_last_argument(self) -> bool:
        """Whether its output depends on its last argument."""
        varying = {id(self.jaxpr.invars[-1])}
        for eqn in self.jaxpr.eqns:
            if not varying.isdisjoint(map(id, eqn.invars)):
                varying.update(map(id, eqn.outvars))
        return not varying.isdisjoint(map(id, self.jaxpr.outvars))

    def _primitives(self) -> list[str]:
        return [eqn.primitive.name for eqn in jaxprs.equations(self.jaxpr)]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """A traced function. It is a pytree whose leaves are the numbers that the function read."""

    code: Code = dataclasses.field(metadata={"static": True})
    data: list[Any]

    def __call__(self, *args: PyTree) -> PyTree:
        """Apply it to arguments of the shapes and dtypes that it was staged with."""
        outputs = jax.core.eval_jaxpr(self.code.jaxpr, [], *self.data, *jax.tree.leaves(args))
        return self.code.output_structure.unflatten(outputs)

    def mapped(self, *args: PyTree) -> PyTree:
        """Apply it to each row of the arguments, under `jax.vmap`."""
        return jax.vmap(self)(*args)

    @property
    def output(self) -> PyTree:
        """The shapes and dtypes of what it returns."""
        return self.code.output_structure.unflatten(jaxprs.shapes_of(self.code.jaxpr.outvars))


def stage(function: Callable[..., PyTree], bound: tuple[Any, ...], *examples: PyTree) -> Program:
    """Trace `function(*bound, *examples)` into a program that takes arguments like `examples`.

    The arrays and floats in `bound`, and the arrays that `function` closes over, become the
    program's data, so new values of them compile nothing. All else is fixed in its code.
    """
    leaves, structure = jax.tree.flatten(bound)
    data = [
        leaf if isinstance(leaf, jax.Array | float) else as_array(leaf)
        for leaf in leaves
        if is_data(leaf)
    ]
    call = _Call(function, structure, tuple(None if is_data(leaf) else leaf for leaf in leaves))
    if is_sealed((function, bound)):
        generator = jax.config.jax_default_prng_impl  # type: ignore[attr-defined]
        traced = _tracer_of(call, generator).trace(data, examples)
        closed, output = traced.jaxpr, traced.out_tree
    else:
        closed, output = _trace_again(call, data, examples)
        if _may_be_stale(closed.jaxpr) and not _is_library_code((function, bound), set()):
            with _trace_context(object()):  # slower, as even `jax.numpy` must be traced again
                closed, output = _trace_again(call, data, examples)
    jaxpr, consts = jaxprs.without_consts(closed)
    data = [*consts, *data]
    return Program(Code(jaxpr, fingerprint(jaxpr), output, len(data)), data)


def jitted(code: Code, through: Callable[..., PyTree] = Program.__call__) -> Any:
    """`jax.jit` of `through(program, *args)`, which takes the program's data in its place."""

    def make() -> Any:
        guarded = code.guarded()
        return jax.jit(lambda data, *args: through(Program(guarded, data), *args))

    return cache.remembered((code, through), make, code.count_operations)


def run_staged(function: Callable[..., PyTree], bound: tuple[Any, ...], *args: PyTree) -> PyTree:
    """Compute `function(*bound, *args)`, jit-compiled."""
    program = stage(function, bound, *args)
    return jitted(program.code)(program.data, *args)


class _Call(NamedTuple):
    function: Callable[..., PyTree]
    structure: Any
    fixed: tuple[Any, ...]  # None marks the place of a datum


def _apply(call: _Call, data: list[Any], args: tuple[PyTree, ...]) -> PyTree:
    remaining = iter(data)
    leaves = [next(remaining) if leaf is None else leaf for leaf in call.fixed]
    return call.function(*call.structure.unflatten(leaves), *args)


@functools.lru_cache(maxsize=256)  # JAX would keep every trace for as long as the function lives
def _tracer_of(call: _Call, generator: str) -> Any:
    """JAX leaves the default random generator out of its cache's key, so it is part of this one."""
    return jax.jit(functools.partial(_apply, call))


def _trace_again(call: _Call, data: list[Any], args: tuple[PyTree, ...]) -> tuple[Any, Any]:
    """Trace by way of a new function object, which none of JAX's caches has seen."""
    closed, shapes = jax.make_jaxpr(functools.partial(_apply, call), return_shape=True)(data, args)
    return closed, jax.tree.structure(shapes)


def _may_be_stale(jaxpr: core.Jaxpr) -> bool:
    """Whether part of a trace may have come from one of JAX's own caches.

    JAX caches the body of a loop, a branch or a solver by the identity of its function. So every
    operation that holds a function is suspect, unless it is known to be safe.
    """

    def is_suspect(eqn: Any) -> bool:
        name = eqn.primitive.name
        if name == "select_n":  # `vmap` turns a branch into a selection by an integer.
            return eqn.invars[0].aval.dtype != bool
        # A user who jits a function has asked for it to be cached.
        is_known = name in ("jit", "custom_jvp_call") or name.startswith(("scatter-", "scatter_"))
        return not is_known and jaxprs.is_nesting(eqn)

    return jaxpr.is_high or any(map(is_suspect, jaxprs.equations(jaxpr)))


_PARAMETRIC: set[type] = set()


@dataclass_transform(frozen_default=True, eq_default=False)
def parametric(cls: type[T]) -> type[T]:
    """Make a callable class a pytree of its fields, so that `stage` can see all that it reads.

    A NamedTuple would do, but `jax.jit` refuses one.
    """
    _PARAMETRIC.add(cls)
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


_INERT = (Program, Space, str, int, float, jax.Array, np.ndarray, np.generic, np.dtype, type(None))


def is_sealed(thing: Any) -> bool:
    """Whether `thing` holds no code but nmjax's own."""
    if isinstance(thing, _INERT):
        return True
    if inspect.isfunction(thing):
        return _package_of(thing) == "nmjax" and not thing.__closure__
    if type(thing) in _PARAMETRIC:
        return all(map(is_sealed, vars(thing).values()))
    if type(thing) in (tuple, list) or type(thing).__module__.startswith("nmjax."):
        return isinstance(thing, tuple | list) and all(map(is_sealed, thing))
    return False


def _is_library_code(thing: Any, seen: set[int]) -> bool:
    """Whether `thing` holds no code but nmjax's and Optax's, which read no user's globals."""
    if is_sealed(thing) or id(thing) in seen:
        return True
    seen.add(id(thing))
    parts: Any
    if inspect.isfunction(thing) and _package_of(thing) in ("nmjax", "optax"):
        parts = [cell.cell_contents for cell in thing.__closure__ or ()]
    elif isinstance(thing, tuple | list | dict) and _is_library_class(type(thing)):
        parts = thing.values() if isinstance(thing, dict) else thing
    else:
        return False
    return all(_is_library_code(part, seen) for part in parts)


def _is_library_class(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("builtins", "nmjax", "optax")


def _package_of(function: Any) -> str:
    """Not by `__module__`, which `functools.wraps` copies."""
    return function.__globals__.get("__name__", "").partition(".")[0]
