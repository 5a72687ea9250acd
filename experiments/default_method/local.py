"""With no goal: the default against SciPy's L-BFGS-B, on Moré, Garbow and Hillstrom's functions."""

import jax
import numpy as np
import pandas as pd
import scipy.optimize

import nmjax

_SCIPY = {
    "L-BFGS-B, tight": {"ftol": 1e-15, "gtol": 1e-10, "maxfun": 5000},
    "L-BFGS-B, its defaults": {},
}


def is_solved(problem: nmjax.Problem, value: float) -> bool:
    """Whether a loss is at one of the published minima, to five digits or to 1e-10."""
    return any(abs(value - minimum) <= 1e-5 * minimum + 1e-10 for minimum in problem.minima)


def local_runs(scattered: int) -> pd.DataFrame:
    """A row for each function, start and method. Start 0 is the standard one."""
    rows = []
    for name in nmjax.problems.MGH_NAMES:
        problem = nmjax.problems.mgh(name, spread=0.1)
        with jax.enable_x64():
            value_and_grad = jax.jit(jax.value_and_grad(problem.loss))
            for i, start in enumerate([problem.start, *nmjax.draw_starts(problem, scattered)]):
                ours = nmjax.minimize(problem.loss, start, max_evals=5000)
                ends = {"`default()`": (ours.value, ours.num_evals)}
                for label, options in _SCIPY.items():
                    peer = scipy.optimize.minimize(
                        value_and_grad, start, jac=True, method="L-BFGS-B", options=options
                    )
                    ends[label] = peer.fun, peer.nfev
                rows += [
                    (name, i, label, is_solved(problem, float(value)), int(evals))
                    for label, (value, evals) in ends.items()
                ]
    return pd.DataFrame(rows, columns=["function", "start", "method", "solved", "evals"])


def against_scipy(scattered: int = 10) -> pd.DataFrame:
    """Totals over the 35 functions, as means over the starts."""
    runs = local_runs(scattered)
    rivals = runs.solved | (runs.method == "L-BFGS-B, its defaults")
    is_shared = rivals.groupby([runs.function, runs.start]).transform("all")
    runs = runs.assign(
        starts=np.where(runs.start == 0, "standard", "scattered"), shared=runs.evals * is_shared
    )
    totals = runs.groupby(["starts", "method", "start"], sort=False)[["solved", "evals", "shared"]]
    means = totals.sum().groupby(["starts", "method"], sort=False).mean()
    means.index = [f"{starts}: {method}" for starts, method in means.index]
    return pd.DataFrame(
        {
            "Solved, of 35": means.solved.map("{:.3g}".format),
            "Evaluations": means.evals.map("{:,.0f}".format),
            "Where the first two both solve": means.shared.map("{:,.0f}".format),
        }
    )


def in_float32() -> pd.DataFrame:
    """How each function's run from its standard start ends."""
    rows = {}
    for name in nmjax.problems.MGH_NAMES:
        problem = nmjax.problems.mgh(name)
        result = nmjax.minimize(problem.loss, problem.start, max_evals=5000)
        rows[name] = {
            "Status": str(result.status),
            "Evaluations": str(result.num_evals),
            "Loss": f"{result.value:.5g}",
            "Published minima": ", ".join(f"{minimum:.5g}" for minimum in problem.minima),
        }
    return pd.DataFrame(rows).T
