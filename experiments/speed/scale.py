"""What many trials take in time and memory, and what each option of a run costs."""

import dataclasses
import functools
import json
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import nmjax
from experiments.speed.timing import in_turns

_RUN = """
import json, re, signal, sys, tempfile, time, nmjax
signal.signal(signal.SIGINT, signal.default_int_handler)
name, trials, keep_params, is_stored = json.loads(sys.argv[1])
problem = getattr(nmjax.problems, name)()
peak = lambda: int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 2**10
nmjax.run_trials(problem, trials=40_000, keep_params=False)
before, began = peak(), time.perf_counter()
print("warm", flush=True)
with tempfile.TemporaryDirectory() as folder:
    store = folder if is_stored else None
    try:
        nmjax.run_trials(problem, trials=trials, keep_params=keep_params, store=store)
    finally:
        print(json.dumps([time.perf_counter() - began, peak(), peak() - before]), flush=True)
"""


def _start(*settings) -> subprocess.Popen:
    command = [sys.executable, "-c", _RUN, json.dumps(settings)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    process.stdout.readline()
    return process


def table() -> pd.DataFrame:
    """Each in a new process, once 40,000 trials have warmed it. It needs Linux."""
    rows = {}
    for name in "parity", "sincos":
        for trials in 10**5, 10**6:
            for label, *options in (
                ("", True, False),
                (", no params", False, False),
                (", stored", True, True),
            ):
                figures = json.loads(_start(name, trials, *options).communicate()[0])
                columns = "Seconds", "Peak MB", "MB more than when warm"
                rows[f"{name}, {trials:,}{label}"] = dict(zip(columns, figures, strict=True))
    process = _start("parity", 10**8, False, False)
    time.sleep(3)
    process.send_signal(signal.SIGINT)
    began, _ = time.perf_counter(), process.stdout.readline()
    rows["From Ctrl-C to its exception"] = {"Seconds": time.perf_counter() - began}
    process.wait()
    return pd.DataFrame.from_dict(rows, orient="index")


def options() -> pd.DataFrame:
    """Nanoseconds per evaluation, of 2,000 trials on parity that each spend the whole budget."""

    def stored(problem, **options):
        with tempfile.TemporaryDirectory() as folder:
            return nmjax.run_trials(problem, store=folder, **options)

    columns = {}
    for budget in 100, 1000, 4000:
        problem = nmjax.problems.parity(goal=-1, max_evals=budget)
        (x, y), changed = problem.args, functools.partial(dataclasses.replace, problem)
        calls = {
            "Plain": (nmjax.run_trials, problem),
            "`history=True`": (functools.partial(nmjax.run_trials, history=True), problem),
            "`bounds`": (nmjax.run_trials, changed(bounds=(-20, 20))),
            "`per_trial` targets": (
                nmjax.run_trials,
                changed(args=(x, nmjax.per_trial([y] * 2000))),
            ),
            "`store`": (stored, problem),
        }
        timings = in_turns({k: functools.partial(*call, trials=2000) for k, call in calls.items()})
        columns[f"{budget:,} evaluations"] = {
            name: 1e9 * warm / result.num_evals.sum(dtype=np.int64)
            for name, (_, warm, result) in timings.items()
        }
    return pd.DataFrame(columns)
