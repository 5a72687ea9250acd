"""Checks on users' arguments. Every error names the argument at fault."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

MAX_COUNT = 2**31 - 1  # counters are int32 on every platform


def _scalar(name: str, number: Any, kind: str) -> Any:
    """Return `number` as a Python number, or None if it is traced and so cannot be read."""
    array = number if isinstance(number, jax.Array) else np.asarray(number)
    if array.shape != () or getattr(array.dtype, "kind", "?") not in "iuf":
        raise TypeError(f"`{name}` must be {kind}, not {number!r}.")
    return None if isinstance(array, jax.core.Tracer) else array.item()


def whole_number(name: str, number: Any, low: int, high: int = MAX_COUNT) -> Any:
    """Return a whole number in [low, high] as an int. A traced number passes unchecked."""
    known = _scalar(name, number, "a whole number")
    if known is None:
        return number
    if not low <= known <= high or known != int(known):
        raise ValueError(f"`{name}` must be a whole number from {low} to {high:,}, not {known}.")
    return int(known)


def real_number(
    name: str,
    number: Any,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    below: float = math.inf,
    at_most: float = math.inf,
) -> Any:
    """Return a finite number within the bounds as a float. A traced number passes unchecked."""
    known = _scalar(name, number, "a number")
    if known is None:
        return number
    if not (above < known < below and at_least <= known <= at_most):
        bounds = {"above": above, "at least": at_least, "below": below, "at most": at_most}
        wanted = [f"{word} {bound:g}" for word, bound in bounds.items() if math.isfinite(bound)]
        raise ValueError(f"`{name}` must be {' and '.join(['finite', *wanted])}, not {known}.")
    return float(known)


def learning_rate(rate: Any) -> Any:
    """Check the argument of that name."""
    if callable(rate):
        raise TypeError(
            "`learning_rate` must be a number. For a schedule, use `optax.inject_hyperparams`."
        )
    return real_number("learning_rate", rate, at_least=0)


def momentum(number: Any) -> Any:
    """Check the argument of that name."""
    return real_number("momentum", number, at_least=0, below=1)


def rising_fractions(**named: Any) -> tuple[Any, Any]:
    """Return two numbers, if 0 < the first < the second < 1."""
    low, high = (real_number(name, number, above=0, below=1) for name, number in named.items())
    if isinstance(low, float) and isinstance(high, float) and low >= high:
        first, second = named
        raise ValueError(f"`{first}` must be below `{second}`, but they are {low} and {high}.")
    return low, high


def seed(name: str, number: Any) -> Any:
    """Return a seed for `jax.random.key`, which is the same key with or without 64-bit mode."""
    return whole_number(name, number, 0, 2**32 - 1)


def flag(name: str, value: Any) -> bool:
    """Insist on True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"`{name}` must be True or False, not {value!r}.")
    return bool(value)


def choice(name: str, key: Any, options: Mapping[Any, T], hint: str = "") -> T:
    """Look `key` up among named or numbered options."""
    if not isinstance(key, str | int | np.integer) or key not in options:
        raise ValueError(
            f"`{name}` must be one of {', '.join(map(repr, options))}, not {key!r}.{hint}"
        )
    return options[key]


def function(name: str, candidate: Any, signature: str) -> None:
    """Insist on a callable."""
    if not callable(candidate):
        raise TypeError(f"`{name}` must be a function {signature}, not {type(candidate).__name__}.")


def scalar_loss(name: str, value: Any) -> jax.Array:
    """Return what a loss function gave, if it is one real number."""
    if not isinstance(value, jax.Array | np.ndarray | np.generic | float):
        hint = " For `(value, aux)`, pass `has_aux=True`." * (name == "loss")
        raise TypeError(f"`{name}` must return a scalar, not a {type(value).__name__}.{hint}")
    value = jnp.asarray(value)
    if value.shape != ():
        raise ValueError(
            f"`{name}` must return a scalar, not an array of shape {value.shape}. "
            "Take its sum or mean."
        )
    if not jnp.issubdtype(value.dtype, np.floating):
        raise TypeError(f"`{name}` must return a real floating-point scalar, not {value.dtype}.")
    return value


def argument_tuple(args: Any) -> tuple[Any, ...]:
    """Insist on a sequence of arguments, since a bare array would be split into its rows."""
    if not isinstance(args, tuple | list):
        raise TypeError(
            f"`args` must be a tuple, not {type(args).__name__}. "
            "For one argument, write `args=(x,)`."
        )
    return tuple(args)


def limits(goal: Any, gtol: Any, max_evals: Any) -> tuple[Any, Any, Any]:
    """Check the three arguments that say when to stop."""
    return (
        None if goal is None else real_number("goal", goal),
        None if gtol is None else real_number("gtol", gtol, at_least=0),
        whole_number("max_evals", max_evals, 1),
    )
