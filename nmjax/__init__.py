"""Train small networks with no learning rate to tune, from thousands of starts at once."""

from nmjax import methods, mlp, problems
from nmjax.core.problem import Problem
from nmjax.core.status import Status
from nmjax.core.trial_args import per_trial
from nmjax.methods.named.backprop import abp, bp, bpm, bpwd, mbp, partan, smbp
from nmjax.methods.named.conjugate import conjugate_gradient, scg
from nmjax.methods.named.default import default
from nmjax.methods.named.monotone import bbp, bpvs, goldstein, polak, wolfe
from nmjax.methods.named.nonmonotone import (
    nmbbp,
    nmbpm,
    nmbpvs,
    nonmonotone,
    scale_by_barzilai_borwein,
    scale_by_heavy_ball,
    scale_by_lipschitz,
    scale_by_nonmonotone_linesearch,
)
from nmjax.methods.named.quasi_newton import bfgs, lbfgs, levenberg_marquardt
from nmjax.methods.named.safeguards import with_restarts, with_step_cap
from nmjax.methods.trajectories.branin import branin
from nmjax.methods.trajectories.griewank import griewank
from nmjax.methods.trajectories.snyman_fatti import snyman_fatti
from nmjax.methods.trajectories.stoermer import stoermer
from nmjax.mlp.build import mlp_problem
from nmjax.mlp.problem import MlpProblem
from nmjax.pool.starts import draw_starts
from nmjax.report.run_plots import plot_run, plot_trajectory
from nmjax.report.studies import Studies
from nmjax.report.study import Study
from nmjax.report.sweep import Sweep
from nmjax.report.trials import Trials
from nmjax.solve.history import History
from nmjax.solve.loss import SumOfSquares
from nmjax.solve.minimize import minimize
from nmjax.solve.result import Result
from nmjax.store.folder import StoreError
from nmjax.store.load import load
from nmjax.trials.compare import compare
from nmjax.trials.run_trials import run_trials
from nmjax.trials.sweep import sweep

__all__ = [
    "History",
    "MlpProblem",
    "Problem",
    "Result",
    "Status",
    "StoreError",
    "Studies",
    "Study",
    "SumOfSquares",
    "Sweep",
    "Trials",
    "abp",
    "bbp",
    "bfgs",
    "bp",
    "bpm",
    "bpvs",
    "bpwd",
    "branin",
    "compare",
    "conjugate_gradient",
    "default",
    "draw_starts",
    "goldstein",
    "griewank",
    "lbfgs",
    "levenberg_marquardt",
    "load",
    "mbp",
    "methods",
    "minimize",
    "mlp",
    "mlp_problem",
    "nmbbp",
    "nmbpm",
    "nmbpvs",
    "nonmonotone",
    "partan",
    "per_trial",
    "plot_run",
    "plot_trajectory",
    "polak",
    "problems",
    "run_trials",
    "scale_by_barzilai_borwein",
    "scale_by_heavy_ball",
    "scale_by_lipschitz",
    "scale_by_nonmonotone_linesearch",
    "scg",
    "smbp",
    "snyman_fatti",
    "stoermer",
    "sweep",
    "with_restarts",
    "with_step_cap",
    "wolfe",
]
