"""Snyman and Fatti's trajectories from one start: a particle that coasts over ridges.

The particle follows x'' = -g from rest, by leap-frog steps. A trajectory ends when it has climbed
most of the way back up, and the next begins at the lowest point so far. That much is theirs. The
time step, the correction of the speed and the limits on fruitless effort are nmjax's own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import norm
from nmjax.methods.protocol import Evaluation, choose

_CEILING = 0.95  # a trajectory ends this far from the lowest point back up to its starting height
_ENERGY_KEPT = 0.5  # from one trajectory to the next
_PROGRESS = 0.01  # a new low is progress if it gains this share of the depth reached
# These limit the effort without progress, since a particle can circle for ever below the ceiling.
_MAX_IDLE_CLIMBS = 4
_MAX_IDLE_TRAJECTORIES = 3


class Particle(NamedTuple):
    weights: jax.Array
    value: jax.Array
    grad: jax.Array
    velocity: jax.Array


class LeapfrogState(NamedTuple):
    """The trajectories from one start."""

    last: Particle  # with the velocity half a time step later
    lowest: Particle
    time_step: jax.Array  # zero before the start has been evaluated
    energy: jax.Array  # the loss plus the kinetic energy
    is_climbing: jax.Array
    idle_climbs: jax.Array
    idle_trajectories: jax.Array
    has_met_ridge: jax.Array  # whether this trajectory has met negative curvature

    @property
    def request(self) -> jax.Array:
        """The point to evaluate next."""
        return self.last.weights + self.time_step * self.last.velocity


def at_rest(weights: jax.Array) -> LeapfrogState:
    """The state before a start has been evaluated."""
    zero, zeros, no = jnp.zeros((), weights.dtype), jnp.zeros_like(weights), jnp.bool_(False)
    unseen = Particle(weights, zero + jnp.inf, zeros, zeros)
    return LeapfrogState(unseen, unseen, zero, zero, no, jnp.int32(0), jnp.int32(0), no)


def leapfrog_step(state: LeapfrogState, evaluation: Evaluation) -> tuple[LeapfrogState, jax.Array]:
    """Take a leap-frog step of x'' = -g, and say whether it is time for a local method."""
    is_first, last = state.time_step == 0, state.last
    energy = jnp.where(is_first, evaluation.value, state.energy)
    step, grad_change = evaluation.weights - last.weights, evaluation.grad - last.grad
    # The first step moves the weights by about 1%. Later time steps grow by at most half, up to a
    # quarter of leap-frog's stability limit, 2 / sqrt(curvature).
    time_step = jnp.where(
        is_first,
        jnp.sqrt(0.02 * jnp.maximum(norm(evaluation.weights), 1) / norm(evaluation.grad)),
        jnp.fmin(1.5 * state.time_step, 0.5 * jnp.sqrt(norm(step) / norm(grad_change))),
    )
    # A time step that varies does not conserve energy, so the speed is corrected, by at most
    # a factor of 2.
    velocity = last.velocity - evaluation.grad * state.time_step / 2
    correction = _speed(energy - evaluation.value) / norm(velocity)
    velocity *= jnp.where(correction > 0, jnp.minimum(correction, 2), 1)

    here = Particle(evaluation.weights, evaluation.value, evaluation.grad, velocity)
    lowest = choose(here.value < state.lowest.value, here, state.lowest)
    depth = energy - lowest.value
    has_progressed = ~is_first & (state.lowest.value - lowest.value > _PROGRESS * depth)
    is_climbing = ~(here.value <= last.value)
    starts_climb = (is_climbing & ~state.is_climbing).astype(jnp.int32)
    idle_climbs = jnp.where(has_progressed, 0, state.idle_climbs + starts_climb)
    has_met_ridge = state.has_met_ridge | (jnp.sum(step * grad_change) < 0)

    is_high = ~(here.value < lowest.value + _CEILING * depth)
    ends = (is_climbing & is_high) | (idle_climbs > _MAX_IDLE_CLIMBS)
    idle_trajectories = jnp.where(
        has_progressed, 0, state.idle_trajectories + ends.astype(jnp.int32)
    )
    # After a trajectory over convex ground alone, a local method reaches the same minimum sooner.
    is_finished = ends & (~has_met_ridge | (idle_trajectories > _MAX_IDLE_TRAJECTORIES))

    # The next trajectory leaves the lowest point in the same direction, with less energy.
    slower = lowest.velocity * _speed(_ENERGY_KEPT * depth) / norm(lowest.velocity)
    here = choose(ends, lowest._replace(velocity=slower), here)
    time_step *= jnp.where(ends, _ENERGY_KEPT**0.5, 1)
    state = LeapfrogState(
        last=here._replace(velocity=here.velocity - here.grad * time_step / 2),
        lowest=lowest,
        time_step=time_step,
        energy=jnp.where(ends, lowest.value + _ENERGY_KEPT * depth, energy),
        is_climbing=is_climbing & ~ends,
        idle_climbs=jnp.where(ends, 0, idle_climbs),
        idle_trajectories=idle_trajectories,
        has_met_ridge=has_met_ridge & ~ends,
    )
    # On level ground, and at the limits of the floats, the particle cannot move.
    distance = norm(state.request - here.weights)
    return state, is_finished | ~(jnp.isfinite(distance) & (distance > 0))


def _speed(kinetic_energy: jax.Array) -> jax.Array:
    return jnp.sqrt(2 * kinetic_energy)
