"""clean-up.sh, on pods that Kindred shared with others."""

from kindred.sandbox import objects
from kindred.sources.kubernetes.decode.deletion_cost import COST, MARK, mark
from tests.chart.support import shell


def test_it_removes_kindreds_annotations_and_no_others(cluster):
    api, note = cluster.api, {"note": "kept"}
    api.create(objects.namespace("shop"))

    def put(key, annotations):
        uid = api.create(objects.pod(key, annotations=note))["metadata"]["uid"]
        api.patch("Pod", key, {"metadata": {"annotations": annotations(uid)}})

    for key in ("ours", "shop/ours", "shop/also-ours"):
        put(key, lambda uid: {COST: "990", MARK: mark(uid, 990)})
    put("shop/overwritten", lambda uid: {COST: "7", MARK: mark(uid, 990)})
    put("shop/theirs", lambda _: {COST: "7", "kindred/retry": "1"})
    put("shop/moving", lambda _: {"kindred/move": "v1 n1 1"})
    api.create(objects.pod("shop/bare"))

    for _ in range(2):
        done = shell(cluster, "charts/kindred/clean-up.sh")
        assert done.returncode == 0, done.stderr
    left = [(p["metadata"]["name"], p["metadata"].get("annotations")) for p in api.list("Pod")]
    assert [(name, kept) for name, kept in left if kept != note] == [
        ("bare", None),
        ("overwritten", note | {COST: "7"}),
        ("theirs", note | {COST: "7"}),
    ]
