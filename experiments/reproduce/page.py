"""Puts the tables, figures and claims together as one Markdown page."""

import collections
import logging
import os
import string
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cpuinfo
import jax

from experiments.reproduce.claims import CLAIMS
from experiments.reproduce.exhibits import BY_KEY, CHAPTERS
from experiments.reproduce.lab import SEED, Lab
from experiments.reproduce.tables import Readings, Section, Table, markdown, prose
from experiments.reproduce.verdict import LIMITS, MARKS, NEAR, REPRODUCED

FIGURES = "reproduction"
_TEMPLATE = Path(__file__).with_name("template.md")

_log = logging.getLogger(__name__)


def render(lab: Lab, keys: Iterable[str]) -> dict[str, Section]:
    """Run the exhibits. Their data is read first, so that a missing file costs no wait."""
    exhibits = {key: BY_KEY[key] for key in keys}
    for exhibit in exhibits.values():
        for run in exhibit.runs.values():
            lab.problem(run.setup)
    sections = {}
    for number, (key, exhibit) in enumerate(exhibits.items(), 1):
        _log.info("[%d/%d] %s", number, len(exhibits), exhibit.title)
        for label, run in exhibit.runs.items():
            _log.info("  %s: %.0f%% success", label, 100 * lab.outcome(run).success.mean())
        sections[key] = exhibit.render(lab)
    return sections


def save_figures(sections: dict[str, Section], folder: Path) -> None:
    (folder / FIGURES).mkdir(parents=True, exist_ok=True)
    for key, section in sections.items():
        if section.figure is not None:
            section.figure.savefig(folder / FIGURES / f"{key}.png", dpi=110)


def section_text(key: str, section: Section) -> str:
    exhibit = BY_KEY[key]
    parts = [
        f'<a id="{key}"></a>',
        f"### {exhibit.title}{' (stand-in)' * _is_stand_in(exhibit)}",
        section.figure and f"![{exhibit.title}]({FIGURES}/{key}.png)",
        section.text,
    ]
    return "\n\n".join(filter(None, parts))


def whole_page(lab: Lab, sections: dict[str, Section], began: float) -> str:
    """`began` is the `time.perf_counter()` before anything was run."""
    chapters = [
        part
        for title, exhibits in CHAPTERS.items()
        for part in (f"## {title}", *(section_text(e.key, sections[e.key]) for e in exhibits))
    ]
    return string.Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        claims=_claims(lab),
        rule=prose(_rule()),
        tally=_tally(sections),
        seed=SEED,
        cuts=_cuts(),
        settings=_settings(lab),
        chapters="\n\n".join(chapters),
        provenance=_provenance(time.perf_counter() - began),
    )


def _is_stand_in(exhibit: Any) -> bool:
    return any(run.setup.is_stand_in for run in exhibit.runs.values())


def _provenance(seconds: float) -> str:
    cpu = cpuinfo.get_cpu_info()["brand_raw"]
    machine = f"{os.cpu_count()} cores ({cpu}), with JAX {jax.__version__}"
    return f"It took {seconds / 60:.0f} minutes on {machine}."


def _claims(lab: Lab) -> str:
    rows = []
    for claim in CLAIMS:
        cases = claim.cases(lab)
        passed, failed = ([name for name in cases if cases[name] == kind] for kind in (True, False))
        word, few = ("only", passed) if len(passed) < len(failed) else ("not", failed)
        rows.append(
            {
                "Paper": claim.paper,
                "Conclusion": claim.statement,
                "Verdict": claim.verdict(cases),
                "Cases": f"{len(passed)} of {len(cases)}"
                + f": {word} {', '.join(few)}" * bool(few),
                "Readings": ", ".join(
                    f"[{key.removeprefix('open-')}](#{key})" for key in claim.readings
                ),
            }
        )
    return markdown(rows)


def _rule() -> str:
    tight, loose = LIMITS[REPRODUCED], LIMITS[NEAR]
    return (
        f"A row is {MARKS[REPRODUCED]} **{REPRODUCED}** if each share of trials is within "
        f"{tight.share} points of the published one, each mean count within a factor of "
        f"{tight.count}, and accuracy or test error within {tight.accuracy} point. It is "
        f"{MARKS[NEAR]} **{NEAR}** within {loose.share} points, a factor of {loose.count} and "
        f"{loose.accuracy} points, and otherwise ❌ **not reproduced**."
    )


def _tally(sections: dict[str, Section]) -> str:
    def counts(verdicts: Iterable[str]) -> dict[str, str]:
        tally = collections.Counter(verdicts)
        return {f"{mark} {name}": str(tally[name] or "") for name, mark in MARKS.items()}

    tables = {key: table for key, table in BY_KEY.items() if isinstance(table, Table)}
    rows = [
        {
            "Table": f"[{table.title}](#{key})",
            "Key": f"`{key}`",
            "Data": "stand-in" * _is_stand_in(table),
        }
        | counts(sections[key].verdicts)
        for key, table in tables.items()
    ]
    every = [verdict for key in tables for verdict in sections[key].verdicts]
    return markdown([*rows, {"Table": "**All**"} | counts(every)])


def _cuts() -> str:
    cuts = []
    for table in (exhibit for exhibit in BY_KEY.values() if isinstance(exhibit, Table)):
        fewer = [
            f"{label} has {run.trials}"
            for label, run in table.runs.items()
            if run.trials < table.paper_trials
        ]
        if fewer:
            cuts.append(
                f"In [{table.title}](#{table.key}), of {table.paper_trials}, {', '.join(fewer)}."
            )
    return " ".join(cuts)


def _settings(lab: Lab) -> str:
    exhibits = [exhibit for exhibit in BY_KEY.values() if not isinstance(exhibit, Readings)]
    setups = {run.setup.name: run.setup for exhibit in exhibits for run in exhibit.runs.values()}
    rows = []
    for name, setup in setups.items():
        problem = lab.problem(setup)
        rows.append(
            {
                "Problem": name,
                "Network": "-".join(map(str, problem.sizes)),
                "Goal": f"{problem.goal:.0%} errors"
                if problem.goal_on
                else f"E ≤ {problem.goal:g}",
                "Budget": f"{problem.max_evals:,}",
                "Our choices": setup.choices,
            }
        )
    return markdown(rows)
