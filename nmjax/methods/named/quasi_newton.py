"""The methods that model the curvature: BFGS, L-BFGS and Levenberg-Marquardt."""

from typing import Any

import jax

from nmjax.core import checks
from nmjax.methods.directions.bfgs import Bfgs
from nmjax.methods.directions.damping import DAMPING
from nmjax.methods.directions.lbfgs import MEMORY, Lbfgs
from nmjax.methods.levenberg_marquardt import LevenbergMarquardt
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

    Of the methods here that need only gradients, it is the best for precise fits. Its time and
    memory grow as the square of the number of weights.

    Args:
        damping: Powell's damping keeps the curvature along a step at or above this fraction of what
            H predicted. His own value is 0.2. A higher one lengthens steps more slowly on plateaus.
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
        _check_damping(damping),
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

    Its time and memory are linear in the number of weights. If params are strongly coupled and
    differ in scale by many orders of magnitude, `bfgs` does better.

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
        _check_damping(damping),
        checks.flag("precondition", precondition),
    )
    return quasi_newton(direction, max_step, store_grad)


def levenberg_marquardt() -> Method:
    """Levenberg-Marquardt, for a `SumOfSquares` or an MLP with a squared loss. Nothing to tune.

    With the residuals r and their Jacobian J, each step s solves (J'J + mu D) s = -J'r, and is kept
    if the loss falls. The damping mu follows |r| and the gain ratio, which is the actual decrease
    over the predicted one. The diagonal D holds the greatest squared length that each column of J
    has had, so that params may be in any units. It also has a term that resists large relative
    changes, which keeps the weights of saturated units from running away.

    An evaluation takes a whole Jacobian and a dense solve, so it suits up to some hundreds of
    weights. Its Jacobians are counted in `num_jacobians`, and `num_grads` is 0. It has no Optax
    `update`: run it with `minimize`, `run_trials` or `compare`.

    With more than 10 params it solves the normal equations, which square the condition number. An
    ill-conditioned fit can then be slow in float32: use float64, or centre the inputs.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> t = jnp.linspace(0, 800, 20)
        >>> y = 240 * (1 - jnp.exp(-5e-4 * t))
        >>> loss = nmjax.SumOfSquares(lambda p: p[0] * (1 - jnp.exp(-p[1] * t)) - y)
        >>> result = nmjax.minimize(loss, jnp.array([500, 1e-4]), nmjax.levenberg_marquardt())
        >>> print(result.status, f"{result.params[0]:.0f} {result.params[1]:.1e}")
        converged 240 5.0e-04

    Reference:
        Levenberg (1944) and Marquardt (1963), with the scaling of Moré (1978) and the damping
        update of Nielsen (1999).
    """
    return Method.of(LevenbergMarquardt())


def quasi_newton(direction: Direction, max_step: float | None, store_grad: bool) -> Method:
    """Give a quasi-Newton direction its search and its cap."""
    method = Method.of(LineRule(direction, CubicSearch(), store_grad))
    return method if max_step is None else with_step_cap(method, max_step)


def _check_damping(damping: Any) -> Any:
    return checks.real_number("damping", damping, above=0, below=1)
