"""Marks as `slow` every test and example that tests/core.txt does not list."""

import re
from pathlib import Path

import pytest


def core_patterns():
    for line in (Path(__file__).parent / "tests/core.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            file, *names = line.split()
            yield from (re.compile(f"tests/{file}::.*{name}") for name in names or [""])


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    core = set()
    for pattern in core_patterns():
        found = {item for item in items if pattern.match(item.nodeid)}
        if not found and config.args_source is pytest.Config.ArgsSource.TESTPATHS:
            raise pytest.UsageError(f"tests/core.txt names no test with {pattern.pattern}")
        core |= found
    for item in set(items) - core:
        item.add_marker(pytest.mark.slow)
