"""However a namespace's workloads name each other, its graph stays small and others' stay whole."""

from kindred.sandbox.objects import deployment, service
from kindred.sources.kubernetes.dependencies import edges as building
from kindred.sources.kubernetes.dependencies import names
from kindred.sources.kubernetes.dependencies.selection import MAX_TARGETS
from tests.sources.kubernetes.support import container, controller, edges, loaded, remove, thing


def calling(key, text, **template):
    return deployment(key, annotations={"kindred/depends-on": text}, **template)


def over_limit(index):
    return {notice.workload for notice in index.graph.notices if notice.reason == "OverLimit"}


def test_a_name_for_too_many_workloads_gives_a_warning_and_no_edge():
    labels = {"app": "batch", "kindred/depends-on": "batch"}
    jobs = [
        controller("Job", f"ml/job-{n}", labels=labels, fields={"suspend": True})
        for n in range(MAX_TARGETS + 1)
    ]
    index = loaded(*jobs)
    assert (edges(index), len(over_limit(index))) == ({}, len(jobs))
    index.load(service("ml/batch"))
    assert (edges(index), index.services["ml/batch"].workloads) == ({}, ())
    assert "the Service 'ml/batch' selects more than 100" in index.graph.notices[0].message
    remove(index, jobs[0])
    assert (len(edges(index)), over_limit(index)) == (MAX_TARGETS * (MAX_TARGETS - 1), set())


def test_a_full_namespace_sets_aside_the_workloads_that_ask_for_most(monkeypatch):
    monkeypatch.setattr(building, "MAX_EDGES", 12)
    greedy = [calling(f"a/greedy-{n}", "v,w,x,y,z") for n in range(4)]
    others = calling("a/web", "z"), calling("b/web", "a/v,a/w,a/x,a/y,a/z")
    index = loaded(*greedy, *others, *(deployment(f"a/{name}") for name in "vwxyz"))
    assert over_limit(index) == {"a/greedy-2", "a/greedy-3"}
    assert {source for source, _ in edges(index)} == {"a/greedy-0", "a/greedy-1", "a/web", "b/web"}


def test_a_shared_config_map_is_read_once_and_unlike_uses_of_it_are_limited(monkeypatch):
    monkeypatch.setattr(building, "MAX_ADDRESSES_READ", 200)
    hosts = {f"K{n}_HOST": f"nowhere{n}" for n in range(50)} | {"DB_HOST": "db"}

    def readers(prefix):
        for n in range(20):
            source = {"configMapRef": {"name": "hosts"}, "prefix": prefix.format(n)}
            yield deployment(f"w{n}", spec={"containers": [container(envFrom=[source])]})

    rest = thing("ConfigMap", "hosts", data=hosts), deployment("db"), service("db")
    assert len(edges(loaded(*readers(""), *rest))) == 20
    index = loaded(*readers("P{}_"), *rest)
    assert (len(edges(index)), len(over_limit(index))) == (1, 19)


def test_few_missing_names_get_a_hint(monkeypatch):
    asked = []
    monkeypatch.setattr(names, "_closest", lambda name, _: asked.append(name))
    lists = (",".join(f"missing-{w}-{n}" for n in range(200)) for w in range(50))
    index = loaded(*(calling(f"w{w}", text) for w, text in enumerate(lists)))
    assert len({notice.workload for notice in index.graph.notices}) == 50
    assert len(asked) == 20
