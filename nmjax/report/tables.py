"""Tables and paragraphs as text, HTML, Markdown and LaTeX. Users' labels stay text in each."""

import html
import re
from collections.abc import Callable, Sequence

import pandas as pd
from tabulate import tabulate

Page = Sequence[str | pd.DataFrame]
"""Paragraphs, and tables whose cells are strings. They are ASCII but for users' labels, so that
any terminal, pipe or log can take them."""

_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    # After the end of a row, a bracket or a star would be read as an option.
    | {char: f"{{{char}}}" for char in "[*"}
    | {
        char: f"\\text{name}{{}}"
        for char, name in {
            "\\": "backslash",
            "~": "asciitilde",
            "^": "asciicircum",
            "<": "less",
            ">": "greater",
            "|": "bar",
            "`": "asciigrave",
        }.items()
    }
    | {"∞": r"$\infty$"}
)


def one_line(text: str) -> str:
    """With control characters spelt out, since they would break a row or drive a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda m: ascii(m[0])[1:-1], text)


def as_text(page: Page) -> str:
    """For a terminal."""
    return "\n\n".join(
        one_line(part) if isinstance(part, str) else _table(part, "plain", str) for part in page
    )


def as_html(page: Page) -> str:
    """For a notebook."""
    parts = (
        f"<p>{html.escape(one_line(part))}</p>"
        if isinstance(part, str)
        else _table(_typeset(part), "html", str)
        for part in page
    )
    # The classes stop notebooks from reading dollar signs in labels as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def as_markdown(table: pd.DataFrame) -> str:
    """A pipe table."""
    return _table(table, "pipe", _escape_markdown)


def as_latex(table: pd.DataFrame) -> str:
    """A `tabular`, which needs the booktabs package."""
    text = _table(_typeset(table), "latex_raw", _escape_latex)
    for rule in "top", "mid", "bottom":
        text = text.replace("\\hline", f"\\{rule}rule", 1)
    return text


def _typeset(table: pd.DataFrame) -> pd.DataFrame:
    """With the sign for infinity among the numbers, for the formats that can always show it."""
    return table.map(lambda cell: re.sub(r"\binf\b", "∞", cell))


def _escape_latex(cell: str) -> str:
    return re.sub("-(?=-)", "-{}", cell.translate(_LATEX))


def _escape_markdown(cell: str) -> str:
    # As an entity, a tag stays text even where a backslash before it is not honoured.
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(cell, quote=False))


def _table(table: pd.DataFrame, form: str, escape: Callable[[str], str]) -> str:
    header, *rows = (
        [escape(one_line(cell)) for cell in row] for row in [["", *table], *table.itertuples()]
    )
    columns = ["left", *["right"] * len(table.columns)]
    return str(tabulate(rows, header, form, disable_numparse=True, colalign=columns))
