"""The experiment server, its commands and its pages."""

import json
import os
import signal
import sqlite3
from contextlib import closing
from functools import cache

import pytest

from kindred.api.experiments.runs import Runs
from kindred.api.experiments.store import Store
from kindred.model.errors import InputError, KindredError
from kindred.placement.policy import Prices
from kindred.sandbox.processes import free_port, wait_for
from kindred.simulator import placers
from kindred.simulator.runner import InProcess
from tests.api_fuzzer import fuzz_api
from tests.simulator.servers import TOKEN, create, ended, events, serving
from tests.simulator.support import EXAMPLES, collected, document, prepared_of, write
from tests.waiting import becomes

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
        becomes(lambda: first.get(path).json()["done"], 2)
        with pytest.raises(InputError, match="another server is using it"):
            Store(tmp_path / "db")
        first.process.kill()
    gate.open()
    with serving(tmp_path / "db", environment) as second:
        assert [second.get(path).json()[key] for key in ("state", "done")] == ["interrupted", 2]
        second.post(f"{path}/run")
        assert ended(second, path)["state"] == "completed"
        whole = collected(prepared_of(changes)).results().topologies[0].strategies[1].measures
        found = second.get(f"{path}/results").json()["topologies"][0]["strategies"][1]["measures"]
        assert {key: one["mean"] for key, one in found.items()} == {
            k: s.mean for k, s in whole.items()
        }

        second.post(f"{(path := create(second, LONG))}/run")
        with second.stream("GET", f"{path}/events") as reply:
            os.kill(second.process.pid, signal.SIGTERM)
            assert list(events(reply))[-1][1]["state"] == "interrupted"
        wait_for(lambda: not second.process.running, "the server to end")


def test_results_open_without_their_strategy(installed, tmp_path, monkeypatch):
    with closing(Store(tmp_path / "db")) as store:
        runs = Runs(store, InProcess())
        key = runs.create(prepared_of("strategies: [default, last]").experiment).id
        runs.start(key)
        wait_for(lambda: runs.look(key)[0].state == "completed", "its end")
        before = runs.collected(key).results()
    monkeypatch.setattr(placers, "_installed", cache(dict))
    # As it is now, and as the first format had it.
    for change in ("", "DROP TABLE outlines; PRAGMA user_version = 1"):
        with closing(sqlite3.connect(tmp_path / "db")) as db:
            db.executescript(change)
        with closing(Store(tmp_path / "db")) as store, monkeypatch.context() as later:
            later.setattr(Prices, "of_machine", lambda *_: 1.0)
            runs = Runs(store, InProcess())
            assert runs.collected(key).results() == before
            with pytest.raises(InputError, match="not last"):
                runs.create(store.definition(key))


def test_the_stored_format_is_versioned(tmp_path):
    Store(tmp_path / "db").close()
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        tables = ("experiments", "definitions", "iterations", "outlines")
        columns = [" ".join(c[1] for c in db.execute(f"PRAGMA table_info({t})")) for t in tables]
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        db.execute("PRAGMA user_version = 3")
    assert columns == [
        "id name state error created done total",
        "experiment json",
        "experiment topology number json",
        "experiment json",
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


def test_submit_says_what_became_of_each_file(server, command, tmp_path):
    changes = ["strategies: [binpak]", *[f"{LONG}name: one of many"] * 5]
    files = [write(tmp_path, one, f"{number}.yaml") for number, one in enumerate(changes)]
    with pytest.raises(KindredError) as refused:
        command("submit", *files, "--server", server.url)
    kept, *running = server.get("/experiments?name=one of many").json()
    for one in running:
        assert server.post(f"/experiments/{one['id']}/interrupt").status_code == 202
        # Or the next test would find no run free.
        ended(server, f"/experiments/{one['id']}")
    first, wrong, waiting = str(refused.value).splitlines()
    assert first == "4 of 6 started"
    assert "0.yaml: not started" in wrong
    assert "5.yaml: not started" in waiting
    assert waiting.endswith(f"at once; it is kept, for `kindred experiment start {kept['id']}`")


def test_saved_files_agree_and_are_never_replaced_by_nothing(server, command, tmp_path):
    def show(path):
        flags = ["--no-wait", "--save", tmp_path, "--server", server.url]
        command("show", path.rpartition("/")[2], *flags)

    server.post(f"{(path := create(server, LONG))}/run")
    wait_for(lambda: server.get(path).json()["done"], "an iteration")
    show(path)
    server.post(f"{path}/interrupt")
    saved = {file.name: file.read_text() for file in tmp_path.iterdir()}
    iterations = json.loads(saved["results.json"])["topologies"][0]["iterations"]
    assert saved["results.csv"].count("\n") == 1 + 2 * iterations
    with pytest.raises(KindredError, match="has no results to save"):
        show(create(server))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == saved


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
    assert "Tested: 16" in report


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
