"""Runs that are interrupted, or spread over devices and processes. Each is a program of its own."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import time

import chex
import numpy as np
import pytest

import nmjax

PARITY = nmjax.problems.parity()


def start(script, *arguments, **settings):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | settings
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def result_of(process):
    try:
        _, errors = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == 0, errors.decode()


ENDLESS = """
import signal, sys, nmjax
signal.signal(signal.SIGINT, signal.default_int_handler)
nmjax.run_trials(nmjax.problems.parity(), nmjax.nmbbp(), trials=10**7, store=sys.argv[1])
"""


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_a_killed_run_resumes_to_the_same_bits(how, tmp_path):
    process = start(ENDLESS, tmp_path)
    while not any(tmp_path.glob("trials-*")) and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(how)
    _, errors = process.communicate()
    assert process.returncode == -how, errors.decode()
    assert b" trials/s" not in errors
    saved = np.concatenate([np.load(part)["trial"] for part in tmp_path.glob("trials-*")])
    options = {"trials": max(int(saved.max()) + 100, 5000)}
    resumed = nmjax.run_trials(PARITY, nmjax.nmbbp(), store=tmp_path, **options)
    chex.assert_trees_all_equal(resumed, nmjax.run_trials(PARITY, nmjax.nmbbp(), **options))


JOIN = """
import os, pickle, sys, time, jax
folder, port, rank = sys.argv[1:]
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address,
    2,
    int(rank),
    coordinator_bind_address=address,
    cluster_detection_method="deactivate",
    heartbeat_timeout_seconds=10,
)
import nmjax
"""


@contextlib.contextmanager
def two_processes(script, folder, **settings):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    processes = [start(JOIN + script, folder, port, rank, **settings) for rank in (0, 1)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()


def results_of_two(script, folder, **settings):
    with two_processes(script, folder, **settings) as processes:
        for process in processes:
            result_of(process)
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in (0, 1)]


SPREAD = """
from nmjax.pool import scheduler

ran, run_block = [], scheduler._run_block
def spy(pool, starts, numbers, *rest):
    ran.append((pool.empty.row.device.id, numbers.tolist()))
    return run_block(pool, starts, numbers, *rest)
scheduler._run_block = spy

problem = nmjax.problems.parity()
trials = nmjax.run_trials(problem, nmjax.nmbbp(), trials=2001, store=f"{folder}/run")
with open(f"{folder}/{rank}.pickle", "wb") as file:
    pickle.dump((trials, [block for block in ran if len(set(block[1])) > 3]), file)
"""


@pytest.mark.usefixtures("on_cpu")
def test_two_processes_of_three_devices_share_the_trials_and_get_them_all(tmp_path):
    results, logs = zip(*results_of_two(SPREAD, tmp_path, JAX_NUM_CPU_DEVICES="3"), strict=True)
    alone = nmjax.run_trials(PARITY, nmjax.nmbbp(), trials=2001)
    chex.assert_trees_all_equal(*results, nmjax.load(tmp_path / "run"), alone)
    blocks = [block for log in logs for block in log]
    assert len({device for device, _ in blocks}) == 6
    assert sorted(number for _, numbers in blocks for number in numbers) == [*range(2001)]


LATE = """
problem, results = nmjax.problems.parity(), []
jax.devices()
for late in "1", "0":
    time.sleep(45 * (rank == late))
    results.append(nmjax.run_trials(problem, nmjax.nmbbp(), trials=100))
with open(f"{folder}/{rank}.pickle", "wb") as file:
    pickle.dump(results, file)
"""


@pytest.mark.usefixtures("on_cpu")
def test_each_process_waits_for_the_other_longer_than_a_gather_would(tmp_path):
    first, second = results_of_two(LATE, tmp_path)
    chex.assert_trees_all_equal(
        *first, *second, nmjax.run_trials(PARITY, nmjax.nmbbp(), trials=100)
    )


DYING = """
jax.devices()
if rank == "1":
    os.kill(os.getpid(), 9)
print("running", flush=True)
nmjax.run_trials(nmjax.problems.parity(), nmjax.nmbbp(), trials=100)
"""


def test_a_process_does_not_wait_for_one_that_has_died(tmp_path):
    with two_processes(DYING, tmp_path) as (survivor, _):
        printed, errors = survivor.communicate(timeout=100)
    assert b"running" in printed
    assert survivor.returncode != 0
    assert b"heartbeat" in errors
