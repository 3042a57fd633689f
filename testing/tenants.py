"""Objects with which one tenant could cost the others their time. Each kind takes a size."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

from kindred.sandbox import objects
from kindred.sandbox.client import Object

NAMESPACE = "hostile"
_HOSTNAME = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

Build = Callable[[int], Iterator[Object]]
# By name: the smaller size that is measured, and the builder.
KINDS: dict[str, tuple[int, Build]] = {}


def _kind(size: int) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        KINDS[build.__name__.replace("_", "-")] = size, build
        return build

    return register


def _pod(name: str, **fields: Any) -> Object:
    return objects.pod(f"{NAMESPACE}/{name}", **{"cpu": "1m", "memory": "1Mi"} | fields)


def _deployment(name: str, replicas: int = 0, **fields: Any) -> Object:
    return objects.deployment(f"{NAMESPACE}/{name}", replicas=replicas, **fields)


def _thing(version: str, kind: str, name: str, **fields: Any) -> Object:
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def _job(name: str, **template: Any) -> Object:
    made = _deployment(name, **template)["spec"]["template"]
    made["spec"]["restartPolicy"] = "Never"
    return _thing("batch/v1", "Job", name, spec={"suspend": True, "template": made})


def _container(name: str = "main", **fields: Any) -> Object:
    return {"name": name, "image": "pause", **fields}


def _shunning(terms: list[Object]) -> Object:
    preferred = [{"weight": 1, "podAffinityTerm": {"topologyKey": _HOSTNAME, **t}} for t in terms]
    return {"affinity": {"podAntiAffinity": {_PREFERRED: preferred}}}


def _member(name: str, group: str, size: int, **fields: Any) -> Object:
    labels = {"app": group, "kindred/group": group, "kindred/group-size": str(size)}
    gate = {"schedulingGates": [{"name": "kindred/group"}]}
    return _pod(name, labels=labels, spec=gate, **fields)


@_kind(1000)
def host_ports(size: int) -> Iterator[Object]:
    ports = [{"containerPort": 1024 + n, "protocol": "UDP"} for n in range(size)]
    yield _pod("ports", spec={"hostNetwork": True, "containers": [_container(ports=ports)]})


@_kind(5)
def missing_dependencies(size: int) -> Iterator[Object]:
    for w in range(size):
        names = ",".join(f"missing-service-{w}-{n}" for n in range(1000))
        yield _deployment(f"missing-service-{w}", annotations={"kindred/depends-on": names})


@_kind(200)
def jobs_that_name_each_other(size: int) -> Iterator[Object]:
    for n in range(size):
        yield _job(f"job-{n}", labels={"app": "batch", "kindred/depends-on": "batch"})


@_kind(100)
def edges(size: int) -> Iterator[Object]:
    """As many as there may be, at either size."""
    for n in range(size):
        labels = {"app": f"app-{n % 10}"}
        names = ",".join(f"app-{other}" for other in range(10))
        yield _job(f"job-{n}", labels=labels, annotations={"kindred/depends-on": names})


@_kind(200)
def services_that_select_everything(size: int) -> Iterator[Object]:
    for n in range(size):
        yield _job(f"job-{n}", labels={"app": "batch"})
        yield objects.service(f"{NAMESPACE}/front-{n}", app="batch")


@_kind(300)
def services_of_one_workload(size: int) -> Iterator[Object]:
    yield _deployment("back")
    for n in range(size):
        yield objects.service(f"{NAMESPACE}/front-{n}", app="back")
        yield _job(f"job-{n}", labels={"kindred/depends-on": "back"})


@_kind(200)
def readers_of_a_config_map(size: int) -> Iterator[Object]:
    yield _thing("v1", "ConfigMap", "hosts", data={f"S{n}_HOST": f"s{n}" for n in range(size)})
    for n in range(size):
        source = {"configMapRef": {"name": "hosts"}, "prefix": f"P{n}_"}
        yield _job(f"s{n}", spec={"containers": [_container(envFrom=[source])]})


@_kind(300)
def variables(size: int) -> Iterator[Object]:
    env = [{"name": f"V{n}", "value": f"http://s{n} $(V{n - 1})$(V{n - 1})"} for n in range(size)]
    sources = [{"configMapRef": {"name": f"m{n}"}} for n in range(size)]
    yield _pod("variables", spec={"containers": [_container(env=env, envFrom=sources)]})


@_kind(400)
def containers_and_resources(size: int) -> Iterator[Object]:
    containers = [
        _container(f"c{n}", resources={"limits": {f"example.com/r{n}": "1"}}) for n in range(size)
    ]
    yield _pod("containers", spec={"containers": containers})


@_kind(500)
def affinity_terms(size: int) -> Iterator[Object]:
    selectors = ({"matchLabels": {"app": "terms"}} for _ in range(size))
    terms = [{"topologyKey": f"k{n}", "labelSelector": one} for n, one in enumerate(selectors)]
    yield _pod("terms", spec={"affinity": {"podAffinity": {_REQUIRED: terms}}})


@_kind(1000)
def node_terms_and_tolerations(size: int) -> Iterator[Object]:
    terms = [{"matchExpressions": [{"key": f"k{n}", "operator": "Exists"}]} for n in range(size)]
    yield _pod(
        "selective",
        spec={
            "affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}},
            "tolerations": [{"key": f"k{n}", "operator": "Exists"} for n in range(size)],
        },
    )


@_kind(50)
def running_pods_with_rules(size: int) -> Iterator[Object]:
    """Each has rules of its own, and every rule selects all of the pods."""
    for n in range(size):
        others = ({"key": "app", "operator": "NotIn", "values": [f"{n}-{k}"]} for k in range(8))
        terms = [{"labelSelector": {"matchExpressions": [each]}} for each in others]
        yield _pod(f"rules-{n}", spec={"nodeName": f"node-{n % 50}", **_shunning(terms)})
    yield _pod("selected")


@_kind(200)
def claims_of_one_pod(size: int) -> Iterator[Object]:
    names = [f"c{n}" for n in range(size)]
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
    yield _pod("claims", spec={"volumes": volumes})
    yield from map(_claim, names)


@_kind(200)
def users_of_one_claim(size: int) -> Iterator[Object]:
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    yield _claim("data")
    yield _pod("reader", spec={"volumes": volumes, "nodeName": "node-0"})
    for n in range(size):
        yield _job(f"job-{n}", spec={"volumes": volumes})


def _claim(name: str) -> Object:
    spec = {"accessModes": ["ReadWriteOncePod"], "resources": {"requests": {"storage": "1Gi"}}}
    return _thing("v1", "PersistentVolumeClaim", name, spec=spec)


@_kind(100)
def device_claims(size: int) -> Iterator[Object]:
    exactly = {"deviceClassName": "gpu", "count": 2**31 - 1}
    selectors = [{"cel": {"expression": " && ".join(["true"] * 1000)}}]
    request = {"name": "r", "exactly": exactly | {"selectors": selectors}}
    refs = [{"name": f"d{n}", "resourceClaimName": f"d{n}"} for n in range(size)]
    yield _pod("devices", spec={"resourceClaims": refs})
    for n in range(size):
        spec = {"devices": {"requests": [request]}}
        yield _thing("resource.k8s.io/v1", "ResourceClaim", f"d{n}", spec=spec)


@_kind(300)
def slices_and_ingresses(size: int) -> Iterator[Object]:
    for n in range(size):
        yield objects.service(f"{NAMESPACE}/s{n}")
        endpoints = [{"addresses": [f"10.9.{n % 250}.{k}"]} for k in range(10)]
        made = _thing("discovery.k8s.io/v1", "EndpointSlice", f"s{n}", endpoints=endpoints)
        made["metadata"]["labels"] = {"kubernetes.io/service-name": f"s{n}"}
        yield made | {"addressType": "IPv4"}
        backend = {"service": {"name": f"s{n}", "port": {"number": 80}}}
        for wanted in (backend, {"service": backend["service"] | {"name": f"t{n}"}}):
            yield _thing(
                "networking.k8s.io/v1", "Ingress", f"i{n}", spec={"defaultBackend": wanted}
            )


@_kind(200)
def jobs_of_one_cron_job(size: int) -> Iterator[Object]:
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "cron", "uid": "cron"}
    for n in range(size):
        job = _job(f"cron-{n}")
        job["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        yield job


@_kind(200_000_000)
def replicas(size: int) -> Iterator[Object]:
    yield _deployment("many", size, cpu="1", annotations={"kindred/max-share": "0.001"})
    yield _pod("many-0", cpu="1", labels={"app": "many"})


@_kind(200)
def replicas_to_order(size: int) -> Iterator[Object]:
    """Running pods that are given an order of deletion."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "set"}
    for n in range(size):
        pod = _pod(f"set-{n}", labels={"app": "set"}, spec={"nodeName": f"node-{n % 200}"})
        pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        yield pod | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}


@_kind(200)
def pods_on_unknown_nodes(size: int) -> Iterator[Object]:
    for n in range(size):
        yield _pod(f"lost-{n}", cpu="1e18", spec={"nodeName": f"nowhere-{n}"})


@_kind(100)
def waiting_groups(size: int) -> Iterator[Object]:
    for n in range(size):
        yield _member(f"group-{n}", f"group-{n}", 1, cpu="1000")


@_kind(200)
def pods_of_one_group(size: int) -> Iterator[Object]:
    for n in range(size):
        yield _member(f"member-{n}", "large", size)


@_kind(200)
def move_requests(size: int) -> Iterator[Object]:
    for n in range(size):
        request = {"kindred/move": "v1 node-1 9999999999"}
        yield _pod(f"mover-{n}", annotations=request, spec={"nodeName": f"node-{n % 200}"})


@_kind(200)
def running_jobs_of_one_cron_job(size: int) -> Iterator[Object]:
    for job in jobs_of_one_cron_job(size):
        job["spec"]["suspend"] = False
        yield job


@_kind(100)
def huge_weights(size: int) -> Iterator[Object]:
    for n in range(size):
        yield _job(f"job-{n}", annotations={"kindred/depends-on": f"job-{(n + 1) % size}=1e15"})


@_kind(1000)
def labels_and_gates(size: int) -> Iterator[Object]:
    labels = {f"example.com/l{n}": "v" for n in range(size)}
    gates = [{"name": name} for name in labels]
    yield _pod("gated", labels=labels, annotations=labels, spec={"schedulingGates": gates})
    yield _pod("labelled", labels=labels, annotations=labels)


@_kind(50)
def pods_that_fit_nowhere(size: int) -> Iterator[Object]:
    for n in range(size):
        yield _pod(f"large-{n}", cpu=f"{1000 + n}")


@_kind(100)
def unlike_pods_of_one_workload(size: int) -> Iterator[Object]:
    for n in range(size):
        labels = {"app": "unlike", "n": str(n)}
        yield _pod(f"unlike-{n}", labels=labels, spec={"nodeName": f"node-{n % 200}"})


@_kind(100)
def quotas(size: int) -> Iterator[Object]:
    for n in range(size):
        yield _deployment(f"w{n}")
        yield _thing("v1", "ResourceQuota", f"q{n}", spec={"hard": {"pods": str(1000 + n)}})


@_kind(100)
def limit_ranges(size: int) -> Iterator[Object]:
    for n in range(size):
        yield _deployment(f"w{n}")
        limits = [{"type": "Container", "defaultRequest": {"ephemeral-storage": f"{1 + n}Mi"}}]
        yield _thing("v1", "LimitRange", f"r{n}", spec={"limits": limits})


@_kind(200)
def autoscalers_of_one_workload(size: int) -> Iterator[Object]:
    yield _deployment("scaled")
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}
    for n in range(size):
        spec = {"scaleTargetRef": target, "maxReplicas": 1 + n}
        yield _thing("autoscaling/v2", "HorizontalPodAutoscaler", f"a{n}", spec=spec)


@_kind(200)
def slices_of_one_service(size: int) -> Iterator[Object]:
    yield objects.service(f"{NAMESPACE}/wide", spec={"selector": {}})
    for count, n in product((10, 9), range(size)):
        endpoints = [{"addresses": [f"10.{k}.{n // 250}.{n % 250}"]} for k in range(count)]
        made = _thing("discovery.k8s.io/v1", "EndpointSlice", f"s{n}", endpoints=endpoints)
        made["metadata"]["labels"] = {"kubernetes.io/service-name": "wide"}
        yield made | {"addressType": "IPv4"}
