"""The conjugate gradient methods: the baselines with no rate to tune."""

from typing import Literal

from nmjax.core import checks
from nmjax.methods.directions.conjugate import Conjugate
from nmjax.methods.line_rule import line_method
from nmjax.methods.method import Method
from nmjax.methods.named.monotone import wolfe
from nmjax.methods.searches.moller import MollerSearch


def conjugate_gradient(
    beta: Literal["fr", "pr", "pr-fr"] = "pr",
    *,
    restart: bool = False,
    slope_rtol: float = 1e-4,
    curv_rtol: float = 0.1,
    store_grad: bool = False,
) -> Method:
    """Nonlinear conjugate gradients: a strong Wolfe search along p = -g + beta times the last p.

    It has nothing to tune, does not depend on the scale of the loss, and minimises a quadratic of n
    weights in about n steps. A p that is not downhill is replaced by -g.

    Args:
        beta: with h the last gradient, "fr" is Fletcher and Reeves's |g|^2 / |h|^2, "pr" is Polak
            and Ribière's <g, y> / |h|^2 or 0 if that is negative, and "pr-fr" clips the latter to
            plus or minus the former.
        restart: also go back to -g after every n steps. "fr" tends to jam without that.
        slope_rtol: see `wolfe`, as also for `curv_rtol` and `store_grad`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> loss = lambda w: jnp.sum(jnp.array([1.0, 5.0, 20.0]) * (w - 3.0) ** 2)
        >>> result = nmjax.minimize(loss, jnp.zeros(3), nmjax.conjugate_gradient(), goal=1e-5)
        >>> print(result.status, result.num_steps)
        goal_met 3

    Reference:
        Gilbert and Nocedal (1992), as run by Plagianakos, Magoulas and Vrahatis (2002), who do not
        say which search they used.
    """
    checks.choice("beta", beta, dict.fromkeys(["fr", "pr", "pr-fr"]))
    return wolfe(
        Conjugate(beta, checks.flag("restart", restart)),
        slope_rtol=slope_rtol,
        curv_rtol=curv_rtol,
        strong=True,
        store_grad=store_grad,
    )


def scg(
    *,
    restart: bool = True,
    probe: float = 5e-5,
    initial_damping: float = 1e-12,
    store_grad: bool = False,
) -> Method:
    """Møller's scaled conjugate gradient, which has no line search and nothing to tune.

    Along each conjugate direction, one extra gradient measures the curvature c, and the step has
    length -slope / (c + lambda). The damping lambda falls when the loss follows that parabola, and
    rises when it does not. A step that raises the loss is tried again with more damping.

    Args:
        restart: go back to -g after every n steps, as Møller does. On ill-conditioned problems with
            few weights, it can be faster not to.
        probe: Møller's sigma: how far away the extra gradient is taken. It is scaled down for a
            start whose weights are all below 1, and raised if rounding would swamp it.
        initial_damping: the first lambda, as a multiple of the first gradient's length, so that the
            method does not depend on the scale of the loss.
        store_grad: see `nonmonotone`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> rosenbrock = lambda w: 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2
        >>> print(nmjax.minimize(rosenbrock, jnp.array([-1.2, 1.0]), nmjax.scg()).params.round(2))
        [1. 1.]

    Reference:
        Møller (1993), as run by Petalas and Vrahatis.
    """
    search = MollerSearch(
        checks.real_number("probe", probe, above=0),
        checks.real_number("initial_damping", initial_damping, above=0),
    )
    return line_method(Conjugate("moller", checks.flag("restart", restart)), search, store_grad)
