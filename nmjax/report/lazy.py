"""The modules that are slow to import. Each is imported on first use, as in `lazy.plots.plot`.

`import nmjax` must not load pandas, `scipy.stats` or Matplotlib, so the modules that it loads reach
those only through this one.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["axes", "comparison", "formats", "pages", "pandas", "plots"]

if TYPE_CHECKING:
    import pandas

    from nmjax.report import axes, comparison, formats, pages, plots
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(name if name == "pandas" else f"nmjax.report.{name}")
