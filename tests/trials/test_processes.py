"""Runs that are interrupted, or spread over devices and processes. Each is a program of its own."""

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


SPREAD = """
import pickle, sys, jax
folder, port, rank = sys.argv[1:]
address = f"127.0.0.1:{port}"
jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
import nmjax
from nmjax.trials import host

ran, run_block = [], host._run_block
def spy(engine, which, starts, numbers, *rest):
    ran.append((engine.pools[which].empty.trial.device.id, numbers.tolist()))
    run_block(engine, which, starts, numbers, *rest)
host._run_block = spy

problem = nmjax.problems.parity()
trials = nmjax.run_trials(problem, nmjax.nmbbp(), trials=2001, store=f"{folder}/run")
with open(f"{folder}/{rank}.pickle", "wb") as file:
    pickle.dump((trials, [block for block in ran if len(set(block[1])) > 3]), file)
"""


@pytest.mark.usefixtures("on_cpu")
def test_two_processes_of_three_devices_share_the_trials_and_get_them_all(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    processes = [start(SPREAD, tmp_path, port, rank, JAX_NUM_CPU_DEVICES="3") for rank in (0, 1)]
    try:
        for process in processes:
            result_of(process)
    finally:
        processes[1].kill()
    results, logs = zip(
        *(pickle.loads((tmp_path / f"{i}.pickle").read_bytes()) for i in (0, 1)), strict=True
    )
    alone = nmjax.run_trials(PARITY, nmjax.nmbbp(), trials=2001)
    chex.assert_trees_all_equal(*results, nmjax.load(tmp_path / "run"), alone)
    blocks = [block for log in logs for block in log]
    assert len({device for device, _ in blocks}) == 6
    assert sorted(number for _, numbers in blocks for number in numbers) == [*range(2001)]
