import contextlib
import os
import subprocess
import sys

import jax
import pooch
import pytest


def pytest_configure(config):
    """Most of the time goes on compiling, which XLA's older emitters halve, where it has them."""
    os.environ["MPLBACKEND"] = "agg"
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    if "XLA_FLAGS" not in os.environ:
        # An unknown flag aborts the process, so try them in another.
        trial = [sys.executable, "-c", "import jax; jax.devices('cpu')"]
        ran = subprocess.run(trial, env=os.environ | {"XLA_FLAGS": flags}, capture_output=True)
        os.environ["XLA_FLAGS"] = flags if ran.returncode == 0 else ""


@pytest.fixture(autouse=True, scope="module")
def compile_quickly(request):
    """The tests of single methods compile many programs, and run each for a moment."""
    is_brief = request.path.parent.name == "methods" and (
        request.path.stem not in ("test_global", "test_default", "test_branin")
    )
    jax.config.update("jax_disable_most_optimizations", is_brief)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    if is_brief:
        jax.clear_caches()


@pytest.fixture(autouse=True)
def skip_in_place_of_downloading(monkeypatch):
    """A test that lacks a data file is skipped. Only the tests' own server may be asked for one."""
    fetch = pooch.Pooch.fetch

    def fetch_locally(files, name, **options):
        if not files.get_url(name).startswith("http://127.0.0.1:"):
            pytest.skip(f"{name} is not under NMJAX_DATA")
        return fetch(files, name, **options)

    monkeypatch.setattr(pooch.Pooch, "fetch", fetch_locally)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def strict():
    """Make JAX refuse to promote a dtype or a rank silently."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def compiles_nothing():
    """A context that fails if XLA compiles anything inside it."""

    @contextlib.contextmanager
    def context():
        compiled = []

        def listen(event, duration, **details):
            if event.endswith("backend_compile_duration"):
                compiled.append(details)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)
        assert not compiled

    return context


@pytest.fixture
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield
