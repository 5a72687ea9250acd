"""How the nonmonotone test looks back: on a fixed or adaptive number of values, or on a mean."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core import checks
from nmjax.methods.directions.gradient import lipschitz_estimate
from nmjax.methods.protocol import Secant, choose

PAPER_HORIZON = 10
MAX_ARRAY_HORIZON = 100


class FixedHorizon(NamedTuple):
    """The same horizon at every step."""

    length: float
    """A float, so that it reaches compiled code as data."""
    longest: int
    """Sets the size of the window, which compiled code must know."""

    def init(self, weights: jax.Array) -> None:
        return None

    def update(self, state: None, last: Secant) -> tuple[None, jax.Array]:
        return state, jnp.asarray(self.length).astype(jnp.int32)


class AdaptiveHorizonState(NamedTuple):
    """State of `AdaptiveHorizon`."""

    length: jax.Array
    lipschitz: jax.Array
    """The last estimate; negative until there is one."""
    trend: jax.Array
    """The sign of its last change."""


class AdaptiveHorizon(NamedTuple):
    """Grows where the surface flattens and shrinks where it steepens (eq. 13).

    `horizon="adaptive"` is `AdaptiveHorizon()`. Give one of these as `horizon` for other settings.
    """

    longest: int = PAPER_HORIZON
    first: float | None = None
    """Where it starts, if not at `longest`. A float, so that it reaches compiled code as data."""

    def init(self, weights: jax.Array) -> AdaptiveHorizonState:
        length = jnp.asarray(self.longest if self.first is None else self.first).astype(jnp.int32)
        return AdaptiveHorizonState(length, -jnp.ones((), weights.dtype), jnp.int32(0))

    def update(
        self, state: AdaptiveHorizonState, last: Secant
    ) -> tuple[AdaptiveHorizonState, jax.Array]:
        lipschitz = lipschitz_estimate(last)
        trend = jnp.where(state.lipschitz < 0, 0, jnp.sign(lipschitz - state.lipschitz)).astype(
            jnp.int32
        )
        length = jnp.clip(state.length - jnp.where(trend == state.trend, trend, 0), 1, self.longest)
        state = choose(
            jnp.isfinite(lipschitz), AdaptiveHorizonState(length, lipschitz, trend), state
        )
        return state, state.length


class Average(NamedTuple):
    """State of `AveragedHorizon`."""

    reference: jax.Array
    weight: jax.Array


class AveragedHorizon(NamedTuple):
    """Zhang and Hager's (2004) reference: the mean of all past values, weighted by decay ** age.

    `horizon="average"` is `AveragedHorizon()`. A decay of 0 gives the monotone test.
    """

    decay: float = 0.85

    @property
    def longest(self) -> int:
        """It needs no window."""
        return 0

    def init(self, weights: jax.Array) -> Average:
        zero = jnp.zeros((), weights.dtype)
        return Average(zero, zero)

    def add(self, state: Average, value: jax.Array) -> Average:
        """Take in the value at the next iterate."""
        weight = self.decay * state.weight + 1
        mean = value + (state.reference - value) * (1 - 1 / weight)
        # A loss that changes between steps can rise above the mean, and then no step would pass.
        return Average(jnp.maximum(mean, value), weight)


AnyHorizon = FixedHorizon | AdaptiveHorizon | AveragedHorizon


def make_horizon(horizon: Any) -> AnyHorizon:
    """Read the `horizon` argument of the public functions."""
    if isinstance(horizon, str):
        named = {"adaptive": AdaptiveHorizon(), "average": AveragedHorizon()}
        horizon = checks.choice("horizon", horizon, named)
    if isinstance(horizon, AveragedHorizon):
        return AveragedHorizon(checks.real_number("decay", horizon.decay, at_least=0, at_most=1))
    if isinstance(horizon, AdaptiveHorizon):
        longest = checks.whole_number("longest", horizon.longest, 1, 100_000)
        first = longest if horizon.first is None else horizon.first
        return AdaptiveHorizon(longest, float(checks.whole_number("first", first, 1, longest)))
    if isinstance(horizon, jax.Array):
        # `optax.inject_hyperparams` passes an array that is traced in some calls and not in
        # others, and the window must have one size in all of them.
        checks.real_number("horizon", horizon, at_least=0, below=MAX_ARRAY_HORIZON + 1)
        return FixedHorizon(horizon.astype(float), MAX_ARRAY_HORIZON)  # type: ignore[arg-type]
    length = checks.whole_number("horizon", horizon, 0, 100_000)
    # Few window sizes, so that a sweep over horizons compiles few programs.
    longest = PAPER_HORIZON if length <= PAPER_HORIZON else max(length, MAX_ARRAY_HORIZON)
    return FixedHorizon(float(length), longest)
