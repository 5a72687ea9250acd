"""Writes a page as text, HTML, Markdown or LaTeX. Users' labels stay plain text in each."""

import html
import re
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
from tabulate import tabulate

_LATEX_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "∞": r"$\infty$",
        # At the start of a row, LaTeX would read these as options to the line break before it.
        "[": "{[}",
        "*": "{*}",
    }
)


class Page(NamedTuple):
    """A report. Its tables hold strings. All but users' labels is ASCII, for any terminal."""

    title: str
    table: pd.DataFrame
    notes: list[str | pd.DataFrame]
    """The paragraphs and tables that follow."""


def one_line(text: str) -> str:
    """Escape control characters, which could break a row or send commands to a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda m: ascii(m[0])[1:-1], text)


def as_text(page: Page) -> str:
    return "\n\n".join(
        one_line(part) if isinstance(part, str) else _table(part, "plain", str)
        for part in (page.title, page.table, *page.notes)
    )


def as_html(page: Page) -> str:
    parts = (
        f"<p>{html.escape(one_line(part))}</p>"
        if isinstance(part, str)
        else _table(_with_infinity_signs(part), "html", str)
        for part in (page.title, page.table, *page.notes)
    )
    # The classes stop notebooks from reading dollar signs in labels as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def as_markdown(table: pd.DataFrame) -> str:
    return _table(table, "pipe", _escape_markdown)


def as_latex(table: pd.DataFrame) -> str:
    text = _table(_with_infinity_signs(table), "latex_raw", _escape_latex)
    for rule in "top", "mid", "bottom":
        text = text.replace("\\hline", f"\\{rule}rule", 1)
    return text


def _with_infinity_signs(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(lambda cell: re.sub(r"\binf\b", "∞", cell))


def _escape_latex(cell: str) -> str:
    # LaTeX would join consecutive hyphens into a dash.
    return re.sub("-(?=-)", "-{}", cell.translate(_LATEX_ESCAPES))


def _escape_markdown(cell: str) -> str:
    # Tags are escaped as HTML entities, since some renderers ignore a backslash before "<".
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(cell, quote=False))


def _table(table: pd.DataFrame, form: str, escape: Callable[[str], str]) -> str:
    header, *rows = (
        [escape(one_line(cell)) for cell in row] for row in [["", *table], *table.itertuples()]
    )
    alignment = ["left", *["right"] * len(table.columns)]
    return str(tabulate(rows, header, form, disable_numparse=True, colalign=alignment))
