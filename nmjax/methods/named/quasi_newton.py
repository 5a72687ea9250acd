"""BFGS and L-BFGS, damped and capped for training networks, and the cap for any other method."""

from typing import Any

import jax

from nmjax import checks
from nmjax.methods.bfgs import Bfgs
from nmjax.methods.cap import CappedSearch
from nmjax.methods.cubic import CubicSearch
from nmjax.methods.damping import DAMPING
from nmjax.methods.lbfgs import MEMORY, Lbfgs
from nmjax.methods.line_rule import LineRule
from nmjax.methods.method import Method, rule_of
from nmjax.methods.protocol import Direction

MAX_STEP = 0.5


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


def with_step_cap(method: Method, max_step: float = MAX_STEP) -> Method:
    """Shorten each step that a method tries first, so that no weight moves by much of its size.

    Many runs that get stuck have saturated their units in one long step. The cap grows while the
    loss proves straight, so a far minimum is still reached.

    Args:
        method: one of ours that has a search, such as `nmbbp()` or `nonmonotone(optax.sgd(1.0))`.
            A search that lengthens steps, as `wolfe` does, may go on beyond the cap.
        max_step: as a fraction of each weight's size. That is 1, or a quarter of the weight if that
            is more, or less if the start shows the weight to be small by nature.

    Example:
        >>> import nmjax
        >>> methods = {"plain": nmjax.nmbbp(), "capped": nmjax.with_step_cap(nmjax.nmbbp())}
        >>> nmjax.compare(nmjax.problems.xor(), methods, trials=500).winner
        'capped'
    """
    rule = rule_of(method)
    if not isinstance(rule, LineRule):
        raise TypeError(
            "`method` must have one of nmjax's searches. Give an Optax optimiser one with "
            "`nmjax.nonmonotone(optimiser)`, and put `with_restarts` outside the cap."
        )
    search = rule.search.search if isinstance(rule.search, CappedSearch) else rule.search
    capped = CappedSearch(search, checks.real_number("max_step", max_step, above=0))
    return Method.of(rule._replace(search=capped))


def quasi_newton(direction: Direction, max_step: float | None, store_grad: bool) -> Method:
    """Give a quasi-Newton direction its search and its cap."""
    method = Method.of(LineRule(direction, CubicSearch(), store_grad))
    return method if max_step is None else with_step_cap(method, max_step)


def _damping(damping: Any) -> Any:
    return checks.real_number("damping", damping, above=0, below=1)
