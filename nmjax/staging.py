"""Compile users' functions once, and still see the globals that they read change.

`jax.jit` remembers a function by its identity. It therefore recompiles a closure that is built
anew, and silently keeps the old answer when a global changes. `stage` traces the function on every
call instead, and returns a `Program` that is equal to any other that does the same arithmetic, so
that jit's cache is keyed by what was traced. Functions made of nmjax's own code alone read no
globals, and skip the tracing.
"""

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import jax
import numpy as np
from jax.extend import core

from nmjax.fingerprint import fingerprint
from nmjax.space import PyTree, Space

T = TypeVar("T")

_REMEMBER_BODIES = frozenset({"scan", "while", "cond", "remat2", "checkpoint"})
_trace_context = jax.make_user_context()  # part of the key of JAX's tracing caches


@dataclasses.dataclass(frozen=True)
class Code:
    """A jaxpr whose inputs are a program's data and then its arguments."""

    jaxpr: core.Jaxpr = dataclasses.field(compare=False)
    fingerprint: Hashable
    output_structure: Any
    num_data: int

    def abstract(self) -> "Program":
        """A program with shapes in place of data, to trace or compile ahead of time."""
        return Program(self, _shapes(self.jaxpr.invars[: self.num_data]))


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

    @property
    def output(self) -> PyTree:
        """The shapes and dtypes of what it returns."""
        return self.code.output_structure.unflatten(_shapes(self.code.jaxpr.outvars))


def _shapes(variables: list[Any]) -> list[jax.ShapeDtypeStruct]:
    return [
        jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype, weak_type=v.aval.weak_type)
        for v in variables
    ]


def stage(function: Callable[..., PyTree], bound: tuple[Any, ...], *examples: PyTree) -> Program:
    """Trace `function(*bound, *examples)` into a program that takes arguments like `examples`.

    The arrays and floats in `bound`, and the arrays that `function` closes over, become the
    program's data, so new values of them compile nothing. All else is fixed in its code.
    """
    leaves, structure = jax.tree.flatten(bound)
    data = [
        leaf if isinstance(leaf, jax.Array | float) else np.asarray(leaf)
        for leaf in leaves
        if is_data(leaf)
    ]
    call = _Call(function, structure, tuple(None if is_data(leaf) else leaf for leaf in leaves))
    if is_sealed((function, bound)):
        traced = _sealed.trace(call, data, examples)
        closed, output = traced.jaxpr, traced.out_tree
    else:
        # A new function object, which none of JAX's caches has seen.
        afresh = jax.make_jaxpr(lambda *args: _apply(call, *args), return_shape=True)
        closed, shapes = afresh(data, examples)
        output = jax.tree.structure(shapes)
    jaxpr, data = closed.jaxpr, [*closed.consts, *data]
    if closed.consts:
        jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    return Program(Code(jaxpr, fingerprint(jaxpr), output, len(data)), data)


def stage_model(
    function: Callable[..., PyTree], bound: tuple[Any, ...], *examples: PyTree
) -> Program:
    """`stage`, for a user's loss or `init`, whose loops may read globals too, as an ODE's do.

    JAX remembers the body of a loop or branch by its identity. If there are any, trace again in a
    context that its caches have not seen. That is slower, so it is not done the first time.
    """
    program = stage(function, bound, *examples)
    if not any(eqn.primitive.name in _REMEMBER_BODIES for eqn in equations(program.code.jaxpr)):
        return program
    with _trace_context(object()):
        return stage(function, bound, *examples)


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every operation in a jaxpr, nested ones included."""
    yield from jaxpr.eqns
    for inner in core.subjaxprs(jaxpr):
        yield from equations(inner)


def calls_back(code: Code) -> bool:
    """Whether it runs Python as it goes, whose work and whose answers no trace can show."""
    return any("callback" in eqn.primitive.name for eqn in equations(code.jaxpr))


def run_staged(function: Callable[..., PyTree], bound: tuple[Any, ...], *args: PyTree) -> PyTree:
    """Compute `function(*bound, *args)`, jit-compiled."""
    return _run(stage(function, bound, *args), args)


@jax.jit
def _run(program: Program, args: tuple[PyTree, ...]) -> PyTree:
    return program(*args)


class _Call(NamedTuple):
    function: Callable[..., PyTree]
    structure: Any
    fixed: tuple[Any, ...]  # None marks the place of a datum


def _apply(call: _Call, data: list[Any], args: tuple[PyTree, ...]) -> PyTree:
    remaining = iter(data)
    leaves = [next(remaining) if leaf is None else leaf for leaf in call.fixed]
    return call.function(*call.structure.unflatten(leaves), *args)


_sealed = jax.jit(_apply, static_argnums=0)


def is_data(leaf: Any) -> bool:
    """Whether `stage` passes this as data, in place of fixing it in the code."""
    return isinstance(leaf, float | jax.Array) or hasattr(type(leaf), "__array__")


_PARAMETRIC: set[type] = set()


@dataclass_transform(frozen_default=True, eq_default=False)
def parametric(cls: type[T]) -> type[T]:
    """Make a callable class a pytree of its fields, so that `stage` can see all that it reads.

    A NamedTuple would do, but `jax.jit` refuses one.
    """
    _PARAMETRIC.add(cls)
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


_INERT = (Program, Space, str, int, float, jax.Array, np.ndarray, np.generic, type(None))


def is_sealed(thing: Any) -> bool:
    """Whether `thing` holds no code but nmjax's own."""
    if isinstance(thing, _INERT):
        return True
    if inspect.isfunction(thing):  # not by `__module__`, which `functools.wraps` copies
        return thing.__globals__.get("__name__", "").startswith("nmjax.") and not thing.__closure__
    if type(thing) in _PARAMETRIC:
        return all(map(is_sealed, vars(thing).values()))
    if type(thing) in (tuple, list) or type(thing).__module__.startswith("nmjax."):
        return isinstance(thing, tuple | list) and all(map(is_sealed, thing))
    return False
