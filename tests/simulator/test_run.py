"""`kindred experiment run`, in one process and on Dask."""

import csv
import io
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kindred.model.errors import InputError
from kindred.sandbox.processes import ProcessGroup, free_port, wait_for
from kindred.simulator import runner
from kindred.simulator.files import read_experiment
from kindred.simulator.prepared import prepare
from tests.simulator.servers import create, ended, serving
from tests.simulator.support import EXAMPLES, KINDRED, collected, kindred, write

GATED = "strategies: [default, gated]\niterations: 12"


def test_the_json_and_csv_keep_their_format(command, tmp_path):
    table = command("run", write(tmp_path), "--save", tmp_path / "out").stdout
    results = json.loads((tmp_path / "out/results.json").read_text())
    (topology,) = results["topologies"]
    outcome = topology["strategies"][0]
    parts = results, results["measures"]["pods_placed"], topology, outcome, outcome["curves"]
    parts += outcome["measures"]["pods_placed"], topology["comparisons"][0]
    assert results["version"] == 1
    assert [" ".join(part) for part in parts] == [
        "version name description seed iterations complete measures decide_by topologies search "
        "cheapest",
        "label unit better",
        "name nodes zones cores gib monthly_price iterations bins strategies comparisons verdicts",
        "name endings measures curves curve_iterations refusals held",
        "arrivals pods_refused cpu_utilisation memory_utilisation fragmentation nodes_used",
        "mean stdev ci_low ci_high min p5 p50 p95 max histogram",
        "measure a b u a_above_b p p_adjusted difference difference_margin p_paired differs",
    ]
    text = (tmp_path / "out/results.csv").read_text()
    assert text.partition("\n")[0] == (
        "topology,strategy,iteration,ending,pods_placed,pods_refused,placement_rate,"
        "cpu_utilisation,memory_utilisation,cpu_imbalance,fragmentation,contention,hot_nodes,"
        "local_node,local_zone,workloads_on_one_node,nodes_used,monthly_cost,zone-lost.pods_lost,"
        "zone-lost.services_up,zone-lost.paths_up,zone-lost.local_node,zone-lost.pods_replaced,"
        "zone-lost.services_recovered,zone-lost.paths_recovered,zone-lost.local_node_recovered"
    )
    rows = [row for row in csv.DictReader(io.StringIO(text)) if row["strategy"] == "default"]
    mean = outcome["measures"]["local_node"]["mean"]
    assert sum(float(row["local_node"]) for row in rows) / 6 == pytest.approx(mean, abs=1e-6)
    assert f"{mean:.1%} ±" in table


def test_a_name_stays_text_in_the_terminal(command, tmp_path):
    printed = command("run", write(tmp_path, 'name: "[red]x[/blue] \\e[2J"\niterations: 1')).stdout
    assert printed.startswith("[red]x[/blue] \\x1b[2J\n")


@pytest.mark.parametrize(
    ("name", "measure", "higher", "lower"),
    [
        ("fragmentation", "fragmentation", "spread", "binpack"),
        ("rack-loss", "rack-lost.paths_up", "spread", "binpack"),
        ("contention", "contention", "default", "contention"),
        ("partitioning", "monthly_cost", "first-fit", "kindred"),
        ("replay", "local_node", "greedy", "default"),
        ("cheapest-cluster", "local_node", "greedy", "default"),
    ],
)
def test_the_examples_answer_their_questions(name, measure, higher, lower):
    experiment = read_experiment(EXAMPLES / f"experiments/{name}.yaml", warn=lambda _: None)
    results = collected(prepare(experiment.model_copy(update={"iterations": 1}))).results()
    found = {one.name: one.measures[measure].mean for one in results.topologies[-1].strategies}
    assert found[higher] > found[lower]
    assert all((results.cheapest or {}).values())


def test_without_dask_it_runs_in_process(monkeypatch):
    monkeypatch.setattr(runner, "find_spec", lambda _: None)
    with runner.open_pool(workers=None, address=None) as pool:
        assert isinstance(pool, runner.InProcess)
    with pytest.raises(InputError, match=r"\.\[lab\]"):
        runner.open_pool(workers=2, address=None)


def test_local_workers_give_the_same_results_and_ctrl_c_keeps_them(
    command, gate, environment, tmp_path
):
    file = write(tmp_path, GATED.replace("default", "default, partition"))
    expected = command("run", file, "-o", "csv").stdout.splitlines()
    gate.close()
    arguments = [KINDRED, "experiment", "run", file, "-o", "csv", "--workers", "2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, env=environment, **pipes) as child:
        try:
            wait_for(lambda: len(gate.waiting()) == 2, "both workers to be held up", timeout=120)
            child.send_signal(signal.SIGINT)
            output, errors = child.communicate(timeout=120)
        finally:
            child.kill()
    assert (child.returncode, "Traceback" in errors) == (130, False)
    assert set(expected[:2]) < set(output.splitlines()) < set(expected)


def test_a_separate_cluster_runs_a_killed_workers_iterations_again(
    command, gate, environment, tmp_path
):
    file, port = write(tmp_path, GATED), free_port()
    expected = command("run", file, "-o", "json").stdout
    dask, address = [sys.executable, "-m", "dask"], f"tcp://127.0.0.1:{port}"
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    gate.close()
    with ThreadPoolExecutor() as pool, ProcessGroup() as group:
        scheduler = group.start("scheduler", [*dask, "scheduler", f"--port={port}", *local])
        worker = [*dask, "worker", address, "--nthreads=1", "--no-nanny", *local]
        doomed, _ = (group.start("worker", worker, env=environment) for _ in range(2))
        wait_for(lambda: scheduler.log().count("Register worker") == 2, "the workers", timeout=120)
        running = pool.submit(
            kindred, "run", file, "-o", "json", "--dask", address, env=environment
        )
        wait_for(lambda: doomed.pid in gate.waiting(), "a worker in mid-iteration", timeout=120)
        doomed.kill()
        gate.open()
        assert running.result().stdout == expected

        with serving(tmp_path / "db", environment, pool=f"--dask={address}") as server:
            gate.close()
            server.post(f"{(path := create(server, GATED))}/run")
            assert server.process.pid not in wait_for(gate.waiting, "the worker", timeout=120)
            server.post(f"{path}/interrupt")
            assert ended(server, path)["state"] == "interrupted"
            gate.open()
            server.post(f"{path}/run")
            assert ended(server, path)["state"] == "completed"
            assert server.get(f"{path}/results").json() == json.loads(expected)
