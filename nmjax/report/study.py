"""Race methods from the same starts, and show which wins."""

import html
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import optax

from nmjax.methods.method import rule_of
from nmjax.methods.named.default import default
from nmjax.methods.named.nonmonotone import nmbbp, nmbpm, nmbpvs
from nmjax.problem import Problem
from nmjax.report.summary import summarize, summarize_jacobians, summarize_test
from nmjax.space import PyTree
from nmjax.trials.run_trials import Trials, prepare_trials
from nmjax.trials.starts import prepare_starts

if TYPE_CHECKING:
    import pandas as pd

# What is printed: each column's heading and format.
_COLUMNS = {
    "success": ("success", "{:.1%}"),
    "evals_min": ("min", "{:.0f}"),
    "evals_mean": ("mean", "{:.1f}"),
    "evals_max": ("max", "{:.0f}"),
    "evals_std": ("std", "{:.1f}"),
    "grads_mean": ("grads", "{:.1f}"),
    "jacobians_mean": ("Jacobians", "{:.1f}"),
    "evals_per_success": ("evals/success", "{:.0f}"),
    "value_median": ("median loss", "{:.4g}"),
    "test_loss_median": ("test loss", "{:.4g}"),
    "test_error_median": ("test error", "{:.2%}"),
}
_REASONS = {
    "evals_per_success": "fewest evaluations per success",
    "value_median": "lowest median loss",
}
_LEGEND = "min, mean, max, std: evaluations of the successful trials. grads: their mean gradients."
_JACOBIANS_LEGEND = "Jacobians: their mean number. Each costs more than a gradient does."


class Study(Mapping[str, Trials]):
    """Each method's trials, by its label. It prints as a table."""

    def __init__(self, problem: Problem, trials: Mapping[str, Trials]) -> None:
        self.problem = problem
        self._trials = dict(trials)
        self._tests = [summarize_test(problem, runs) for runs in self.values()]

    def __getitem__(self, label: str) -> Trials:
        return self._trials[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._trials)

    def __len__(self) -> int:
        return len(self._trials)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each method, and a column for each field of `Summary` and each test score.

        If any method used Jacobians, they have columns too.
        """
        import pandas as pd  # noqa: PLC0415 (slow to import, and only needed here)

        has_jacobians = any(trials.num_jacobians.any() for trials in self.values())
        rows = [
            summarize(trials)._asdict()
            | (summarize_jacobians(trials) if has_jacobians else {})
            | test
            for trials, test in zip(self.values(), self._tests, strict=True)
        ]
        return pd.DataFrame(rows, index=list(self))

    @property
    def winner(self) -> str:
        """The method with the fewest evaluations per success; the first of them, in a tie.

        With no goal, or if no trial met it, it is the method with the lowest median loss.
        """
        _, leaders = self._leaders(self.to_frame())
        return str(leaders.index[0])

    def _leaders(self, frame: "pd.DataFrame") -> tuple[str, "pd.Series[float]"]:
        """The column that decides the race, and the methods that share its lowest score."""
        is_goal_met = self.problem.goal is not None and frame["success"].any()
        criterion = "evals_per_success" if is_goal_met else "value_median"
        scores = frame[criterion]
        return criterion, scores[scores == scores.min()]

    def _verdict(self, frame: "pd.DataFrame") -> str:
        criterion, leaders = self._leaders(frame)
        verb = "wins" if len(leaders) == 1 else "tie"
        score = _COLUMNS[criterion][1].format(leaders.iloc[0])
        return f"{' and '.join(leaders.index)} {verb}, with the {_REASONS[criterion]} ({score})."

    def _title(self) -> str:
        trials = len(next(iter(self.values())))
        goal, goal_on = self.problem.goal, self.problem.goal_on
        measure = "a loss" if goal_on is None else getattr(goal_on, "in_words", "a `goal_on`")
        aim = "converging" if goal is None else f"{measure} of {goal:g} or less"
        budget = f"{self.problem.max_evals:,} evaluations"
        return f"{trials:,} trials for each method. Success is {aim} within {budget}."

    def __repr__(self) -> str:
        frame = self.to_frame()
        table = _formatted(frame).to_string(na_rep="-")
        return f"{self._title()}\n\n{table}\n\n{_legend(frame)}\n{self._verdict(frame)}"

    def _repr_html_(self) -> str:
        frame = self.to_frame()
        lines = self._title(), _legend(frame), self._verdict(frame)
        title, legend, verdict = (f"<p>{html.escape(line)}</p>" for line in lines)
        table = _formatted(frame).to_html(na_rep="-")
        # The classes stop notebooks from reading dollar signs in labels as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}{table}{legend}{verdict}</div>'


def _legend(frame: "pd.DataFrame") -> str:
    return f"{_LEGEND}\n{_JACOBIANS_LEGEND}" if "jacobians_mean" in frame else _LEGEND


def _formatted(frame: "pd.DataFrame") -> "pd.DataFrame":
    shown = {
        heading: frame[name].map(form.format, na_action="ignore")
        for name, (heading, form) in _COLUMNS.items()
        if name in frame
    }
    return frame[[]].assign(**shown)


def compare(
    problem: Problem,
    methods: Mapping[str, optax.GradientTransformation] | None = None,
    *,
    trials: int | None = None,
    seed: int = 0,
    starts: PyTree = None,
) -> Study:
    """Run each method from the same starts.

    Args:
        problem: see `run_trials`, as also for `trials`, `seed` and `starts`.
        methods: any Optax optimisers, by label. If not given: Default, NMBBP, NMBPVS, NMBPM.

    Example:
        >>> import nmjax, optax
        >>> methods = {"NMBBP": nmjax.nmbbp(), "SGD": optax.sgd(0.01)}
        >>> study = nmjax.compare(nmjax.problems.sincos(), methods, trials=200)
        >>> study.winner, len(study["SGD"])
        ('NMBBP', 200)
    """
    if methods is None:
        methods = {"Default": default(), "NMBBP": nmbbp(), "NMBPVS": nmbpvs(), "NMBPM": nmbpm()}
    if not isinstance(methods, Mapping) or not all(isinstance(label, str) for label in methods):
        raise TypeError(
            '`methods` must map labels to optimisers, as in `{"NMBBP": nmjax.nmbbp()}`.'
        )
    if not methods:
        raise ValueError("`methods` is empty.")
    for label, method in methods.items():
        rule_of(method, f"methods[{label!r}]")
    shared_starts = prepare_starts(problem, trials, seed, starts)
    runs = {
        label: prepare_trials(problem, method, shared_starts) for label, method in methods.items()
    }
    return Study(problem, {label: run() for label, run in runs.items()})
