"""Experiment files, right and wrong."""

import re

import pytest
import yaml

from kindred.model.errors import InputError
from kindred.sandbox import objects
from kindred.simulator.files import read_experiment
from kindred.simulator.prepared import prepare
from kindred.simulator.schema import Experiment
from kindred.simulator.trace import read_trace
from tests.manual import example
from tests.simulator.support import SMALL, collected, write

NODE = "cpu: 4, memory: 16Gi"
FAMILY = "families: [{name: a, generate: {}}]"


def read(path):
    return read_experiment(path, warn=lambda warnings: None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("version: 2", "version: expected 1"),
        ("iteratons: 3", "iteratons: not a known field"),
        ("iterations: yes", "iterations: expected a valid integer"),
        ("iterations: '2.5'", "iterations: expected a whole number"),
        ("iterations: '1,000'", "iterations: expected a whole number"),
        ("iterations: '0'", "iterations: expected greater than or equal to 1"),
        ("iterations: '3'\nseed: on", "seed: expected a valid integer"),
        ("name:", "name: has no value"),
        ("name: 2024", "name: expected text; put it in quotes"),
        ("decide_by: [cpu_utilisation]", "decide_by[0]: expected one of pods_placed, "),
        ("stop: never", "stop: expected 'end', 'first-refusal' or 'full'"),
        ("strategies: [binpak]", "strategies[0]: expected one of default, kindred,"),
        ("strategies: ['os:system']", "strategies[0]: expected letters, digits"),
        ("strategies: [spread, spread]", 'strategies: two are named "spread"'),
        ("topologies: [{nodes: [{cpu: 4}]}]", "topologies[0].nodes[0].memory: required"),
        ("topologies: [{nodes: [{cpu: 4, memory: 16}]}]", 'nodes[0].memory: "16" is under a mega'),
        ("topologies: [{nodes: [{cpu: 4x, memory: 1Gi}]}]", "nodes[0].cpu: '4x' is not a quantity"),
        ("topologies: [{}]", "topologies[0]: give exactly one of nodes, dump"),
        ("topologies: [{dump: nowhere.yaml}]", "nowhere.yaml: No such file"),
        (f"topologies: [{{zones: {{min: 3, max: 2}}, nodes: [{{{NODE}}}]}}]", "min is above max"),
        (f"topologies: [{{zones: 9, nodes: [{{count: 600, {NODE}}}]}}]", "5,400 nodes, more than"),
        (f"topologies: [{{zones: {{min: 1, max: 999}}, nodes: [{{{NODE}}}]}}]", "200 topologies"),
        (f"workload: {{{FAMILY}}}", "stop: the stream is endless"),
        (f"workload: {{{FAMILY}}}\nstop: full\nsearch: {{}}", "search: no cluster holds"),
        (f"workload: {{{FAMILY}, arrivals: {{every: 0}}}}\nstop: full", "count: required when"),
        (f"workload: {{{FAMILY}, count: 1000000}}", "more than the limit of 500,000"),
        (f"workload: {{{FAMILY}, count: 99999}}\niterations: 9999", "the limit of 500,000,000"),
        (
            f"workload: {{{FAMILY}, modifiers: [{{burst: 2, shuffle: 2}}]}}",
            "modifiers[0]: give exa",
        ),
        (
            "workload: {families: [{name: a, generate: {}, lifetime: {mean: 1h}}]}\nstop: full",
            "workload.count: required with lifetimes",
        ),
        (
            "workload: {families: [{name: a, services: [{name: web, calls: {db: 1}}]}]}",
            "workload.families[0]: services[0].calls: no other service is db",
        ),
        (f"topologies: [{{zones: 101, nodes: [{{{NODE}}}]}}]", "101 zones, more than the limit"),
        (f"topologies: [{{racks: {{min: -1, max: 2}}, nodes: [{{{NODE}}}]}}]", "racks.min: expect"),
        (
            "workload: {families: [{name: a, generate: {cpu: {min: 1, max: lots}}}]}",
            "workload.families[0].generate.cpu.max: 'lots' is not a quantity",
        ),
        ("failures: [{lose: zone, count: 3}]", "failures[0]: cluster has 2 zones, and 3 must fail"),
    ],
)
def test_a_wrong_file_names_its_field(command, tmp_path, changes, message):
    with pytest.raises(InputError, match=f"(?s)experiment.yaml: .*{re.escape(message)}"):
        command("run", write(tmp_path, changes))


def test_a_repeated_key_is_refused(command, tmp_path):
    file = write(tmp_path)
    file.write_text("seed: 1\nseed: 2\n" + file.read_text())
    with pytest.raises(InputError, match=r"experiment\.yaml, line 2: this key is set twice"):
        command("run", file)


@pytest.mark.parametrize("text", ["", "[1]", "a: [", "name: !!python/object/apply:os.getcwd []"])
def test_what_is_no_experiment_is_refused(tmp_path, text):
    (tmp_path / "x.yaml").write_text(text)
    with pytest.raises(InputError, match=r"x\.yaml"):
        read(tmp_path / "x.yaml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "x.yaml").write_bytes(SMALL.replace("\n", "\r\n").encode("utf-16"))
    assert read(tmp_path / "x.yaml") == read(write(tmp_path))


def test_numbers_may_be_quoted(tmp_path):
    text = example("experiments", "name: Shops and jobs") + "\nversion: 1\ntimed: true\n"
    in_quotes, changed = re.subn(r"(?<=: )([0-9.]+|true)(?=[,}\n])", r'"\1"', text)
    assert changed > 12
    found = []
    for content in (text, in_quotes):
        (tmp_path / "x.yaml").write_text(content)
        prepared = prepare(read(tmp_path / "x.yaml"))
        found.append(
            (prepared.outline, list(prepared.source.arrivals("0")), prepared.layouts[0].build())
        )
    assert found[0] == found[1]


def test_instance_types_are_names_and_a_bare_search_searches(tmp_path):
    nodes = f"[{{name: m5.large, count: [1, 2, 9], {NODE}}}]"
    file = write(tmp_path, f"topologies: [{{zones: 2, nodes: {nodes}}}]\nfailures: []")
    file.write_text(file.read_text() + "search:\n")
    assert collected(prepare(read(file))).results().cheapest["binpack"] == "cluster (m5.large=2)"


def test_manifests_are_inlined_without_their_secrets(tmp_path):
    web = objects.deployment("web", replicas=2, labels={"env": "prod"})
    url = {"name": "DB_URL", "value": "postgres://me:hunter2@db:80/shop"}
    web["spec"]["template"]["spec"]["containers"][0]["env"] = [url]
    secret = {"apiVersion": "v1", "metadata": {"name": "s"}, "data": {"key": "hunter2"}}
    agent = objects.deployment("agent", cpu="1") | {"kind": "DaemonSet"}
    items = [web, objects.deployment("db"), objects.service("db"), agent]
    items += [secret | {"kind": "Secret"}, secret | {"kind": "ConfigMap"}]
    (tmp_path / "app.yaml").write_text(yaml.safe_dump_all(items))
    changes = "workload: {count: 2, families: [{name: a, manifests: app.yaml}]}"
    sent = read(write(tmp_path, changes)).as_json()
    (tmp_path / "app.yaml").unlink()

    assert "hunter2" not in sent
    assert '"env":"prod"' in sent
    prepared = prepare(Experiment.model_validate_json(sent))
    edges = [(e.source, e.target) for one in prepared.source.arrivals("0") for e in one.edges]
    assert edges == [("default.0/web", "default.0/db"), ("default.1/web", "default.1/db")]
    found = collected(prepared).results().topologies[0].strategies[0].measures
    # The agent runs once on each of four nodes.
    assert (found["pods_placed"].mean, found["cpu_utilisation"].mean) == (6, 4.6 / 16)


@pytest.mark.parametrize(("keep", "used"), [("true", 0.6), ("false", 0.1)])
def test_a_dump_may_keep_its_pods(tmp_path, keep, used):
    items = [objects.node(name, cpu="2", labels={"row": name}) for name in "ab"]
    items += [objects.pod("old", cpu="2", spec={"nodeName": "a"}), objects.pod("pending", cpu="1")]
    (tmp_path / "dump.yaml").write_text(yaml.safe_dump({"kind": "List", "items": items}))
    changes = f"""
topologies: [{{dump: dump.yaml, keep_pods: {keep}, rack_label: row}}]
workload: {{count: 4, {FAMILY}}}
strategies: [hungarian]
failures: [lose: rack]
"""
    results = collected(prepare(read(write(tmp_path, changes)))).results()
    assert results.topologies[0].strategies[0].measures["cpu_utilisation"].mean == used


def test_the_manuals_examples_run(tmp_path):
    (tmp_path / "x.yaml").write_text(example("experiments", "name: Shops and jobs"))
    experiment = read(tmp_path / "x.yaml").model_copy(update={"iterations": 1})
    assert collected(prepare(experiment)).results().complete
    assert len(read_trace(example("experiments", "time,family"), name="")) == 2
