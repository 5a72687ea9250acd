"""From a user's tables and settings to an `MlpProblem`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nmjax import checks
from nmjax.mlp.coding import Coding, two_valued_coding
from nmjax.mlp.data import (
    Scaling,
    check_paired,
    column_names,
    column_scaling,
    read_labels,
    read_table,
)
from nmjax.mlp.losses import CrossEntropy, SquaredError
from nmjax.mlp.network import Activation, check_activation
from nmjax.mlp.problem import MlpProblem
from nmjax.mlp.starts import INITS


def mlp_problem(
    x: Any,
    y: Any,
    hidden: int | Sequence[int] = (8,),
    *,
    activation: Activation = "tanh",
    output: Activation = "linear",
    loss: str = "mse",
    init: str = "nguyen_widrow",
    standardize: bool = True,
    goal: float | None = None,
    max_evals: int = 1000,
    gtol: float | None = None,
    goal_on: str = "loss",
    test: tuple[Any, Any] | None = None,
) -> MlpProblem:
    """The problem of fitting a multilayer perceptron to your data.

    Args:
        x: the inputs, one row for each pattern. With one axis, it is one input.
        y: the targets, likewise. Under cross-entropy, one axis holds class labels, and columns
            hold probabilities.
        hidden: the number of units in each hidden layer. `()` gives a linear model.
        activation: of the hidden layers: "tanh", "logistic", "linear" or a function.
        output: of the output layer, likewise. Under cross-entropy, "linear" gives a softmax over
            the outputs, and "logistic" or a single column gives independent probabilities.
        loss: "sse", the sum of squared errors; "mse", their mean over patterns and outputs; or
            "cross_entropy".
        init: "nguyen_widrow", or "uniform" for U(-1, 1).
        standardize: scale each input to mean 0 and deviation 1, and each target too if the output
            is linear and the loss squared. The loss, `goal` and predictions stay in your units.
        goal: see `Problem`.
        max_evals: see `Problem`.
        gtol: see `Problem`.
        goal_on: "loss", or "error_rate" for the fraction of patterns put in the wrong class.
        test: held-out `(x, y)`, for `score`. It plays no part in training.

    Example:
        >>> import nmjax, numpy as np
        >>> x = np.linspace(0, 3, 30)
        >>> problem = nmjax.mlp_problem(x, 100 * np.sin(x), hidden=(4,), goal=0.5)
        >>> trials = nmjax.run_trials(problem, trials=50)
        >>> print(problem.predict(trials.best.params, [0.52, 1.57]).round(-1))
        [ 50. 100.]
    """
    check_activation("activation", activation)
    check_activation("output", output)
    checks.choice("loss", loss, dict.fromkeys(["sse", "mse", "cross_entropy"]))
    draw = checks.choice("init", init, INITS)
    widths = [checks.whole_number("hidden", width, 1) for width in np.atleast_1d(hidden).tolist()]

    columns, target_columns = column_names(x), column_names(y)
    x, classes = read_table("x", x), None
    if loss == "cross_entropy" and np.ndim(y) == 1:
        classes, y = read_labels("y", y)
    y = read_table("y", y)
    check_paired("x", x, "y", y)
    is_flat = y.ndim == 1
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)

    scales_targets = standardize and output == "linear" and loss != "cross_entropy"
    inputs, targets = column_scaling(x, standardize), column_scaling(y, scales_targets)
    coding = None if loss == "cross_entropy" else two_valued_coding(y)
    x, y = inputs.apply(x), targets.apply(y)
    sizes = (x.shape[1], *widths, y.shape[1])

    objective: SquaredError | CrossEntropy
    if loss == "cross_entropy":
        objective = _cross_entropy(y, activation, output)
        coding = Coding(0.0, 1.0, objective.is_softmax, is_soft=True)
    elif scales_targets:
        objective = SquaredError(
            activation, output, loss == "mse", targets.scale, _loss_unit(targets)
        )
    else:
        objective = SquaredError(activation, output, loss == "mse")
    return MlpProblem(
        loss=objective,
        init=draw(sizes, activation, x),
        args=(x, y),
        goal=goal,
        max_evals=max_evals,
        gtol=gtol,
        goal_on=goal_on,
        sizes=sizes,
        inputs=inputs,
        targets=targets,
        columns=columns,
        classes=classes,
        is_flat=is_flat,
        target_columns=target_columns,
        coding=coding,
        test=test,
    )


def _loss_unit(targets: Scaling) -> float:
    """The variance of the targets, which is the mean squared error of predicting their mean."""
    unit = float(np.mean(targets.scale**2)) if targets.scale.any() else 1.0
    if not jax.config.read("jax_enable_x64") and not 1e-28 < unit < 1e28:
        raise ValueError(
            f"`y` varies by about {unit**0.5:.0e}, so float32 cannot hold its squared errors. "
            'Change its units, or call `jax.config.update("jax_enable_x64", True)` first.'
        )
    return unit


def _cross_entropy(y: np.ndarray, activation: Activation, output: Activation) -> CrossEntropy:
    if output not in ("linear", "logistic"):
        raise ValueError(
            f"Under cross-entropy `output` must be 'linear' or 'logistic', not {output!r}."
        )
    is_softmax = output == "linear" and y.shape[1] > 1
    if y.min() < 0 or y.max() > 1:
        raise ValueError(
            "Under cross-entropy, `y` must hold probabilities, or have one axis of labels."
        )
    if is_softmax and not np.allclose(y.sum(axis=1), 1, atol=1e-3):
        raise ValueError(
            "Each row of `y` must sum to 1. For independent outputs, use `output='logistic'`."
        )
    return CrossEntropy(activation, is_softmax)
