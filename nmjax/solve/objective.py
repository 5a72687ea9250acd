"""A user's loss as a function of flat weights, with the derivatives that a method needs."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax import checks
from nmjax.methods.protocol import Evaluation, ResidualSpace, nan_unless_finite
from nmjax.solve.jacobian import check_fits_in_memory, jacobian_columns
from nmjax.space import PyTree, Space
from nmjax.staging import Program, equations, is_sealed, parametric, stage_model

Loss = Callable[..., jax.Array]
Found = tuple[jax.Array, dict[str, jax.Array], jax.Array | None]
"""At one point: the loss, the parts of an `Evaluation` by name, and `goal_on` if there is one."""


@parametric
class SumOfSquares:
    """A loss given by its residuals, `residuals(params, *args)`, for the methods that need them.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> loss = nmjax.SumOfSquares(lambda w, target: w - target)
        >>> print(loss(jnp.zeros(2), jnp.array([3.0, 4.0])))
        25.0
    """

    residuals: Callable[..., jax.Array]

    def __call__(self, params: PyTree, *args: Any) -> jax.Array:
        return jnp.sum(jnp.square(self.residuals(params, *args)))


class Objective(NamedTuple):
    """The traced loss of one trial."""

    program: Program
    space: Space
    unit: float

    def read(self, weights: jax.Array, found: Found) -> tuple[jax.Array, jax.Array, Evaluation]:
        """Return the loss in the user's units, what the goal is on, and what the method is told."""
        value, measure = found[0], found[2]
        parts: dict[str, Any] = dict(found[1])
        told = nan_unless_finite(parts.pop("value"), *parts.values())
        unit = jnp.asarray(self.unit, told.dtype)
        seen = Evaluation(
            weights, told, space=self.space, value_fn=self.value_fn, unit=unit, **parts
        )
        return value, value if measure is None else measure, seen

    @property
    def value_dtype(self) -> np.dtype:
        return self.program.output[0].dtype

    @property
    def measure(self) -> jax.ShapeDtypeStruct | None:
        """What the goal is on, if that is not the loss."""
        return self.program.output[2]

    def value_fn(self, params: PyTree) -> jax.Array:
        """The loss as the method sees it, differentiable by way of the program's own gradient."""

        @jax.custom_jvp
        def value(weights: jax.Array) -> jax.Array:
            return self.program(weights)[1]["value"]

        @value.defjvp
        def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
            parts = self.program(*primals)[1]
            return parts["value"], jnp.sum(parts["grad"] * tangents[0])

        return value(self.space.ravel(params))


def full_precision() -> AbstractContextManager[Any]:
    """Within this, matrix products keep every bit, unless the user has asked for fewer.

    By default GPUs and TPUs drop bits from float32 products, which ruins curvature estimates.
    """
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def make_objective(
    loss: Loss, goal_on: Loss | None, args: tuple[Any, ...], space: Space, needs: tuple[str, ...]
) -> Objective:
    """Trace `loss(params, *args)` once, with its gradient and whatever else `needs` names."""
    for need in needs:
        checks.choice("needs", need, dict.fromkeys(["grad", "hessian", "residuals", "jacobian"]))
    if {"residuals", "jacobian"} & set(needs) and getattr(loss, "residuals", None) is None:
        raise TypeError(
            "This method needs residuals. Give `loss` as `nmjax.SumOfSquares(residuals)`, "
            "or use an MLP with a squared loss."
        )
    with full_precision():
        if goal_on is None and set(needs) <= {"grad", "hessian"}:
            loss, args = _traced_if_quicker(loss, args, space)
        program = stage_model(_evaluate, (loss, goal_on, args, space, needs), space.weights)
    if (residuals := program.output[1].get("residuals")) is not None:
        space = ResidualSpace(**vars(space), num_residuals=residuals.size)
    return Objective(program, space, _unit(loss))


@parametric
class _TracedLoss:
    program: Program
    nmjax_unit: Any

    def __call__(self, params: PyTree) -> jax.Array:
        return self.program(params)


def _traced_if_quicker(
    loss: Any, args: tuple[Any, ...], space: Space
) -> tuple[Any, tuple[Any, ...]]:
    """A user's loss is traced at every call, but its derivatives need not be.

    They are then remembered by the trace, unless it has rules of its own, which may read globals.
    """
    if is_sealed((loss, args)):
        return loss, args
    program = stage_model(_scalar_loss, (loss, args), space.params)
    if any(eqn.primitive.name.startswith("custom_") for eqn in equations(program.code.jaxpr)):
        return loss, args
    return _TracedLoss(program, _unit(loss)), ()


def _scalar_loss(loss: Loss, args: tuple[Any, ...], params: PyTree) -> jax.Array:
    return checks.scalar_loss("loss", loss(params, *args))


def _unit(loss: Any) -> Any:
    """A standardised MLP reports its loss in the user's units, which methods should not feel."""
    return getattr(loss, "nmjax_unit", 1)


def _evaluate(
    loss: Any,
    goal_on: Loss | None,
    args: tuple[Any, ...],
    space: Space,
    needs: tuple[str, ...],
    weights: jax.Array,
) -> Found:
    unit, scalar_loss = _unit(loss), functools.partial(_scalar_loss, loss, args)

    def gradient(weights: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        # By leaf and then joined: differentiating through slices of the vector makes slow kernels.
        value, pullback = jax.vjp(scalar_loss, space.unravel(weights))
        grad = space.ravel(*pullback(jnp.asarray(1 / unit, value.dtype)))
        return grad, (value, grad)

    parts: dict[str, jax.Array] = {}
    if "jacobian" in needs:
        value, parts = _linearized(loss, args, space, weights)
    elif "residuals" in needs:
        parts["residuals"] = _flat_residuals(loss, args, space, weights) / unit**0.5
    if "hessian" in needs:
        parts["hessian"], (value, parts["grad"]) = jax.jacrev(gradient, has_aux=True)(weights)
    elif "grad" not in parts:
        _, (value, parts["grad"]) = gradient(weights)
    parts["value"] = value / unit
    measure = None
    if goal_on is not None:  # in one program with the loss, so that XLA shares the forward pass
        measure = goal_on(space.unravel(weights), *args)
        if isinstance(measure, jax.Array) and jnp.issubdtype(measure.dtype, jnp.integer):
            measure = measure.astype(value.dtype)  # a count
        measure = checks.scalar_loss("goal_on", measure)
    return value, {name: part.astype(space.dtype) for name, part in parts.items()}, measure


def _flat_residuals(
    loss: Any, args: tuple[Any, ...], space: Space, weights: jax.Array
) -> jax.Array:
    residuals = loss.residuals(space.unravel(weights), *args)
    if not isinstance(residuals, jax.Array | np.ndarray | np.generic | float):
        raise TypeError(
            f"`residuals` must return one array, not a {type(residuals).__name__}. "
            "Join the parts with `jnp.concatenate` or `jnp.stack`."
        )
    flat = jnp.asarray(residuals).ravel()
    if not (flat.size and jnp.issubdtype(flat.dtype, jnp.floating)):
        raise TypeError(
            f"`residuals` must return real floating-point numbers, not {flat.size} of {flat.dtype}."
        )
    return flat


def _linearized(
    loss: Any, args: tuple[Any, ...], space: Space, weights: jax.Array
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The loss, with its residuals, their Jacobian and its gradient, all from one pass."""
    flat = functools.partial(_flat_residuals, loss, args, space)
    residuals, push = jax.linearize(flat, weights)
    check_fits_in_memory(len(residuals), weights)
    if hasattr(loss, "nmjax_jacobian"):  # an MLP knows that its patterns are independent
        by_leaf = loss.nmjax_jacobian(space.unravel(weights), *args)
        by_leaf = jax.tree.map(lambda leaf: leaf.reshape(*leaf.shape[:-2], -1), by_leaf)
        columns = jax.vmap(space.ravel, -1, -1)(by_leaf)
    else:
        columns = jacobian_columns(push, weights, residuals)
    value = jnp.sum(jnp.square(residuals))
    residuals, columns = (
        (part / _unit(loss) ** 0.5).astype(space.dtype) for part in (residuals, columns)
    )
    grad = 2 * (columns @ residuals)
    return value, {"residuals": residuals, "jacobian": columns.T, "grad": grad}
