"""Tell whether two traces do the same arithmetic."""

import enum
import hashlib
import inspect
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from nmjax.compiler.jaxprs import expanded

# Lazy derivative rules are new objects at each trace. Programs are staged after differentiation,
# so these have no more effect.
_DERIVATIVE_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "policy"})
# Called when the program runs, so the compiled code holds nothing of what they compute.
_RUN_TIME_FUNCTIONS = frozenset({"callback"})
_PRINT_THEIR_VALUE = (
    *(str, bytes, int, float, np.generic, np.dtype, enum.Enum),
    *(core.Primitive, jax.core.ShapedArray),
)


class _Fingerprint(tuple[Any, ...]):
    """A tuple that hashes once."""

    def __init__(self, _: Any) -> None:
        self._hash = super().__hash__()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or super().__eq__(other)


_fingerprints: weakref.WeakKeyDictionary[core.Jaxpr, Hashable] = weakref.WeakKeyDictionary()


def fingerprint(thing: Any) -> Hashable:
    """A value that is equal for two jaxprs only if they compute the same.

    A part that cannot be seen into makes it equal to no other. The printed jaxpr would not do: it
    leaves out the constants of nested functions.
    """
    if isinstance(thing, core.Jaxpr | core.ClosedJaxpr):  # one class in newer releases of JAX
        jaxpr: Any = getattr(thing, "jaxpr", thing)
        if jaxpr not in _fingerprints:
            _fingerprints[jaxpr] = _Fingerprint(_describe(expanded(jaxpr)))
        return _fingerprints[jaxpr], tuple(map(_constant, getattr(thing, "consts", ())))
    if isinstance(thing, tuple | list):
        return tuple(map(fingerprint, thing))
    if isinstance(thing, np.ndarray):
        return contents_of(thing)
    return thing if _is_a_value(thing) else object()


def _constant(array: Any) -> Hashable:
    return object() if isinstance(array, jax.core.Tracer) else contents_of(array)


def _is_a_value(thing: Any) -> bool:
    """Whether being equal means doing the same. A user's function may read a changed global."""
    if callable(thing) and not isinstance(thing, type | jax.sharding.Mesh):
        return inspect.isfunction(thing) and thing.__globals__["__name__"].startswith("jax.")
    return isinstance(thing, Hashable)


def digest(thing: Any) -> str:
    """A checksum of fingerprints that holds from one process to the next."""

    def plain(part: Any) -> Any:
        if isinstance(part, tuple | list):
            return [plain(inner) for inner in part]
        # Other objects may print their addresses.
        return part if isinstance(part, _PRINT_THEIR_VALUE) else type(part).__name__

    return hashlib.sha256(repr(plain(thing)).encode()).hexdigest()


def _describe(jaxpr: core.Jaxpr) -> list[Hashable]:
    numbers: dict[core.Var, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return contents_of(atom.val), atom.aval
        return numbers.setdefault(atom, len(numbers)), atom.aval

    lines: list[Hashable] = [tuple(map(name, jaxpr.constvars)), tuple(map(name, jaxpr.invars))]
    for eqn in jaxpr.eqns:
        params = tuple(
            (key, value if key in _RUN_TIME_FUNCTIONS else fingerprint(value))
            for key, value in eqn.params.items()
            if key not in _DERIVATIVE_RULES
        )
        # The context holds the settings under which it was traced. One changes random numbers.
        lines.append((eqn.primitive, params, eqn.ctx, *map(name, (*eqn.invars, *eqn.outvars))))
    return [*lines, tuple(map(name, jaxpr.outvars))]


def contents_of(array: Any) -> bytes:
    """The bytes of an array, or of random keys."""
    is_key = isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
