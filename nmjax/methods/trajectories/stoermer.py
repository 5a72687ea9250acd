"""Störmer's rule for a particle that slides down the loss: the method of Petalas and Vrahatis.

The velocity returns to zero after each whole step. The paper does not say so, but its tables cannot
be reproduced otherwise.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.core import checks
from nmjax.core.space import PyTree, Space
from nmjax.methods.method import Method
from nmjax.methods.protocol import Evaluation, Reply
from nmjax.methods.traits import declares


class StoermerState(NamedTuple):
    substep: jax.Array  # how many substeps of the current step have been taken
    difference: PyTree  # the last substep, which is Henrici's Delta


@declares(needs=("grad",))
class Stoermer(NamedTuple):
    """Eq. 12 of the paper, a substep at a time. It works on any pytree."""

    step_length: float
    substeps: float  # a float, so that changing it compiles nothing

    def as_optax(self) -> optax.GradientTransformation:
        return optax.GradientTransformation(self.init, self.update)

    def init(self, weights: PyTree, space: Space | None = None) -> StoermerState:
        return StoermerState(jnp.int32(0), optax.tree.zeros_like(weights))

    def update(
        self, updates: PyTree, state: StoermerState, params: PyTree = None
    ) -> tuple[PyTree, StoermerState]:
        h = self.step_length / jnp.asarray(self.substeps, jnp.result_type(self.step_length))
        # From rest, a constant acceleration -g moves the particle by -h² g / 2.
        at_rest = state.substep == 0
        rate = jnp.where(at_rest, h**2 / 2, h**2)
        difference = jax.tree.map(
            lambda last, grad: jnp.where(at_rest, 0, last) - rate.astype(last.dtype) * grad,
            state.difference,
            updates,
        )
        substep = (state.substep + 1) % jnp.asarray(self.substeps).astype(jnp.int32)
        return difference, StoermerState(substep, difference)

    def step(self, state: StoermerState, evaluation: Evaluation) -> tuple[StoermerState, Reply]:
        difference, after = self.update(evaluation.grad, state)
        return after, Reply(evaluation.weights + difference, is_iterate=state.substep == 0)


def stoermer(step: float = 12.0, substeps: int = 4) -> Method:
    """Release a particle from rest, follow x'' = -g for the time `step`, stop it, and repeat.

    With h = step / substeps, the first substep is -h^2 g / 2, and each later one is the last minus
    h^2 g. It is stable where the curvature is below 4 / h^2. As an Optax optimiser it takes one
    substep for each `update`, and needs nothing but the gradient. In `minimize` and `run_trials`,
    only the ends of whole steps are iterates.

    Args:
        step: the paper's H. The default suits logistic networks under a mean squared error; a loss
            k times as large needs a step sqrt(k) times as short.
        substeps: the paper's m.

    Example:
        >>> import jax, jax.numpy as jnp, nmjax, optax
        >>> loss = lambda w: jnp.sum((w - 3.0) ** 2)
        >>> opt, params = nmjax.stoermer(step=1.0), jnp.zeros(2)
        >>> state = opt.init(params)
        >>> for _ in range(40):
        ...     updates, state = opt.update(jax.grad(loss)(params), state)
        ...     params = optax.apply_updates(params, updates)
        >>> print(jnp.allclose(params, 3.0))
        True

    Reference:
        Petalas and Vrahatis, "Trajectory methods for supervised learning", eqs. 3 and 12.
    """
    count = checks.whole_number("substeps", substeps, 1, 2**24)  # still exact in float32
    return Method.of(
        Stoermer(
            checks.real_number("step", step, above=0),
            float(count) if isinstance(count, int) else count,
        )
    )
