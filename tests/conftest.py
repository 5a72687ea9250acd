import contextlib
import os

import jax
import pooch
import pytest


def pytest_configure(config):
    os.environ["MPLBACKEND"] = "agg"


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
