"""Wrappers that keep any method out of trouble: a cap on its step, and restarts."""

import optax

from nmjax.core import checks
from nmjax.methods.line_rule import LineRule
from nmjax.methods.method import Method, rule_of
from nmjax.methods.traits import traits_of
from nmjax.methods.wrappers.restarts import Restarts
from nmjax.methods.wrappers.step_cap import CappedSearch

MAX_STEP = 0.5


def with_step_cap(method: Method, max_step: float = MAX_STEP) -> Method:
    """Shorten each step that a method tries first, so that no weight moves by much of its size.

    Many runs that get stuck have saturated their units in one long step. The cap grows while the
    loss proves straight, so a far minimum is still reached.

    Args:
        method: one of ours that has a search, such as `nmbbp()` or `nonmonotone(optax.sgd(1.0))`.
            A search that lengthens steps, as `wolfe` does, may go on beyond the cap. If it has a
            cap already, this one replaces it.
        max_step: the largest change in any weight, as a fraction of its size. A weight's size is 1,
            or a quarter of its value if that is more. It is less than 1 if the start shows that
            the weight's natural scale is small.

    Example:
        >>> import nmjax
        >>> methods = {"plain": nmjax.nmbbp(), "capped": nmjax.with_step_cap(nmjax.nmbbp())}
        >>> nmjax.compare(nmjax.problems.parity(), methods, trials=2000).winner
        'capped'
    """
    rule = rule_of(method)
    if isinstance(rule, Restarts):
        return Method.of(rule._replace(local=with_step_cap(Method.of(rule.local), max_step).rule))
    if not isinstance(rule, LineRule):
        raise TypeError(
            "`method` must have one of nmjax's searches. An Optax optimiser gets one from "
            "`nmjax.nonmonotone(optimiser)`."
        )
    search = rule.search.search if isinstance(rule.search, CappedSearch) else rule.search
    capped = CappedSearch(search, checks.real_number("max_step", max_step, above=0))
    return Method.of(rule._replace(search=capped))


def with_restarts(method: optax.GradientTransformation, *, patience: float = 1.0) -> Method:
    """Start again from a new random point when a run is stuck above its goal.

    A descent is stuck if its method halts, or if it goes too long without closing 5% of its gap to
    the goal. The wait is 5 + sqrt(number of weights) evaluations, plus 5% of those made so far.
    Each restart asks for less and waits longer. All the descents share the run's budget, and the
    result is the best point of any of them.

    It needs a goal and a way to draw starts: a problem's `init`, or the `init` and `key` of
    `minimize`. Without them it is `method` itself. With them, `gtol` plays no part.

    Args:
        method: a local method of ours, or any Optax optimiser.
        patience: multiplies the wait. Methods that are slower than `bfgs` may do better with more.

    Example:
        >>> import nmjax, optax
        >>> methods = {"once": nmjax.scg(), "restarted": nmjax.with_restarts(nmjax.scg())}
        >>> nmjax.compare(nmjax.problems.xor(), methods, trials=500).winner
        'restarted'
    """
    local = traits_of(rule_of(method)).without_restarts
    if traits_of(local).stops_itself:
        raise ValueError("`method` must be a local one. A global method explores by itself.")
    return Method.of(Restarts(local, checks.real_number("patience", patience, above=0)))
