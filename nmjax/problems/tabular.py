"""The papers' problems on public tables. docs/data.md has the credits."""

import functools

import numpy as np

from nmjax.core import checks
from nmjax.mlp.build import mlp_problem
from nmjax.mlp.problem import MlpProblem
from nmjax.problems.files import data_file

_VALUES_PER_ATTRIBUTE = (3, 3, 2, 3, 4, 2)

_logistic_network = functools.partial(mlp_problem, activation="logistic", standardize=False)


def cancer(split: int = 1, *, goal: float | None = 0.05, max_evals: int = 1000) -> MlpProblem:
    """Proben1's breast cancer diagnoses on a 9-4-2-2 network, as in Petalas and Vrahatis."""
    return _proben1("cancer", split, (4, 2), goal, max_evals)


def heart(split: int = 1, *, goal: float | None = 0.1, max_evals: int = 1000) -> MlpProblem:
    """Proben1's heart disease diagnoses on a 35-8-2 network, as in Petalas and Vrahatis."""
    return _proben1("heart", split, (8,), goal, max_evals)


def diabetes(split: int = 1, *, goal: float | None = 0.15, max_evals: int = 1000) -> MlpProblem:
    """Proben1's diabetes diagnoses on an 8-2-2-2 network, as in Petalas and Vrahatis."""
    return _proben1("diabetes", split, (2, 2), goal, max_evals)


def _proben1(
    name: str, split: int, hidden: tuple[int, ...], goal: float | None, max_evals: int
) -> MlpProblem:
    """There are three splits. The paper uses the first, and the others get its settings."""
    path = data_file(f"proben1/{name}{checks.whole_number('split', split, 1, 3)}.dt")
    lines = path.read_text().splitlines()
    header, rows = dict(line.split("=") for line in lines[:7]), np.loadtxt(lines[7:])
    # The validation rows lie between these two sets. The paper does not use them.
    train, test = rows[: int(header["training_examples"])], rows[-int(header["test_examples"]) :]
    return _logistic_network(
        train[:, :-2],
        train[:, -2:],
        hidden=hidden,
        output="logistic",
        init="uniform",
        goal=goal,
        max_evals=max_evals,
        test=(test[:, :-2], test[:, -2:]),
    )


def monks(
    number: int = 1, *, test: str = "held_out", goal: float | None = 0.1, max_evals: int = 2000
) -> MlpProblem:
    """A MONK's problem on a 17-3-1, 17-2-1 or 17-4-1 network, as in Thrun et al. (1991).

    Args:
        number: 1, 2 or 3. Six of the third's training labels are wrong on purpose.
        test: "held_out", the cases that are not trained on, as in Plagianakos et al.; or "all" 432,
            as in Thrun et al.
    """
    number = checks.whole_number("number", number, 1, 3)
    keeps_all = checks.choice("test", test, {"held_out": False, "all": True})
    x, y = _read_monks(f"monks/monks-{number}.train")
    all_x, all_y = _read_monks(f"monks/monks-{number}.test")
    is_tested = keeps_all | ~(all_x[:, None] == x).all(axis=2).any(axis=1)
    return _logistic_network(
        x,
        y,
        hidden=(3, 2, 4)[number - 1],
        output="logistic",
        loss="sse",
        goal=goal,
        max_evals=max_evals,
        test=(all_x[is_tested], all_y[is_tested]),
    )


def _read_monks(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The attributes, one-hot coded as 1 and -1, and the classes."""
    labels, *attributes = np.loadtxt(data_file(name), dtype=int, usecols=range(7)).T
    has_value = [
        attribute == value
        for attribute, count in zip(attributes, _VALUES_PER_ATTRIBUTE, strict=True)
        for value in range(1, count + 1)
    ]
    return np.where(np.column_stack(has_value), 1.0, -1.0), labels


def pen_digits(*, goal: float | None = 0.02, max_evals: int = 10_000) -> MlpProblem:
    """7,494 handwritten digits on a 16-50-10 network, with a goal on the error rate."""
    return _logistic_network(
        *_read_pen_digits("pendigits/pendigits.tra"),
        hidden=50,
        loss="sse",
        goal=goal,
        goal_on="error_rate",
        max_evals=max_evals,
        test=_read_pen_digits("pendigits/pendigits.tes"),
    )


def _read_pen_digits(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Eight positions of the pen, scaled from -1 to 1, and the digit as a one-hot row."""
    rows = np.loadtxt(data_file(name), dtype=int, delimiter=",")
    return rows[:, :-1] / 50 - 1, np.eye(10)[rows[:, -1]]
