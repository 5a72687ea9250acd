"""A network and its data, as a problem to train and a way to predict."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax.core import checks
from nmjax.core.problem import Problem
from nmjax.core.status import Status
from nmjax.mlp.classes import Coding, read_labels, two_valued_coding
from nmjax.mlp.evaluation import ErrorRate, Scores, network_outputs, network_scores
from nmjax.mlp.losses import HeldOut
from nmjax.mlp.network import Params
from nmjax.mlp.scaling import Scaling
from nmjax.mlp.tables import check_paired, read_inputs, read_like
from nmjax.solve.ranking import never_began
from nmjax.solve.result import Result

_LOWEST_OUTPUTS = {"logistic": 0, "tanh": -1}


class Ensemble(NamedTuple):
    """What `MlpProblem.ensemble` returns."""

    prediction: Any
    """The prediction from the networks' mean output, in the form that `predict` gives."""
    spread: np.ndarray
    """The standard deviation of their predictions or, for labels, the share that disagree."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MlpProblem(Problem):
    """What `mlp_problem` returns. Its `args` are the scaled `(x, y)`, then any sample weights."""

    loss: Any
    goal_on: Any = None
    """As for any `Problem`, or "loss" or "error_rate"."""
    validation: Any = None
    """As for any `Problem`, or held-out `(x, y)`."""
    sizes: tuple[int, ...]
    """The width of each layer, from the inputs to the outputs."""
    inputs: Scaling
    targets: Scaling
    columns: list[Any] | None
    """The names of the inputs, if they came in a data frame."""
    classes: np.ndarray | None
    """The class that each output stands for, if `y` held labels."""
    is_flat: bool
    """Whether `y` had one axis."""
    target_columns: list[Any] | None = None
    """The names of the targets, if they came in a data frame."""
    coding: Coding | None = None
    """How the targets stand for classes, if they do."""
    test: tuple[np.ndarray, np.ndarray] | None = None
    """The held-out `(x, y)`, in the user's units and labels."""

    def __post_init__(self) -> None:
        if isinstance(self.goal_on, str):
            is_rate = checks.choice("goal_on", self.goal_on, {"loss": False, "error_rate": True})
            object.__setattr__(self, "goal_on", self._error_rate() if is_rate else None)
        if isinstance(self.validation, tuple | list) and len(self.validation) == 2:
            x, y, _ = self._read_rows(self.validation, "validation[0]", "validation[1]")
            rows = self.inputs.apply(x), self.targets.apply(y)
            without_decay = dataclasses.replace(self.loss, weight_decay=None)
            object.__setattr__(self, "validation", HeldOut(without_decay, rows))
        super().__post_init__()
        if isinstance(self.goal_on, ErrorRate) and not 0 <= (self.goal or 0) < 1:
            raise ValueError(
                f"A `goal` on the error rate must be a fraction, as 0.03 for 3%, not {self.goal}."
            )
        if self.test is not None:
            if not isinstance(self.test, tuple | list) or len(self.test) != 2:
                raise TypeError("`test` must be a pair, `(x, y)`.")
            x, y, _ = self._read_rows(self.test, "test[0]", "test[1]")
            object.__setattr__(self, "test", (x, self._like_y(y)))

    @property
    def train(self) -> tuple[np.ndarray, np.ndarray]:
        """The training `(x, y)` in the user's units and labels, to within rounding."""
        x, y = self.inputs.undo(self.args[0]), self.targets.undo(self.args[1])
        if self.coding is not None and not self.coding.is_soft:
            y = np.where(self.coding.indicators(y) > 0.5, self.coding.high, self.coding.low)
        return x, self._like_y(y)

    def predict(self, params: Params, x: Any) -> Any:
        """Predict for the rows of `x`, in the units, labels and shape of `y`.

        `params` is one network, such as `trials.best.params`, or many, such as `trials.params`, in
        which case the predictions gain a leading trial axis.
        """
        return self._like_y(self.outputs(params, x))

    def ensemble(self, trials: Result, x: Any) -> Ensemble:
        """Predict with all the trials together, and say how far they disagree.

        If any met the goal, only those take part. Trials that ended `non_finite` never do. The
        `spread` is their standard deviation or, for labels, the share that disagree. It reflects
        the starts and any bootstrap, but not the noise in `y`.

        Example:
            >>> import nmjax, numpy as np
            >>> x = np.linspace(0, 3, 30)
            >>> problem = nmjax.mlp_problem(x, np.sin(x), goal=1e-4)
            >>> mean, spread = problem.ensemble(nmjax.run_trials(problem), [1.57, 10])
            >>> print(mean[0].round(1), spread[1] > 10 * spread[0])
            1.0 True
        """
        if not isinstance(trials, Result) or np.ndim(trials.value) != 1 or trials.params is None:
            raise TypeError("`trials` must be what `run_trials` returns, with their params kept.")
        is_member = trials.status_code == Status.GOAL_MET
        if not is_member.any():
            is_member = ~never_began(vars(trials)) & (trials.status_code != Status.NON_FINITE)
        if not is_member.any():
            raise ValueError("There is no ensemble: every trial ended `non_finite`.")
        outputs = self.outputs(jax.tree.map(lambda leaf: leaf[is_member], trials.params), x)
        mean = outputs.mean(axis=0)
        if self.classes is None:
            return Ensemble(self._like_y(mean), self._like_y(outputs.std(axis=0)))
        return Ensemble(self._like_y(mean), np.mean(outputs.argmax(-1) != mean.argmax(-1), 0))

    def outputs(self, params: Params, x: Any) -> Any:
        """As `predict`, with a column for each output: under cross-entropy, its probability."""
        self._check_params(params)
        x = self.inputs.apply(read_inputs("x", x, self.columns, self.sizes[0]))
        return self.targets.undo(network_outputs(self.loss.activation, self.loss.output, params, x))

    def score(self, params: Params, x: Any = None, y: Any = None) -> Scores:
        """The loss and the error rate on the rows given, or else on the test set.

        `params` is one network or many, as for `predict`. The rows are in your own units: for
        those of training, pass `*problem.train`.

        A pattern is right if its class has the largest output or, where outputs are independent,
        if each is on its target's side of the middle. For a regression, `error_rate` is None.

        Example:
            >>> import nmjax, numpy as np
            >>> x, test = [-2, -1, 1, 2], ([-3, 3, 4, 5], ["low", "high", "high", "low"])
            >>> y = ["low", "low", "high", "high"]
            >>> problem = nmjax.mlp_problem(x, y, (), loss="cross_entropy", goal=0.01, test=test)
            >>> print(problem.score(nmjax.run_trials(problem, trials=3).params).error_rate)
            [0.25 0.25 0.25]
        """
        if x is None and y is None and self.test is not None:
            x, y = self.test
        if x is None or y is None:
            raise TypeError("Give `score` both `x` and `y`, or give `mlp_problem` a `test` set.")
        self._check_params(params)
        x, y, coding = self._read_rows((x, y), "x", "y")
        return network_scores(self.loss, self.targets, coding, params, self.inputs.apply(x), y)

    def _read_rows(self, rows: Any, x_name: str, y_name: str) -> tuple[Any, Any, Coding | None]:
        """Read a new `(x, y)` as the training set was read, and say how `y` codes any classes."""
        x, y = rows
        x = read_inputs(x_name, x, self.columns, self.sizes[0])
        if self.classes is not None:
            _, y = read_labels(y_name, y, self.classes)
        y = read_like(y_name, y, self.target_columns, self.sizes[-1])
        check_paired(x_name, x, y_name, y)
        if self.coding is None or isinstance(y, jax.core.Tracer) or self.coding.fits(y):
            return x, y, self.coding
        # Training targets may take only two values by chance. More values then show a regression.
        can_regress = self.loss.output == "linear" and not isinstance(self.goal_on, ErrorRate)
        if can_regress and not self.coding.is_exclusive and two_valued_coding(y) is None:
            return x, y, None
        raise ValueError(f"`{y_name}` must be coded as in training: {self.coding}.")

    def _error_rate(self) -> ErrorRate:
        if self.coding is None:
            raise ValueError(
                'An error rate needs classes. Give `y` as labels under `loss="cross_entropy"`, '
                "or as columns of two values, such as 0 and 1."
            )
        low = _LOWEST_OUTPUTS.get(self.loss.output) if isinstance(self.loss.output, str) else None
        middle = (self.coding.low + self.coding.high) / 2
        if low is not None and not low < middle < 1:
            raise ValueError(
                f"A {self.loss.output} `output` lies between {low} and 1, so it cannot tell "
                f"classes coded as {self.coding}. Code them as {low} and 1."
            )
        return ErrorRate.of(self.loss, self.targets, self.coding)

    def _like_y(self, outputs: Any) -> Any:
        """Turn a column for each output into labels, or into the shape that `y` had."""
        if self.classes is not None:
            return self.classes[outputs.argmax(axis=-1)]
        return outputs[..., 0] if self.is_flat else outputs

    def _check_params(self, params: Params) -> None:
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(params)]
        trials = shapes[0][:-2] if shapes else ()
        layers = zip(self.sizes, self.sizes[1:], strict=False)
        if shapes != [trials + shape for layer in layers for shape in (layer, layer[1:])]:
            raise ValueError(
                f"`params` must be a (W, b) pair for each layer of a {self._architecture} network, "
                "such as `trials.best.params`."
            )

    @property
    def _architecture(self) -> str:
        return "-".join(map(str, self.sizes))

    def __repr__(self) -> str:
        on = " on the error rate" if isinstance(self.goal_on, ErrorRate) else ""
        limits = f"goal={self.goal}{on}, max_evals={self.max_evals}"
        return f"MlpProblem({self._architecture} network, {len(self.args[0]):,} patterns, {limits})"
