"""The `nmjax` command."""

import argparse
import functools
import importlib.metadata
import inspect
import sys
import time
from collections.abc import Callable, Sequence

import jax
import optax
import platformdirs

import nmjax


def _mgh(number: int) -> nmjax.Problem:
    """More, Garbow and Hillstrom's sums of squares, within 10% of their starts."""
    return nmjax.problems.mgh(number, spread=0.1)


_MAKERS: dict[str, Callable[..., nmjax.Problem]] = {
    name: make
    for name in nmjax.problems.__all__
    if inspect.isfunction(make := getattr(nmjax.problems, name))
} | {"mgh": _mgh}
# These are typed with a number, from 1 to the one given.
_NUMBERED = {
    "cancer": 3,
    "diabetes": 3,
    "heart": 3,
    "mgh": len(nmjax.problems.MGH_NAMES),
    "monks": 3,
}
_PROBLEMS: dict[str, Callable[[], nmjax.Problem]] = {
    name: make for name, make in _MAKERS.items() if name not in _NUMBERED
} | {
    f"{name}{n}": functools.partial(_MAKERS[name], n)
    for name, last in _NUMBERED.items()
    for n in range(1, last + 1)
}

# The name to type, the label in the table, what it is, and the method.
_METHODS = {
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
_DEFAULT_METHODS = ["default", "nmbbp", "nmbpvs", "nmbpm"]


def _as_typed(name: str) -> str:
    if name not in _NUMBERED:
        return name
    return name + ("{1,2,3}" if _NUMBERED[name] == 3 else f"{{1..{_NUMBERED[name]}}}")


def _catalogue() -> str:
    problems = [
        f"  {_as_typed(name):17}" + inspect.cleandoc(make.__doc__ or name).splitlines()[0]
        for name, make in _MAKERS.items()
    ]
    methods = [f"  {name:17}{description}" for name, (_, description, _) in _METHODS.items()]
    example = "  nmjax compare sincos --methods nmbbp adam --trials 5000"
    return "\n".join(["problems:", *problems, "", "methods:", *methods, "", "example:", example])


def _problem_name(text: str) -> str:
    name = text.lower().replace("-", "_")
    if name not in _PROBLEMS:
        raise argparse.ArgumentTypeError(
            f"unknown problem {text!r} (choose from {', '.join(map(_as_typed, _MAKERS))})"
        )
    return name


def _method_names(text: str) -> list[str]:
    names = text.lower().replace("_", "-").replace(",", " ").split()
    if not names or not set(names) <= _METHODS.keys():
        raise argparse.ArgumentTypeError(
            f"unknown method in {text!r} (choose from {', '.join(_METHODS)})"
        )
    return names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nmjax", description=nmjax.__doc__)
    parser.add_argument(
        "--version", action="version", version=f"nmjax {importlib.metadata.version('nmjax')}"
    )
    compare = parser.add_subparsers(dest="command", required=True).add_parser(
        "compare",
        help="race methods on a problem and print which wins",
        description="Run each method on a problem, from the same random starts,\n"
        "and print which method spends the fewest evaluations per success.",
        epilog=_catalogue(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    compare.add_argument(
        "problem",
        metavar="PROBLEM",
        type=_problem_name,
        help="one of the problems below",
    )
    compare.add_argument(
        "--methods",
        metavar="METHOD",
        nargs="+",
        type=_method_names,
        default=[_DEFAULT_METHODS],
        help=f"any of the methods below (default: {' '.join(_DEFAULT_METHODS)})",
    )
    compare.add_argument(
        "--trials",
        metavar="N",
        type=int,
        default=1000,
        help="starts for each method (default: 1000)",
    )
    compare.add_argument(
        "--seed", metavar="S", type=int, default=0, help="picks the starts (default: 0)"
    )
    compare.add_argument("--float64", action="store_true", help="train in float64, not float32")
    return parser


def command() -> int:
    """`main`, in a process of its own, which keeps what it compiles for the next."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("nmjax") / "jax")
        )
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    chosen = [_METHODS[name] for names in options.methods for name in names]
    methods = {label: method for label, _, method in chosen}
    began = time.perf_counter()
    try:
        with jax.enable_x64(options.float64 or jax.config.read("jax_enable_x64")):
            problem = _PROBLEMS[options.problem]()
            study = nmjax.compare(problem, methods, trials=options.trials, seed=options.seed)
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return 130
    seconds = time.perf_counter() - began
    print(f"{options.problem}: {study}", flush=True)
    print(
        f"{options.trials * len(methods):,} trials in {seconds:.1f} s, compilation included.",
        file=sys.stderr,
    )
    return 0
