"""The base class of results that print as a report."""

from typing import TYPE_CHECKING

from nmjax.report import lazy

if TYPE_CHECKING:
    from nmjax.report.formats import Page


class Printable:
    """Writes a subclass's `_page` as text, HTML, Markdown or LaTeX."""

    def to_markdown(self) -> str:
        """The main table of the report."""
        return lazy.formats.as_markdown(self._page().table)

    def to_latex(self) -> str:
        """The main table of the report, as a `tabular` for the booktabs package."""
        return lazy.formats.as_latex(self._page().table)

    def __repr__(self) -> str:
        return lazy.formats.as_text(self._page())

    def _repr_html_(self) -> str | None:
        return lazy.formats.as_html(self._page())

    def _page(self) -> "Page":
        raise NotImplementedError
