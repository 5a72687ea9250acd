"""The problems and methods that the command line knows by name."""

import functools
import inspect
from collections.abc import Callable

import optax

import nmjax


def _mgh(number: int) -> nmjax.Problem:
    """More, Garbow and Hillstrom's sums of squares, within 10% of their starts."""
    return nmjax.problems.mgh(number, spread=0.1)


FAMILIES: dict[str, Callable[..., nmjax.Problem]] = {
    name: make
    for name in nmjax.problems.__all__
    if inspect.isfunction(make := getattr(nmjax.problems, name))
} | {"mgh": _mgh}
# These families have several members, whose names end in a number, as in "cancer2".
_COUNTS = {
    "cancer": 3,
    "diabetes": 3,
    "heart": 3,
    "mgh": len(nmjax.problems.MGH_NAMES),
    "monks": 3,
}
PROBLEMS = {name: make for name, make in FAMILIES.items() if name not in _COUNTS} | {
    f"{name}{number}": functools.partial(FAMILIES[name], number)
    for name, count in _COUNTS.items()
    for number in range(1, count + 1)
}

# Each name maps to a label for the table, a description and the method.
METHODS = {
    "default": ("Default", "capped quasi-Newton steps, restarted when stuck", nmjax.default()),
    "bfgs": ("BFGS", "capped, damped BFGS, with no restarts", nmjax.bfgs()),
    "lbfgs": ("L-BFGS", "the same with limited memory", nmjax.lbfgs()),
    "lm": ("LM", "Levenberg-Marquardt, for sums of squares", nmjax.levenberg_marquardt()),
    "nmbbp": ("NMBBP", "nonmonotone Barzilai-Borwein steps", nmjax.nmbbp()),
    "nmbpvs": ("NMBPVS", "nonmonotone steps from a local Lipschitz estimate", nmjax.nmbpvs()),
    "nmbpm": ("NMBPM", "nonmonotone steps with momentum 0.9 and rate 0.1", nmjax.nmbpm()),
    "bbp": ("BBP", "Barzilai-Borwein steps under a monotone test", nmjax.bbp()),
    "bpvs": ("BPVS", "Lipschitz steps under a monotone test", nmjax.bpvs()),
    "fr": ("FR", "Fletcher-Reeves conjugate gradients", nmjax.conjugate_gradient("fr")),
    "pr": ("PR", "Polak-Ribiere conjugate gradients", nmjax.conjugate_gradient("pr")),
    "pr-fr": ("PR-FR", "PR clipped by FR", nmjax.conjugate_gradient("pr-fr")),
    "scg": ("SCG", "Moller's scaled conjugate gradient", nmjax.scg()),
    "bp": ("BP", "bp(0.01), not tuned to the problem", nmjax.bp(0.01)),
    "bpm": ("BPM", "bpm(0.05, 0.9), not tuned to the problem", nmjax.bpm(0.05)),
    "abp": ("ABP", "backpropagation with an adaptive rate, from 0.05", nmjax.abp(0.05)),
    "mbp": ("MBP", "mbp(0.01, 0.7), not tuned to the problem", nmjax.mbp(0.01)),
    "smbp": ("SMBP", "smbp(0.01, 0.7), not tuned to the problem", nmjax.smbp(0.01)),
    "bpwd": ("BPWD", "bpwd(0.01, 0.01), not tuned to the problem", nmjax.bpwd(0.01)),
    "partan": ("PARTAN", "partan(0.01), not tuned to the problem", nmjax.partan(0.01)),
    "stoermer": ("Stoermer", "stoermer(0.6, 4), not tuned to the problem", nmjax.stoermer(0.6)),
    "griewank": ("Griewank", "global: a path that seeks the problem's goal", nmjax.griewank()),
    "snyman-fatti": ("Snyman-Fatti", "global: particles from many starts", nmjax.snyman_fatti()),
    "branin": ("Branin", "global: a curve through the stationary points", nmjax.branin()),
    "adam": ("Adam", "optax.adam(0.1), not tuned to the problem", optax.adam(0.1)),
    "rprop": ("Rprop", "optax.rprop(0.1), not tuned to the problem", optax.rprop(0.1)),
    "optax-lbfgs": ("Optax L-BFGS", "optax.lbfgs(), with its own line search", optax.lbfgs()),
}
DEFAULT_METHODS = ["default", "nmbbp", "nmbpvs", "nmbpm"]


def name_pattern(family: str) -> str:
    """The names of a family's members, in the shell's notation."""
    if (count := _COUNTS.get(family)) is None:
        return family
    return family + ("{1,2,3}" if count == 3 else f"{{1..{count}}}")


def list_problems() -> str:
    """A line for each family, with the first line of its docstring."""
    return "\n".join(
        f"{name_pattern(name):17}" + inspect.cleandoc(make.__doc__ or name).splitlines()[0]
        for name, make in FAMILIES.items()
    )


def list_methods() -> str:
    return "\n".join(f"{name:17}{description}" for name, (_, description, _) in METHODS.items())
