"""Rerun the papers' tables and figures, and write them beside the published ones."""

import argparse
import logging
import sys
import time
from pathlib import Path

import jax

from experiments.reproduce import page
from experiments.reproduce.exhibits import BY_KEY
from experiments.reproduce.lab import Lab

ROOT = Path(__file__).parents[2]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m experiments.reproduce",
        description=__doc__,
        epilog="keys:\n" + "\n".join(f"  {key:17}{item.title}" for key, item in BY_KEY.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("keys", nargs="*", metavar="KEY", help="run and print these alone")
    parser.add_argument("--quick", action="store_true", help="use a few trials and evaluations")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="where to write (default: docs for a whole run, and otherwise build)",
    )
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(argv)
    known = {key.lower(): key for key in BY_KEY}
    if unknown := [key for key in options.keys if key.lower() not in known]:
        parser.error(f"unknown keys {unknown}; choose from {', '.join(BY_KEY)}")
    keys = [known[key.lower()] for key in options.keys]
    folder = options.out or ROOT / ("build" if keys or options.quick else "docs")
    lab, began = Lab(options.quick), time.perf_counter()

    # The charts are of CPU time, so leave any accelerator alone.
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            sections = page.render(lab, keys or BY_KEY)
        except OSError as error:
            parser.exit(1, f"{error}\n")
        if keys:
            text = "\n\n".join(page.section_text(*item) for item in sections.items()) + "\n"
        else:
            text = page.whole_page(lab, sections, began)
    if options.quick:
        text = f"**This was a quick run: its figures and verdicts mean nothing.**\n\n{text}"
    if keys:
        print(text, end="")
    page.save_figures(sections, folder)
    path = folder / ("reproduction-part.md" if keys else "reproduction.md")
    path.write_text(text, encoding="utf-8")
    print(f"Wrote {path}.", file=sys.stderr)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("experiments").setLevel(logging.INFO)
    main()
