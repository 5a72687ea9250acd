"""How many past values the nonmonotone test looks back on: a fixed number, or an adaptive one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nmjax import checks
from nmjax.methods.directions import lipschitz_estimate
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


def make_horizon(horizon: Any) -> FixedHorizon | AdaptiveHorizon:
    """Read the `horizon` argument of the public functions."""
    if isinstance(horizon, str):
        horizon = checks.choice("horizon", horizon, {"adaptive": AdaptiveHorizon()})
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
