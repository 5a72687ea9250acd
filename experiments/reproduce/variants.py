"""Ways to vary a problem or a method, for trying other readings of the papers."""

import dataclasses
import functools

import optax

import nmjax
from experiments.reproduce.runs import Setup


def varied(setup: Setup, **arguments: object) -> Setup:
    """With other arguments to the function that makes the problem."""
    return setup._replace(make=functools.partial(setup.make, **arguments))


def recoded(setup: Setup, is_bipolar: bool = False, init: str = "uniform") -> Setup:
    """A problem of unscaled 0/1 inputs, with other starts or with inputs of ±1."""

    def make() -> nmjax.MlpProblem:
        problem = setup.make()
        x, y = problem.args
        return nmjax.mlp_problem(
            2 * x - 1 if is_bipolar else x,
            y,
            problem.sizes[1:-1],
            activation=problem.loss.activation,
            output=problem.loss.output,
            loss="sse",
            init=init,
            standardize=False,
            goal=problem.goal,
            max_evals=problem.max_evals,
        )

    return setup._replace(make=make)


def warmed_up(setup: Setup, evaluations: int) -> Setup:
    """With starts that BBP has trained a little, so that no window holds the first loss."""

    def make() -> nmjax.MlpProblem:
        problem = setup.make()

        def init(key):
            start, args = problem.init(key), problem.args
            return nmjax.minimize(
                problem.loss, start, nmjax.bbp(), args=args, max_evals=evaluations
            ).params

        return dataclasses.replace(problem, init=init)

    return setup._replace(make=make)


def stopped_at_error_rate(setup: Setup, goal: float) -> Setup:
    """Ending when the training error falls to `goal`."""
    return setup._replace(
        make=lambda: dataclasses.replace(setup.make(), goal=goal, goal_on="error_rate")
    )


def with_positive_rates(horizon: object) -> optax.GradientTransformation:
    """NMBBP with the absolute value of its rate."""

    def point_downhill(updates, state, params=None, *, grad, **_):
        sign = -optax.tree.vdot(updates, grad)
        return optax.tree.where(sign >= 0, updates, optax.tree.scale(-1, updates)), state

    turn = optax.GradientTransformationExtraArgs(optax.init_empty_state, point_downhill)
    return nmjax.nonmonotone(optax.chain(nmjax.scale_by_barzilai_borwein(), turn), horizon=horizon)
