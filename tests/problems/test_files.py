"""Downloads, against a server that the tests run themselves."""

import functools
import hashlib
import http.server
import re
import socket
import threading

import pooch
import pytest

from nmjax.problems import files

CONTENT = b"1 2 3\n"


@pytest.fixture
def register(tmp_path, monkeypatch):
    """Give the registry one file, at a port of this machine, and return where it is to be kept."""
    monkeypatch.setenv("NMJAX_DATA", str(tmp_path / "my data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(files, "REGISTRY", tmp_path / "registry.txt")

    def register(port):
        digest = hashlib.sha256(CONTENT).hexdigest()
        files.REGISTRY.write_text(f"set/rows.txt {digest} http://127.0.0.1:{port}/rows.txt\n")
        return tmp_path / "my data/set/rows.txt"

    return register


@pytest.fixture
def served(tmp_path, register):
    """The file on the server, and where its copy is to be kept."""
    source = tmp_path / "server/rows.txt"
    source.parent.mkdir()
    source.write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=source.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield source, register(server.server_port)
        server.shutdown()


def test_a_file_is_downloaded_once(served):
    source, copy = served
    assert files.data_file("set/rows.txt") == copy
    source.unlink()
    assert files.data_file("set/rows.txt").read_bytes() == CONTENT


@pytest.mark.parametrize("setting", [None, ""])
def test_the_default_folder_is_the_cache(served, tmp_path, monkeypatch, setting):
    monkeypatch.delenv("NMJAX_DATA")
    if setting is not None:
        monkeypatch.setenv("NMJAX_DATA", setting)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache" / name)
    assert files.data_file("set/rows.txt") == tmp_path / "cache/nmjax/set/rows.txt"


@pytest.mark.parametrize(("content", "cause"), [(b"<html>", "SHA256"), (None, "404")])
def test_a_bad_download_leaves_nothing(served, content, cause):
    source, copy = served
    source.write_bytes(content) if content else source.unlink()
    with pytest.raises(FileNotFoundError, match=cause):
        files.data_file("set/rows.txt")
    assert not list(copy.parent.iterdir())


def test_a_file_that_differs_is_refused_and_kept(served):
    _, copy = served
    copy.parent.mkdir(parents=True)
    copy.write_text("my own rows")
    with pytest.raises(OSError, match=f"{re.escape(str(copy))} fails its checksum"):
        files.data_file("set/rows.txt")
    assert copy.read_text() == "my own rows"


def test_offline_the_error_says_which_file_and_where_to_put_it(register):
    with socket.socket() as deaf:  # bound but not listening, so it refuses
        deaf.bind(("127.0.0.1", 0))
        copy = register(deaf.getsockname()[1])
        with pytest.raises(FileNotFoundError, match=rf"Save http://\S+ as {re.escape(str(copy))}"):
            files.data_file("set/rows.txt")
    copy.write_bytes(CONTENT)
    assert files.data_file("set/rows.txt") == copy


def test_every_address_is_pinned_to_a_commit():
    _, *lines = files.REGISTRY.read_text().splitlines()
    assert len(lines) == 40
    for line in lines:
        assert re.fullmatch(r"\S+ [0-9a-f]{64} https://\S+/[0-9a-f]{40}/\S+", line)
