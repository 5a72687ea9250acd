"""Train small networks with no learning rate to tune, from thousands of starts at once."""

from nmjax import methods, mlp, problems
from nmjax.methods.named import (
    nmbbp,
    nmbpm,
    nmbpvs,
    nonmonotone,
    scale_by_barzilai_borwein,
    scale_by_heavy_ball,
    scale_by_lipschitz,
    scale_by_nonmonotone_linesearch,
)
from nmjax.mlp.problem import MlpProblem, mlp_problem
from nmjax.problem import Problem
from nmjax.report.study import Study, compare
from nmjax.solve.minimize import minimize
from nmjax.solve.objective import SumOfSquares
from nmjax.solve.result import Result
from nmjax.status import Status
from nmjax.trials.run_trials import Trials, run_trials
from nmjax.trials.starts import draw_starts

__all__ = [
    "MlpProblem",
    "Problem",
    "Result",
    "Status",
    "Study",
    "SumOfSquares",
    "Trials",
    "compare",
    "draw_starts",
    "methods",
    "minimize",
    "mlp",
    "mlp_problem",
    "nmbbp",
    "nmbpm",
    "nmbpvs",
    "nonmonotone",
    "problems",
    "run_trials",
    "scale_by_barzilai_borwein",
    "scale_by_heavy_ball",
    "scale_by_lipschitz",
    "scale_by_nonmonotone_linesearch",
]
