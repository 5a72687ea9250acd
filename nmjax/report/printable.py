"""One report in each of its formats."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

# ruff: noqa: PLC0415 (pandas is slow to import, and waits until it is used)


class Printable:
    """For a class that has a `_page` of paragraphs and tables, and a `_main_table`."""

    def to_markdown(self) -> str:
        """The main table of the report."""
        from nmjax.report import tables

        return tables.as_markdown(self._main_table())

    def to_latex(self) -> str:
        """The main table of the report, as a `tabular` for the booktabs package."""
        from nmjax.report import tables

        return tables.as_latex(self._main_table())

    def __repr__(self) -> str:
        from nmjax.report import tables

        return tables.as_text(self._page())

    def _repr_html_(self) -> str | None:
        from nmjax.report import tables

        return tables.as_html(self._page())

    def _main_table(self) -> "pd.DataFrame":
        raise NotImplementedError

    def _page(self) -> list[Any]:
        raise NotImplementedError
