"""Train small networks on the full batch, with no learning rate to tune, from many starts at once."""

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
from nmjax.solve.minimize import minimize
from nmjax.solve.objective import SumOfSquares
from nmjax.solve.result import Result
from nmjax.status import Status
from nmjax.trials.run_trials import Trials, run_trials
from nmjax.trials.starts import draw_starts
