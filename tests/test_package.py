import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent

# A module may import from its own layer and from those before it.
LAYERS = [
    {"core"},
    {"compiler"},
    {"methods"},
    {"solve"},
    {"pool"},
    {"report"},
    {"store"},
    {"trials"},
    {"mlp"},
    {"problems"},
    {"catalogue"},
    {"cli", "__init__", "__main__"},
]


def test_imports_run_one_way():
    rank = {name: i for i, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "nmjax").rglob("*.py"):
        own = Path(path.relative_to(ROOT / "nmjax").parts[0]).stem
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("nmjax"):
                for alias in node.names:
                    assert rank[f"{node.module}.{alias.name}".split(".")[1]] <= rank[own], path


def test_only_the_compiler_knows_of_jaxprs_and_xla():
    private = re.compile(r"jaxpr|jax\.extend|eqn|optimization_barrier|compiler_options|xla_")
    for path in (ROOT / "nmjax").rglob("*.py"):
        if path.relative_to(ROOT / "nmjax").parts[0] != "compiler":
            assert not private.search(path.read_text()), path


def test_importing_is_light():
    script = """
import sys, jax
settings = dict(jax.config.values)
import nmjax
assert settings.items() <= jax.config.values.items()
assert not {"pandas", "matplotlib", "scipy.stats", "pooch", "skimage", "PIL"} & sys.modules.keys()
jax.config.update("jax_num_cpu_devices", 3)  # refused once an array exists
assert len(jax.devices("cpu")) == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_api_reference_is_up_to_date():
    api = runpy.run_path(str(ROOT / "docs/api.py"))
    assert api["page"]() == api["PAGE"].read_text(encoding="utf-8"), "Run `make api`."


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    """A page's examples share a namespace. They check themselves with `assert`."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists()
