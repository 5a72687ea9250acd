"""The `nmjax` command."""

import argparse
import contextlib
import dataclasses
import importlib.metadata
import os
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import jax
import platformdirs

import nmjax
from nmjax import catalogue

_LISTS = {"problems": catalogue.list_problems, "methods": catalogue.list_methods}
_FORMATS = {".txt": "text", ".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex"}
_IMAGES = ".png", ".pdf", ".svg"


def _problem_name(text: str) -> str:
    name = text.lower().replace("-", "_")
    if name not in catalogue.PROBLEMS:
        known = ", ".join(map(catalogue.name_pattern, catalogue.FAMILIES))
        raise argparse.ArgumentTypeError(f"unknown problem {text!r} (choose from {known})")
    return name


def _method_names(text: str) -> list[str]:
    names = text.lower().replace("_", "-").replace(",", " ").split()
    if not names or not set(names) <= catalogue.METHODS.keys():
        known = ", ".join(catalogue.METHODS)
        raise argparse.ArgumentTypeError(f"unknown method in {text!r} (choose from {known})")
    return names


def _output_file(text: str, suffixes: Sequence[str]) -> Path:
    """Check the path before the run, so that a mistake in it wastes no work."""
    path = Path(text).expanduser()
    if path.suffix.lower() not in suffixes:
        raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(suffixes)}")
    if not path.parent.is_dir() or path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} must name a file in a folder that exists")
    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nmjax", description=nmjax.__doc__)
    version = f"nmjax {importlib.metadata.version('nmjax')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True)
    listing = commands.add_parser("list", help="list the problems and the methods")
    listing.add_argument("what", nargs="?", choices=_LISTS, help="only these")

    example = "nmjax compare sincos --methods nmbbp adam --output table.csv --plot race.png"
    option = commands.add_parser(
        "compare",
        help="race methods on a problem and print which wins",
        description="Run each method on a problem, from the same random starts,\n"
        "and print which method spends the fewest evaluations per success.",
        epilog=f"{_list_all()}\n\nexample:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    ).add_argument
    option("problems", metavar="PROBLEM", nargs="+", type=_problem_name, help="any of those below")
    option(
        "--methods",
        metavar="METHOD",
        nargs="+",
        type=_method_names,
        default=[catalogue.DEFAULT_METHODS],
        help=f"any of those below (default: {' '.join(catalogue.DEFAULT_METHODS)})",
    )
    option("--trials", metavar="N", type=int, default=1000, help="for each method (default: 1000)")
    option("--seed", metavar="S", type=int, default=0, help="picks the starts (default: 0)")
    option("--goal", metavar="LOSS", type=float, help="in place of the problem's own")
    option("--max-evals", metavar="N", type=int, help="in place of the problem's own budget")
    option("--float64", action="store_true", help="train in float64, not float32")
    option("--store", metavar="FOLDER", help="save trials there as they end, and resume from it")
    option("--format", choices=_FORMATS.values(), default="text", help="of what is printed")
    option(
        "--output",
        metavar="FILE",
        type=lambda text: _output_file(text, list(_FORMATS)),
        help=f"write the table there too: {' '.join(_FORMATS)}",
    )
    option(
        "--plot",
        metavar="FILE",
        type=lambda text: _output_file(text, _IMAGES),
        help=f"draw the share solved, or profiles over several problems: {' '.join(_IMAGES)}",
    )
    return parser


def _list_all() -> str:
    sections = (f"{name}:\n{textwrap.indent(lines(), '  ')}" for name, lines in _LISTS.items())
    return "\n\n".join(sections)


def command() -> int:
    """The console script. It runs `main` with JAX's compilation cache kept on disk."""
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
    try:
        if options.command == "list":
            print(_LISTS.get(options.what, _list_all)(), flush=True)
        else:
            with jax.enable_x64(options.float64 or jax.config.read("jax_enable_x64")):
                _compare(options)
    except BrokenPipeError:
        # A reader such as `head` has closed the pipe. Without this, the flush at exit fails too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return 130
    return 0


def _compare(options: argparse.Namespace) -> None:
    chosen = [catalogue.METHODS[name] for names in options.methods for name in names]
    limits = {"goal": options.goal, "max_evals": options.max_evals}
    limits = {name: limit for name, limit in limits.items() if limit is not None}
    problems = {k: dataclasses.replace(catalogue.PROBLEMS[k](), **limits) for k in options.problems}
    study = nmjax.compare(
        problems if len(problems) > 1 else problems[options.problems[0]],
        {label: method for label, _, method in chosen},
        trials=options.trials,
        seed=options.seed,
        store=options.store,
    )
    name = ", ".join(problems)
    # Each callback runs even if another fails. They run in reverse order, so the files are written
    # even while printing is blocked by a slow reader.
    with contextlib.ExitStack() as outputs:
        outputs.callback(print, _render(name, study, options.format), flush=True)
        if options.plot is not None:
            outputs.callback(_save_plot, name, study, options.plot)
        if options.output is not None:
            outputs.callback(_save_table, name, study, options.output)


def _save_table(name: str, study: nmjax.Study | nmjax.Studies, file: Path) -> None:
    file.write_text(_render(name, study, _FORMATS[file.suffix.lower()]) + "\n", encoding="utf-8")


def _save_plot(name: str, study: nmjax.Study | nmjax.Studies, file: Path) -> None:
    from matplotlib.figure import Figure  # noqa: PLC0415 (slow to import)

    ax = Figure(figsize=(6.4, 4), layout="constrained").subplots()
    ax.set_title(name)
    study.plot(ax=ax).savefig(file, dpi=200)


def _render(name: str, study: nmjax.Study | nmjax.Studies, form: str) -> str:
    if form == "text":
        return f"{name}: {study}"
    if form in ("markdown", "latex"):
        return getattr(study, f"to_{form}")()
    frame = study.to_frame()
    frame = frame.reset_index(names="method" if frame.index.nlevels == 1 else None)
    if form == "json":  # JSON has no infinity, so an infinite cost becomes null.
        return frame.to_json(orient="records", indent=1, double_precision=15)
    return frame.to_csv(index=False, lineterminator="\n").rstrip("\n")
