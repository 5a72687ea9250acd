"""How to lay trials out on this machine. The choices change speed and rounding, and nothing else."""

import functools
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax.staging import Code, Program
from nmjax.trials.lanes import largest_lane

import json
ENV = lambda k, d: json.loads(os.environ[k]) if k in os.environ else d

class Plan(NamedTuple):
    """The shape of a pool."""

    lanes: int
    lanes_last: bool
    ticks: int
    capacity: int


def make_plan(objective, space, trials) -> Plan:
    return Plan(ENV("L", 64), ENV("LAST", True), ENV("R", 8), ENV("B", 4096))


def cores() -> int:
    return ENV("C", 2)

def compiler_options(plan):
    return {"xla_cpu_experimental_ynn_fusion_type": "" if plan.lanes_last else "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT", "xla_cpu_prefer_vector_width": 512} | ENV("O", {})
