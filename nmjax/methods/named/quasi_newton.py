"""BFGS and L-BFGS, damped and capped for training networks."""

from typing import Any

import jax

from nmjax.core import checks
from nmjax.methods.directions.bfgs import Bfgs
from nmjax.methods.directions.damping import DAMPING
from nmjax.methods.directions.lbfgs import MEMORY, Lbfgs
from nmjax.methods.line_rule import LineRule
from nmjax.methods.method import Method
from nmjax.methods.named.safeguards import MAX_STEP, with_step_cap
from nmjax.methods.protocol import Direction
from nmjax.methods.searches.cubic import CubicSearch


def bfgs(
    *,
    damping: float = DAMPING,
    phi: float = 1.0,
    self_scaling: bool = True,
    max_step: float | None = MAX_STEP,
    store_grad: bool = False,
) -> Method:
    """Try the step -H g, where the matrix H learns the inverse Hessian from each step:

        H <- tau (H - H y y'H / <y, H y> + phi <y, H y> v v') + s s' / <s, y>,
        v = s / <s, y> - H y / <y, H y>.

    It is the best of ours for precise fits from gradients alone. Its time and memory grow as the
    square of the number of weights.

    Args:
        damping: one step may lower the curvature along it to no less than this share of what H
            said. Powell's usual value is 0.2. A higher one leaves plateaus with more care.
        phi: picks from Broyden's family: 1 is BFGS, and 0 DFP, which needs `self_scaling`.
        self_scaling: if a step proves too short, scale all of H up, by a tau of at most 1.3.
        max_step: see `with_step_cap`. None leaves the cap out.
        store_grad: see `nonmonotone`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> rosenbrock = lambda w: 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2
        >>> result = nmjax.minimize(rosenbrock, jnp.array([-1.2, 1.0]), nmjax.bfgs())
        >>> print(result.params.round(3), result.status)
        [1. 1.] converged

    Reference:
        Powell (1978) for the damping; Oren and Luenberger (1974) and Al-Baali (1998) for tau.
    """
    direction = Bfgs(
        _damping(damping),
        checks.real_number("phi", phi, at_least=0),
        checks.flag("self_scaling", self_scaling),
    )
    return quasi_newton(direction, max_step, store_grad)


def lbfgs(
    *,
    memory: int | None = None,
    damping: float = DAMPING,
    precondition: bool = True,
    max_step: float | None = MAX_STEP,
    store_grad: bool = False,
) -> Method:
    """Try the step -H g, where H is a diagonal after BFGS updates for the last few steps.

    Its time and memory are linear in the number of weights.

    Args:
        memory: how many steps to keep, each as two vectors; 10 if not given.
        damping: see `bfgs`.
        precondition: divide each entry of the diagonal by the recent peak of that entry of the
            gradient, so that weights with small gradients are not left behind.
        max_step: see `with_step_cap`. None leaves the cap out.
        store_grad: see `nonmonotone`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> loss = lambda w: jnp.sum(jnp.logspace(0, 4, 1000) * (w - 1) ** 2)
        >>> print(nmjax.minimize(loss, jnp.zeros(1000), nmjax.lbfgs(), goal=1e-4).status)
        goal_met

    Reference:
        Liu and Nocedal (1989), in the compact form of Byrd, Nocedal and Schnabel (1994).
    """
    if isinstance(memory, jax.Array):
        raise TypeError(
            "`memory` sets the size of the state, so it must be a Python int. "
            'Give `optax.inject_hyperparams` `static_args=("memory",)`.'
        )
    direction = Lbfgs(
        checks.whole_number("memory", MEMORY if memory is None else memory, 1, 1000),
        _damping(damping),
        checks.flag("precondition", precondition),
    )
    return quasi_newton(direction, max_step, store_grad)


def quasi_newton(direction: Direction, max_step: float | None, store_grad: bool) -> Method:
    """Give a quasi-Newton direction its search and its cap."""
    method = Method.of(LineRule(direction, CubicSearch(), store_grad))
    return method if max_step is None else with_step_cap(method, max_step)


def _damping(damping: Any) -> Any:
    return checks.real_number("damping", damping, above=0, below=1)
