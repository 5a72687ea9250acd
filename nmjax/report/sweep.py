"""What `sweep` returns."""

from typing import TYPE_CHECKING, Any

from nmjax.report import lazy
from nmjax.report.study import Study

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Sweep(Study):
    """A `Study` whose labels are settings, such as "horizon=3".

    The best of many settings is flattered by luck, so check it with another `seed`.

    Attributes:
        settings: each label's settings, by name.
    """

    def __init__(self, study: Study, settings: dict[str, dict[str, Any]], tolerance: Any) -> None:
        super().__init__(study.problem, study, tolerance)
        self.settings = settings

    def to_frame(self, *, per_trial: bool = False) -> "pd.DataFrame":
        """As `Study.to_frame`, after a column for each setting."""
        frame = super().to_frame(per_trial=per_trial)
        settings = self._settings_frame().loc[frame.index.get_level_values(0)]
        return lazy.pandas.concat([settings.set_axis(frame.index).infer_objects(), frame], axis=1)

    def plot(self, kind: str = "settings", *, ax: "Axes | None" = None) -> "Figure":
        """Draw the `criterion` against the first setting, or any kind of `Study.plot`.

        A triangle on the top edge marks a setting whose criterion is infinite.
        """
        if kind != "settings":
            return super().plot(kind, ax=ax)
        return lazy.plots.sweep(self._comparison, self._settings_frame(), ax)

    def _settings_frame(self) -> "pd.DataFrame":
        rows, labels = list(self.settings.values()), list(self.settings)
        return lazy.pandas.DataFrame(rows, index=labels, dtype=object)
