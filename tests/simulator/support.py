"""Small experiments, and ways to run them."""

import subprocess
import sys
from pathlib import Path

import yaml

from kindred.simulator import runner
from kindred.simulator.collector import Collector
from kindred.simulator.prepared import prepare
from kindred.simulator.schema import Experiment

KINDRED = str(Path(sys.executable).with_name("kindred"))
EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = """
name: small
topologies: [{zones: 2, nodes: [{count: 2, cpu: 4, memory: 16Gi}]}]
workload:
  count: 4
  families:
    - name: app
      generate: {services: {min: 2, max: 4}, replicas: [1, 2], cpu: {min: 100m, max: 1}}
strategies: [default, binpack]
failures: [lose: zone]
iterations: 6
"""
# Strategies of a user's own. From its `FREE`th iteration on, `gated` waits for the gate to open.
PLUGIN = """
import os, pathlib, time
from kindred.planner.strategies import STRATEGIES

HERE = pathlib.Path(__file__).parent
FREE = 2
started = 0

def last(ledger, key, spec, rows):
    return int(rows.nonzero()[0][-1])

def gated(ledger, key, spec, rows):
    global started
    started += not ledger.pods
    if not ledger.pods and (HERE / "closed").exists():
        # Quick iterations are batched, and then one worker may get all that are left.
        time.sleep(0.3)
    if started > FREE and (HERE / "closed").exists():
        (HERE / f"waiting-{os.getpid()}").touch()
        while (HERE / "closed").exists():
            time.sleep(0.02)
    return last(ledger, key, spec, rows)

def wrong(ledger, key, spec, rows):
    return -1

def planned(task, effort):
    return STRATEGIES["binpack"](task, effort)
"""
ENTRY_POINTS = """
[kindred.steps]
last = own_strategies:last
gated = own_strategies:gated
wrong = own_strategies:wrong
[kindred.strategies]
planned = own_strategies:planned
"""


def document(changes=""):
    return yaml.safe_load(SMALL) | (yaml.safe_load(changes) or {})


def prepared_of(changes=""):
    return prepare(Experiment.model_validate(document(changes)))


def collected(prepared, pool=None):
    collector = Collector(prepared.outline)
    runner.run(prepared, collector, pool or runner.InProcess())
    return collector


def means(changes):
    """By strategy, then measure, on the first topology."""
    outcomes = collected(prepared_of(changes)).results().topologies[0].strategies
    return {one.name: {key: s.mean for key, s in one.measures.items()} for one in outcomes}


def write(folder, changes="", name="experiment.yaml"):
    (folder / name).write_text(yaml.safe_dump(document(changes)))
    return folder / name


def kindred(*arguments, **options):
    command = [KINDRED, "experiment", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
