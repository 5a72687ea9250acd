"""A user's loss as a function of flat weights, with the derivatives that a method needs."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler import derivatives
from nmjax.compiler.jaxprs import equations
from nmjax.compiler.staging import Program, is_sealed, parametric, stage
from nmjax.core import checks
from nmjax.core.space import PyTree, Space
from nmjax.core.trial_args import Slot, TrialArgs, filled
from nmjax.methods.protocol import Evaluation, ResidualSpace, nan_unless_finite
from nmjax.solve.model import Model, unit_of


class Measurement(NamedTuple):
    """What one evaluation gives."""

    value: jax.Array
    """In the user's units."""
    parts: dict[str, jax.Array]
    """Those of an `Evaluation`, by name."""
    measure: jax.Array | None
    """What the goal is on, if that is not the loss."""
    validation: jax.Array | None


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
    """From flat weights and the trial's own arguments to a `Measurement`."""
    space: Space
    unit: float

    def read(self, weights: jax.Array, own: TrialArgs, found: Measurement) -> Evaluation:
        """What the method is told."""
        parts: dict[str, Any] = dict(found.parts)
        told = nan_unless_finite(parts.pop("value"), *parts.values())
        unit, value_fn = jnp.asarray(self.unit, told.dtype), functools.partial(self._value, own)
        return Evaluation(weights, told, space=self.space, value_fn=value_fn, unit=unit, **parts)

    def _value(self, own: TrialArgs, params: PyTree) -> jax.Array:
        """The loss as the method sees it, differentiable by way of the program's own gradient."""

        @jax.custom_jvp
        def value(weights: jax.Array, own: TrialArgs) -> jax.Array:
            return self.program(weights, own).parts["value"]

        @value.defjvp
        def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
            parts = self.program(*primals).parts
            return parts["value"], jnp.sum(parts["grad"] * tangents[0])

        return value(self.space.ravel(params), own)


def full_precision() -> AbstractContextManager[Any]:
    """Within this, matrix products keep every bit, unless the user has asked for fewer.

    By default GPUs and TPUs drop bits from float32 products, which ruins curvature estimates.
    """
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def make_objective(model: Model, own: TrialArgs, space: Space, needs: tuple[str, ...]) -> Objective:
    """Trace the loss once, with its gradient and whatever else `needs` names."""
    loss = model.loss
    for need in needs:
        checks.choice("needs", need, dict.fromkeys(["grad", "hessian", "residuals", "jacobian"]))
    if {"residuals", "jacobian"} & set(needs) and getattr(loss, "residuals", None) is None:
        raise TypeError(
            "This method needs residuals. Give `loss` as `nmjax.SumOfSquares(residuals)`, "
            "or use an MLP with a squared loss."
        )
    with full_precision():
        if model.goal_on is None and model.validation is None and set(needs) <= {"grad", "hessian"}:
            model = _traced_if_quicker(model, own, space)
        program = stage(_evaluate, (model, space, needs), space.weights, own)
    if (residuals := program.output.parts.get("residuals")) is not None:
        space = ResidualSpace(**vars(space), num_residuals=residuals.size)
    return Objective(program, space, unit_of(loss))


@parametric
class _TracedLoss:
    program: Program
    nmjax_unit: Any

    def __call__(self, params: PyTree, *own: Any) -> jax.Array:
        return self.program(own, params)


def _traced_if_quicker(model: Model, own: TrialArgs, space: Space) -> Model:
    """A user's loss is traced at every call, but its derivatives need not be.

    They are then remembered by the trace, unless it has rules of its own, which may read globals.
    """
    if is_sealed(model):
        return model
    program = stage(_scalar_loss, (model,), own, space.params)
    jaxpr = program.code.jaxpr
    if jaxpr.is_high or any(eqn.primitive.name.startswith("custom_") for eqn in equations(jaxpr)):
        return model
    return Model(_TracedLoss(program, unit_of(model.loss)), (Slot(),) * len(own))


def _scalar_loss(model: Model, own: TrialArgs, params: PyTree) -> jax.Array:
    return checks.scalar_loss("loss", model.loss(params, *filled(model.args, own)))


def _evaluate(
    model: Model, space: Space, needs: tuple[str, ...], weights: jax.Array, own: TrialArgs
) -> Measurement:
    loss, args = model.loss, filled(model.args, own)
    unit, scalar_loss = unit_of(loss), functools.partial(_scalar_loss, model, own)

    def gradient(weights: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        # By leaf and then joined: differentiating through slices of the vector makes slow kernels.
        value, by_leaf = derivatives.value_and_grad(scalar_loss, space.unravel(weights), 1 / unit)
        grad = space.ravel(by_leaf)
        return grad, (value, grad)

    parts: dict[str, jax.Array] = {}
    if "jacobian" in needs:
        value, parts = _linearized(loss, args, space, weights)
    elif "residuals" in needs:
        parts["residuals"] = _flat_residuals(loss, args, space, weights) / unit**0.5
    if "hessian" in needs:
        parts["hessian"], (value, parts["grad"]) = derivatives.hessian(gradient, weights)
    elif "grad" not in parts:
        _, (value, parts["grad"]) = gradient(weights)
    parts["value"] = value / unit

    def measured(name: str) -> jax.Array | None:
        """In one program with the loss, so that XLA shares the forward pass."""
        if getattr(model, name) is None:
            return None
        measure = getattr(model, name)(space.unravel(weights), *args)
        if isinstance(measure, jax.Array) and jnp.issubdtype(measure.dtype, jnp.integer):
            measure = measure.astype(value.dtype)  # a count
        return checks.scalar_loss(name, measure)

    parts = {name: part.astype(space.dtype) for name, part in parts.items()}
    return Measurement(value, parts, measured("goal_on"), measured("validation"))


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
    derivatives.check_fits_in_memory(len(residuals), weights)
    if hasattr(loss, "nmjax_jacobian"):  # an MLP knows that its patterns are independent
        by_leaf = loss.nmjax_jacobian(space.unravel(weights), *args)
        columns = jax.vmap(space.ravel, -1, -1)(by_leaf)
    else:
        columns = derivatives.jacobian_columns(push, weights, residuals)
    value = jnp.sum(jnp.square(residuals))
    residuals, columns = (
        (part / unit_of(loss) ** 0.5).astype(space.dtype) for part in (residuals, columns)
    )
    grad = 2 * (columns @ residuals)
    return value, {"residuals": residuals, "jacobian": columns.T, "grad": grad}
