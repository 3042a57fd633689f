"""The real scheduler and Kindred's rules find the same nodes for random pods.

`FIT_SEEDS=100 pytest tests/fit/test_agreement.py` tries more seeds.
"""

import json
import os
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pytest

from kindred.kube.client import Client
from kindred.placement import fit
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.sandbox.client import ApiError, key_of
from kindred.sandbox.processes import wait_for
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.decode.kinds import KINDS
from kindred.sources.kubernetes.watch import read_cluster
from tests.fit.manifests import NODES, World, as_deployment, manifest

RUNNING, PROBES = 30, 120


@pytest.fixture
def recorder():
    """An extender that notes the nodes which it is offered, and leaves the pod pending."""
    offers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offers[asked["Pod"]["metadata"]["name"]] = set(asked["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
        profile = {"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}
        yield {"extenders": [extender | {"httpTimeout": "60s"}], "profiles": [profile]}, offers
        server.shutdown()


def create_world(api, items):
    claims = [item for item in items if item["kind"] == "PersistentVolumeClaim"]
    api.create_all(item for item in items if item not in claims)
    wait_for(lambda: admission_is_ready(api), "admission to see the classes and the limits")
    api.create_all(claims)
    for item in items:
        if "status" in item and item["kind"] != "Node":
            api.patch(item["kind"], key_of(item), {"status": item["status"]}, subresource="status")


def admission_is_ready(api):
    def admitted(kind, namespace, spec):
        body = manifest(kind, "trial", spec=spec)
        return api.request("POST", api.collection(kind, namespace), body, dryRun="All")["spec"]

    pod = {"containers": [{"name": "c", "image": "pause"}], "priorityClassName": "high"}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
    try:
        pods = (admitted("Pod", namespace, pod) for namespace in ("ranged", "bounded"))
        return all(spec["containers"][0]["resources"] for spec in pods) and (
            "storageClassName" in admitted("PersistentVolumeClaim", "plain", claim)
        )
    except ApiError:
        return False


def create_pod(api, pod):
    """With the claims that controllers would make for it. False if admission refuses it."""
    try:
        made = api.create(pod)
    except ApiError as error:
        if error.status not in (403, 422):
            raise
        return False
    key, meta = key_of(pod), made["metadata"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]}
    owned = {"ownerReferences": [owner | {"controller": True}]}
    for volume in pod["spec"]["volumes"]:
        if "ephemeral" in volume:
            spec = volume["ephemeral"]["volumeClaimTemplate"]["spec"]
            name = f"{key}-{volume['name']}"
            api.create(manifest("PersistentVolumeClaim", name, metadata=owned, spec=spec))
    for claim in pod["spec"].get("resourceClaims", ()):
        if template := claim.get("resourceClaimTemplateName"):
            spec = api.get("ResourceClaimTemplate", f"{meta['namespace']}/{template}")["spec"]
            api.create(manifest("ResourceClaim", key, metadata=owned, spec=spec["spec"]))
            statuses = [{"name": claim["name"], "resourceClaimName": meta["name"]}]
            patch = {"status": {"resourceClaimStatuses": statuses}}
            api.patch("Pod", key, patch, subresource="status")
    return True


def all_tried(api):
    """A pod whose ResourceClaim is missing never enters the scheduler's queue."""
    claims = {key_of(claim) for claim in api.list("ResourceClaim")}

    def is_queued(pod):
        names = (each.get("resourceClaimName") for each in pod["spec"].get("resourceClaims", ()))
        return all(f"{pod['metadata']['namespace']}/{name}" in claims for name in names if name)

    pods = filter(is_queued, api.list("Pod", fields="spec.nodeName="))
    return all(pod["status"].get("conditions") for pod in pods)


def summary(pod):
    return json.dumps([pod["status"].get("conditions"), pod["spec"]]) if pod else "not admitted"


def feasible(ledger, spec):
    nodes = {ledger.table.names[row] for row in fit.feasible(ledger, spec).nonzero()[0]}
    assert nodes == set(NODES) - set(fit.refusals(ledger, spec))
    return nodes


@pytest.mark.parametrize("seed", range(int(os.environ.get("FIT_SEEDS", "2"))))
def test_the_same_nodes_are_feasible(cluster, recorder, seed):
    api, (config, offers) = cluster.api, recorder
    world = World(random := Random(seed))
    running = [world.pod(f"running-{number}", running=True) for number in range(RUNNING)]
    probes = [world.pod(f"probe-{number}") for number in range(PROBES)]
    create_world(api, world.objects)
    running = [pod for pod in running if create_pod(api, pod)]
    admitted = [pod for pod in probes if create_pod(api, pod)]
    # Started last, it has seen every object before it tries a pod.
    cluster.start_scheduler(config)
    wait_for(lambda: all_tried(api), "the scheduler to try every pod", interval=0.5)

    live, files = Cluster(), Cluster()
    with closing(Client.connect(cluster.kubeconfig)) as client:
        assert not read_cluster(client, live)
    documents = [*world.objects, *running, *map(as_deployment, probes)]
    random.shuffle(documents)
    for document in documents:
        assert files.load(document)
    for kind in KINDS:
        files.mark_listed(kind)

    asked = [("live", live, pod.name, pod.spec) for pod in live.pods.values() if not pod.node]
    for pod in probes:
        mounts = (volume.get("persistentVolumeClaim", {}) for volume in pod["spec"]["volumes"])
        if not any(mount.get("claimName") in world.unbound for mount in mounts):
            workload = files.workloads[key_of(pod)]
            asked.append(("files", files, workload.name, workload.spec))
    ledgers = {index: Ledger(index.snapshot(), Policy()) for index in (live, files)}
    seen = {pod["metadata"]["name"]: pod for pod in api.list("Pod")}
    wrong = [
        f"{name} from {view}: the scheduler offers {sorted(offers.get(name, ()))}, "
        f"Kindred refuses {fit.refusals(ledgers[index], spec)}\n{summary(seen.get(name))}"
        for view, index, name, spec in asked
        if feasible(ledgers[index], spec) != offers.get(name, set())
    ]
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)
    # Agreement on none or on all would show little.
    assert sum(len(nodes) < len(NODES) for nodes in offers.values()) > PROBES / 5
    assert len(admitted) < PROBES
