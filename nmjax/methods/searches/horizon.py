"""The reference value of the nonmonotone test: the largest of the recent losses, or their mean.

At each iterate, a horizon's `update` takes the loss there, and returns the horizon's state, the
window and the reference. The search stores the window, so that its state has the same fields under
every horizon.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core import checks
from nmjax.methods.directions.gradient import lipschitz_estimate
from nmjax.methods.protocol import Secant, choose

PAPER_HORIZON = 10
_MAX_ARRAY_HORIZON = 100
_MAX_HORIZON = 100_000


class Window(NamedTuple):
    """A ring buffer of the losses at the latest iterates. An empty slot holds -inf."""

    values: jax.Array
    newest: jax.Array

    def push(self, value: jax.Array, horizon: jax.Array) -> tuple["Window", jax.Array]:
        """Add a loss. Also return the largest of it and the `horizon` losses before it."""
        size = len(self.values)
        newest = jnp.where(self.newest == size - 1, 0, self.newest + 1)
        age = newest - jnp.arange(size, dtype=jnp.int32)
        age = jnp.where(age < 0, age + size, age)
        value = jnp.where(jnp.isfinite(value), value, -jnp.inf)
        values = jnp.where(age == 0, value, self.values)
        return Window(values, newest), jnp.max(jnp.where(age <= horizon, values, -jnp.inf))


class FixedHorizon(NamedTuple):
    """The same horizon at every step."""

    length: float  # a float, so that changing it compiles nothing
    longest: int  # fixes the size of the window

    def init(self, weights: jax.Array) -> None:
        return None

    def update(
        self, state: None, window: Window, value: jax.Array, last: Secant
    ) -> tuple[None, Window, jax.Array]:
        window, reference = window.push(value, jnp.asarray(self.length).astype(jnp.int32))
        return state, window, reference

    def current_length(self, state: None) -> float:
        return self.length


class AdaptiveHorizonState(NamedTuple):
    length: jax.Array
    lipschitz: jax.Array  # the last estimate, or -1 before the first
    trend: jax.Array  # the sign of its last change


class AdaptiveHorizon(NamedTuple):
    """A horizon that follows the local estimate |y| / |s| of the Lipschitz constant (eq. 13).

    It grows by one after two falls of the estimate in a row, shrinks by one after two rises, and
    stays between 1 and `longest`. `horizon="adaptive"` is `AdaptiveHorizon()`.

    The paper does not say where it starts. Here that is `first`, or else `longest`. A start of 1 is
    safer for a network whose outputs saturate.
    """

    longest: int = PAPER_HORIZON
    first: float | None = None  # a float, so that changing it compiles nothing

    def init(self, weights: jax.Array) -> AdaptiveHorizonState:
        length = jnp.asarray(self.longest if self.first is None else self.first).astype(jnp.int32)
        return AdaptiveHorizonState(length, -jnp.ones((), weights.dtype), jnp.int32(0))

    def update(
        self, state: AdaptiveHorizonState, window: Window, value: jax.Array, last: Secant
    ) -> tuple[AdaptiveHorizonState, Window, jax.Array]:
        lipschitz = lipschitz_estimate(last)
        trend = jnp.where(state.lipschitz < 0, 0, jnp.sign(lipschitz - state.lipschitz))
        trend = trend.astype(jnp.int32)
        length = jnp.clip(state.length - jnp.where(trend == state.trend, trend, 0), 1, self.longest)
        adapted = AdaptiveHorizonState(length, lipschitz, trend)
        state = choose(jnp.isfinite(lipschitz), adapted, state)
        window, reference = window.push(value, state.length)
        return state, window, reference

    def current_length(self, state: AdaptiveHorizonState) -> jax.Array:
        return state.length


class Average(NamedTuple):
    reference: jax.Array  # Zhang and Hager's C
    weight: jax.Array  # their Q


class AveragedHorizon(NamedTuple):
    """Zhang and Hager's (2004) reference: the mean of all past losses, weighted by decay ** age.

    `horizon="average"` is `AveragedHorizon()`. A decay of 0 gives the monotone test.
    """

    decay: float = 0.85

    @property
    def longest(self) -> int:
        """Zero, because a running mean needs no window."""
        return 0

    def init(self, weights: jax.Array) -> Average:
        zero = jnp.zeros((), weights.dtype)
        return Average(zero, zero)

    def add(self, state: Average, value: jax.Array) -> Average:
        """Add the loss at the next iterate to the mean."""
        weight = self.decay * state.weight + 1
        mean = value + (state.reference - value) * (1 - 1 / weight)
        # A loss that changes between steps can rise above the mean, and then no step would pass.
        return Average(jnp.maximum(mean, value), weight)

    def update(
        self, state: Average, window: Window, value: jax.Array, last: Secant
    ) -> tuple[Average, Window, jax.Array]:
        state = self.add(state, value)
        return state, window, state.reference

    def current_length(self, state: Average) -> None:
        return None


AnyHorizon = FixedHorizon | AdaptiveHorizon | AveragedHorizon


def make_horizon(horizon: Any) -> AnyHorizon:
    """Check and convert the `horizon` argument of the public functions."""
    if isinstance(horizon, str):
        named = {"adaptive": AdaptiveHorizon(), "average": AveragedHorizon()}
        horizon = checks.choice("horizon", horizon, named)
    if isinstance(horizon, AveragedHorizon):
        return AveragedHorizon(checks.real_number("decay", horizon.decay, at_least=0, at_most=1))
    if isinstance(horizon, AdaptiveHorizon):
        longest = checks.whole_number("longest", horizon.longest, 1, _MAX_HORIZON)
        first = longest if horizon.first is None else horizon.first
        return AdaptiveHorizon(longest, float(checks.whole_number("first", first, 1, longest)))
    if isinstance(horizon, jax.Array):
        # `optax.inject_hyperparams` passes an array that is traced in some calls and not in
        # others, and the window must have one size in all of them. A traced horizon cannot be
        # checked, so one that is too long acts as the longest.
        checks.real_number("horizon", horizon, at_least=0, below=_MAX_ARRAY_HORIZON + 1)
        return FixedHorizon(horizon.astype(float), _MAX_ARRAY_HORIZON)  # type: ignore[arg-type]
    length = checks.whole_number("horizon", horizon, 0, _MAX_HORIZON)
    # The window is rounded up to one of few sizes, so that a sweep compiles few programs.
    longest = PAPER_HORIZON if length <= PAPER_HORIZON else max(length, _MAX_ARRAY_HORIZON)
    return FixedHorizon(float(length), longest)
