"""Stores on file systems that lack what a local disk has."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nmjax.store import folder
from nmjax.store.folder import Folder


def fail(monkeypatch, module, name, code, when=lambda _: True):
    real = getattr(module, name)

    def failing(target, *args, **kwargs):
        if when(target):
            raise OSError(code, os.strerror(code))
        return real(target, *args, **kwargs)

    monkeypatch.setattr(module, name, failing)


def assert_keeps_trials(path):
    Folder.make(path, {"kind": "trials"})
    Folder(path).add_part({"trial": np.arange(3)})
    Folder(path).mark("finished", 3)
    assert [part["trial"].tolist() for part in Folder(path).parts()] == [[0, 1, 2]]
    assert Folder(path).marked("finished") == 3


@pytest.mark.parametrize(
    ("call", "code"), [("fsync", errno.EINVAL), ("fsync", errno.ENOTSUP), ("open", errno.EACCES)]
)
def test_a_folder_that_cannot_be_synced(call, code, tmp_path, monkeypatch):
    fail(monkeypatch, os, call, code, when=os.path.isdir)
    assert_keeps_trials(tmp_path / "run")


def test_a_folder_is_synced_where_it_can_be(tmp_path, monkeypatch):
    Folder.make(tmp_path, {})
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.path.isdir(descriptor)))
    Folder(tmp_path).mark("asked", 1)
    assert synced == [False, True]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EIO])
def test_a_file_that_cannot_be_synced_is_an_error_and_is_not_kept(code, tmp_path, monkeypatch):
    Folder.make(tmp_path, {})
    before = set(tmp_path.iterdir())
    fail(monkeypatch, os, "fsync", code, when=lambda target: not os.path.isdir(target))
    with pytest.raises(OSError, match=os.strerror(code)):
        Folder(tmp_path).add_part({"trial": np.arange(3)})
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_with_no_locks_and_no_links(code, tmp_path, monkeypatch):
    fail(monkeypatch, fcntl, "flock", code)
    fail(monkeypatch, os, "link", errno.EPERM)
    assert_keeps_trials(tmp_path / "run")


def test_of_several_writers_only_one_makes_the_manifest(tmp_path, monkeypatch):
    written, write, together = [], folder._write, threading.Barrier(4)

    def slow_write(file, contents):
        written.append(file)
        time.sleep(0.1)
        write(file, contents)

    def make(writer):
        together.wait()
        Folder.make(tmp_path, {"writer": writer})
        return Folder(tmp_path).contents["writer"]

    monkeypatch.setattr(folder, "_write", slow_write)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(make, range(4)))) == 1
    assert len(written) == 1


# The module is run by its path, which spares importing JAX.
KILLED = """
import os, pathlib, runpy, socket, sys
source, path, host = sys.argv[1:]
if host:
    socket.gethostname = lambda: host
make = runpy.run_path(source)["Folder"].make
make.__globals__.update(_LEASE_SECONDS=1, _write=lambda *_: os.kill(os.getpid(), 9))
make(pathlib.Path(path), {})
"""


def assert_is_not_blocked(path):
    writer = threading.Thread(target=Folder.make, args=(path, {"writer": "next"}), daemon=True)
    writer.start()
    writer.join(10)
    assert Folder(path).contents == {"writer": "next"}


@pytest.mark.parametrize("host", ["", "another-node"], ids=["here", "on another machine"])
def test_a_writer_killed_with_the_lock_does_not_block_the_next(host, tmp_path, monkeypatch):
    killed = subprocess.run([sys.executable, "-c", KILLED, folder.__file__, tmp_path, host])
    assert killed.returncode == -9
    assert host in (tmp_path / ".lock").read_text()
    monkeypatch.setattr(folder, "_LEASE_SECONDS", 1)
    assert_is_not_blocked(tmp_path)


def test_a_writer_killed_before_it_signed_the_lock_does_not_block_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_LEASE_SECONDS", 0.2)
    (tmp_path / ".lock").touch()
    assert_is_not_blocked(tmp_path)
