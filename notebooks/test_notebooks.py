"""Each notebook must run to its end, and draw something."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("*.ipynb")), ids=lambda p: p.stem
)
def test_runs(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the other tests draw off screen
    if "problems.cancer" in path.read_text(encoding="utf-8") and not _has_data():
        pytest.skip("proben1/cancer1.dt is not under NMJAX_DATA")
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("Warning" in output.get("text", "") for output in outputs)


def _has_data():
    return Path(os.environ.get("NMJAX_DATA", ""), "proben1/cancer1.dt").exists()
