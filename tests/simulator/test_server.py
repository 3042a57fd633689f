"""The experiment server, its commands and its pages."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from kindred.api.experiments.store import Store
from kindred.model.errors import InputError, KindredError
from kindred.sandbox.processes import free_port, wait_for
from tests.api_fuzzer import fuzz_api
from tests.browser import Browser
from tests.report.test_page import HOSTILE
from tests.simulator.servers import TOKEN, create, ended, events, serving
from tests.simulator.support import EXAMPLES, document, lab_of, tally_of, write

LONG = "iterations: 10000\nstrategies: [greedy, default]\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory, environment):
    with serving(tmp_path_factory.mktemp("open") / "db", environment) as client:
        yield client


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, environment):
    with serving(tmp_path_factory.mktemp("guarded") / "db", environment, token=TOKEN) as client:
        yield client


def test_an_experiment_from_creation_to_deletion(server, command, tmp_path):
    path = create(server, "name: first")
    assert server.put(path, json=document("name: Second try")).json()["name"] == "Second try"
    assert server.get(f"{path}/definition").json() == document("name: Second try")
    assert server.post(f"{path}/interrupt").status_code == 409
    with server.stream("GET", f"{path}/events") as reply:
        stream = events(reply)
        assert next(stream) == ("state", {"state": "new", "error": ""})
        assert server.post(f"{path}/run").json()["state"] == "running"
        *_, progress, results, state = stream
    here = json.loads(command("run", write(tmp_path, "name: Second try"), "-o", "json").stdout)
    assert (progress, results) == (("progress", {"done": 6, "total": 6}), ("results", here))
    assert state == ("state", {"state": "completed", "error": ""})
    assert server.get(f"{path}/results").json() == here
    assert "<title>Second try" in server.get(f"{path}/report").text

    assert server.put(path, json=document()).status_code == 409
    assert server.post(f"{path}/run").status_code == 409
    assert server.post(f"{path}/clone").json()["state"] == "new"
    assert [one["done"] for one in server.get("/experiments?name=second").json()] == [0, 6]
    assert len(server.get("/experiments?name=second&state=new").json()) == 1
    assert (server.delete(path).status_code, server.get(path).status_code) == (204, 404)


def test_events_are_throttled_and_an_interruption_keeps_what_finished(server):
    path = create(server, LONG)
    server.post(f"{path}/run")
    with server.stream("GET", f"{path}/events") as reply:
        seen, stream = [], events(reply)
        for name, data in stream:
            seen.append((name, data))
            if name == "progress" and data["done"] > 30:
                break
        assert server.delete(path).status_code == 409
        server.post(f"{path}/interrupt")
        seen += stream
    assert seen[:2] == [
        ("state", {"state": "running", "error": ""}),
        ("topology", {"name": "cluster"}),
    ]
    record, results = ended(server, path), server.get(f"{path}/results").json()
    assert seen[-1][1]["state"] == record["state"] == "interrupted"
    assert [name for name, _ in seen].count("progress") < record["done"]
    assert (results["complete"], results["topologies"][0]["iterations"]) == (False, record["done"])


def test_a_strategy_that_fails_says_why(server):
    server.post(f"{(path := create(server, 'strategies: [wrong]'))}/run")
    record = ended(server, path)
    assert record["state"] == "failed"
    assert record["error"].startswith("strategy wrong failed in iteration 1")


def test_a_killed_server_keeps_its_iterations_and_goes_on(gate, environment, tmp_path):
    changes = "strategies: [default, gated]"
    gate.close()
    with serving(tmp_path / "db", environment) as first:
        first.post(f"{(path := create(first, changes))}/run")
        wait_for(gate.waiting, "the third iteration", timeout=120)
        with pytest.raises(InputError, match="another server is using it"):
            Store(tmp_path / "db")
        first.process.kill()
    gate.open()
    with serving(tmp_path / "db", environment) as second:
        assert [second.get(path).json()[key] for key in ("state", "done")] == ["interrupted", 2]
        second.post(f"{path}/run")
        assert ended(second, path)["state"] == "completed"
        whole = tally_of(lab_of(changes)).results().topologies[0].strategies[1].measures
        found = second.get(f"{path}/results").json()["topologies"][0]["strategies"][1]["measures"]
        assert {key: one["mean"] for key, one in found.items()} == {
            k: s.mean for k, s in whole.items()
        }

        second.post(f"{(path := create(second, LONG))}/run")
        with second.stream("GET", f"{path}/events") as reply:
            os.kill(second.process.pid, signal.SIGTERM)
            assert list(events(reply))[-1][1]["state"] == "interrupted"
        wait_for(lambda: not second.process.running, "the server to end")


def test_the_stored_format_is_versioned(tmp_path):
    Store(tmp_path / "db").close()
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        tables = ("experiments", "definitions", "iterations")
        columns = [" ".join(c[1] for c in db.execute(f"PRAGMA table_info({t})")) for t in tables]
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        db.execute("PRAGMA user_version = 3")
    assert columns == [
        "id name state error created done total",
        "experiment json",
        "experiment topology number json",
    ]
    with pytest.raises(InputError, match="has format 3"):
        Store(tmp_path / "db")
    with closing(sqlite3.connect(tmp_path / "other")) as db:
        db.execute("CREATE TABLE recipes (name)")
    with pytest.raises(InputError, match="not a database of Kindred's"):
        Store(tmp_path / "other")


@pytest.mark.parametrize(
    ("changes", "detail"),
    [
        (f"topologies: [dump: {EXAMPLES}/shop/nodes.yaml]", "topologies[0].dump: a path is not"),
        (f"workload: {{trace: {EXAMPLES}/experiments/morning.csv}}", "workload.trace: a path is"),
        (
            f"workload: {{families: [{{name: a, manifests: {EXAMPLES}/shop}}]}}",
            "a path is not read",
        ),
        ("topologies: [dump: {objects: [{kind: Node, apiVersion: v1}]}]", "dump.objects[0]: "),
        ("strategies: [own_strategies]", "strategies[0]: expected one of"),
        ("iterations: 0", "iterations: expected greater than or equal to 1"),
    ],
)
def test_an_experiment_cannot_name_files_or_code(server, changes, detail):
    reply = server.post("/experiments", json=document(changes))
    assert reply.status_code == 422
    assert detail in reply.json()["detail"]


def test_large_deep_and_broken_bodies_are_refused(server):
    def status(content):
        headers = {"Content-Type": "application/json"}
        return server.post("/experiments", content=content, headers=headers).status_code

    def holding(value):
        return json.dumps(document("topologies: [dump: {objects: [{kind: X, a: V}]}]")).replace(
            '"V"', value
        )

    assert status(b" " * (33 << 20)) == status(iter([b" " * (1 << 20)] * 33)) == 413
    assert status("[" * 100_000) in (400, 422)
    assert status(holding("[" * 400 + "]" * 400)) == status(holding('"\\ud800"')) == 422
    assert status("{") == status(json.dumps(document() | {"\ud800": 1})) == 422


def test_who_may_call(server, guarded, command, tmp_path):
    assert server.get("/experiments", headers={"Host": "rebound.test"}).status_code == 403
    assert server.post("/experiments", headers={"Origin": "http://other.test"}).status_code == 403
    for wrong in ("", "Bearer", "Bearer nope", f"Basic {TOKEN}"):
        assert guarded.get("/experiments", headers={"Authorization": wrong}).status_code == 401
    assert guarded.get("/experiments", headers={"Host": "lab.test"}).status_code == 200
    with pytest.raises(InputError, match="needs a token"):
        command("serve", "--listen", f"0.0.0.0:{free_port()}", "--database", tmp_path / "db")
    with pytest.raises(KindredError, match="give --token-file"):
        command("list", "--server", guarded.url)


def test_the_command_line_drives_several_servers(server, guarded, command, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    flags = ["--server", server.url, "--server", guarded.url, "--token-file", tmp_path / "token"]
    replay = EXAMPLES / "experiments/replay.yaml"
    long, short = command("submit", write(tmp_path, LONG), replay, *flags).stdout.split()
    assert command("interrupt", long, *flags).stdout in ("interrupted\n", "running\n")
    assert (
        command("show", short, "-o", "csv", *flags).stdout
        == command("run", replay, "-o", "csv").stdout
    )
    assert command("show", long, *flags).exit_code == 130

    copy = command("clone", long, *flags).stdout.strip()
    command("update", copy, write(tmp_path, "name: quick"), *flags)
    command("start", copy, *flags)
    assert command("show", copy, *flags).stdout.startswith("quick\n")
    command("delete", copy, *flags)
    listed = json.loads(command("list", "-o", "json", *flags).stdout)["experiments"]
    homes = {one["id"]: one["server"] for one in listed}
    assert [homes.get(key) for key in (long, short, copy)] == [server.url, guarded.url, None]
    with pytest.raises(InputError, match="no experiment has this id"):
        command("show", copy, *flags)


def test_the_pages_in_chromium(guarded, command, tmp_path):
    name = " ".join(HOSTILE[:2])
    path = create(guarded, f"{LONG}name: {json.dumps(name)}")
    sizes = "topologies: [{zones: 2, nodes: [{count: [1, 3], cpu: 4, memory: 16Gi}]}]"
    command("run", write(tmp_path, f"{sizes}\nname: {json.dumps(name)}"), "--save", tmp_path)
    with Browser() as tab:
        tab.open(guarded.url)
        tab.shows("#login:not([hidden])", "token")
        tab.click("#login input")
        tab.type(TOKEN)
        tab.click("#login button")
        tab.shows("#status", "new")
        assert tab.each("#list a")[0] == name
        tab.click("#list button", "Run")
        tab.shows(".histogram", "greedy")
        first = tab.text("#results section .aside")
        wait_for(lambda: tab.text("#results section .aside") != first, "newer results")
        tab.shows("#list button", "Interrupt")
        tab.click("#list button", "Interrupt")
        done = ended(guarded, path)["done"]
        tab.shows("#status", f"interrupted, {done} of 10000")
        tab.shows("#results section .aside", f"Means of {done:,} iterations")
        assert tab.run("[document.title, document.images.length]") == ["Kindred experiments", 0]
        assert [one for one in tab.complaints() if "status of 40" not in one] == []

        tab.open((tmp_path / "report.html").as_uri(), width=420)
        tab.shows("h2", "cluster (node=1): 2 nodes")
        tab.run("{const s = document.querySelector('select'); s.selectedIndex = 1; s.onchange()}")
        tab.shows("h2", "cluster (node=3): 6 nodes")
        assert tab.run("[document.title, document.images.length]") == [name, 0]
        assert "Traffic on its node" in tab.each(".histogram figcaption")
        assert "CPU requested" in tab.each(".lines figcaption")
        assert not tab.run("document.querySelector('#results').innerHTML.includes('NaN')")
        assert not tab.run("document.documentElement.scrollWidth > innerWidth")
        assert (tab.complaints(), len(tab.requests())) == ([], 1)


def test_the_api_keeps_to_its_description(server, tmp_path):
    # Only an experiment that exists gets past 404, and the stream of a finished one ends.
    server.post(f"{(path := create(server))}/run")
    ended(server, path)
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-method = ["GET", "POST", "PUT"]\n'
        f'parameters = {{ id = "{path.rpartition("/")[2]}" }}\n'
    )
    report = fuzz_api(
        tmp_path,
        f"{server.url}/openapi.json",
        "--phases=examples,fuzzing",
        "--max-examples=8",
        # A schema cannot say that a strategy must be installed, or that a run must end.
        "--exclude-checks=positive_data_acceptance",
    )
    assert "Tested: 15" in report


def test_several_servers_may_be_given_in_one_variable(server, guarded, command, monkeypatch):
    monkeypatch.setenv("KINDRED_EXPERIMENT_SERVER", f"{server.url} {guarded.url}")
    monkeypatch.setenv("KINDRED_EXPERIMENT_TOKEN", TOKEN)
    for one in (server, guarded):
        create(one, "name: by variable")

    def homes(*flags):
        listed = json.loads(command("list", "--name=by variable", "-o", "json", *flags).stdout)
        return [one["server"] for one in listed["experiments"]]

    assert homes() == [server.url, guarded.url]
    assert homes("--server", guarded.url) == [guarded.url]
