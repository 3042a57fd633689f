"""Generated requests to every route of `kindred serve`."""

import json
import sys

import httpx

from kindred.sandbox import objects
from kindred.sandbox.processes import free_port
from tests.api_fuzzer import fuzz_api

LOGGING_EVERY_FAULT = (
    "from kindred.scheduler.extender import extender as chooser; chooser._LOG_FAULTS_EVERY = -1; "
    "from kindred.cli.main import main; main()"
)


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def one_of(*known):
    """Mostly a value that gets past the first checks."""
    return {"anyOf": [{"enum": list(known)}, {"type": "string"}]}


def listed(items):
    return {"type": "array", "items": items, "maxItems": 3}


def named(values):
    return {"type": "object", "properties": {"n1": values}, "additionalProperties": values}


NODE, AMOUNT = one_of("n1", "n2"), one_of("1", "100m", "9Ei")
POD = record(
    metadata=record(name=one_of("web"), namespace=one_of("default"), uid={"type": "string"}),
    spec=record(
        schedulerName={"enum": ["kindred"]},
        priority={"type": "integer"},
        containers=listed(record(resources=record(requests=record(cpu=AMOUNT, memory=AMOUNT)))),
    ),
)
NODES = record(items=listed(record(metadata=record(name=NODE))))
OFFER = {"anyOf": [record(Pod=POD, NodeNames=listed(NODE)), record(Pod=POD, Nodes=NODES)]}
VICTIMS = record(Pods=listed(record(UID={"type": "string"})), NumPDBViolations={"type": "integer"})
ERROR = record(Error={"type": "string"})
SCORE = record(Host={"type": "string"}, Score={"type": "integer", "minimum": 0, "maximum": 10})
# The verbs bypass FastAPI, so its description lacks them. Each has a request and a reply.
VERBS = {
    "/filter": (OFFER, record(Error={"enum": [""]})),
    "/prioritize": (OFFER, {"type": "array", "items": SCORE}),
    "/preempt": (
        record(Pod=POD, NodeNameToMetaVictims=named(VICTIMS)),
        record(NodeNameToMetaVictims={"type": "object"}),
    ),
    "/bind": (record(PodName=one_of("web"), PodNamespace=one_of("default"), Node=NODE), ERROR),
}


def body(schema):
    return {"description": "JSON", "content": {"application/json": {"schema": schema}}}


def test_every_route_keeps_to_its_description(cluster, tmp_path):
    cluster.api.create_all([objects.node("n1"), objects.node("n2"), objects.pod("web")])
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-c", LOGGING_EVERY_FAULT, "serve", "--listen", address]
    kindred = cluster.start("kindred", command, url=f"http://{address}")
    kindred.wait_until(lambda: '"ready"' in kindred.log(), timeout=280)
    description = httpx.get(f"{kindred.url}/openapi.json", trust_env=False).json()
    for path, (asked, reply) in VERBS.items():
        replies = {"200": body(reply), "400": body(ERROR)}
        request = body(asked) | {"required": True}
        description["paths"][path] = {"post": {"requestBody": request, "responses": replies}}
    for path in ("/", "/debug/page"):
        description["paths"][path] = {"get": {"responses": {"200": {"description": "The page"}}}}
    (tmp_path / "openapi.json").write_text(json.dumps(description))
    report = fuzz_api(
        tmp_path,
        "openapi.json",
        f"--url={kindred.url}",
        "--phases=fuzzing",
        "--max-examples=15",
        # The schemas above steer the requests. They are not the rules of what is valid.
        "--exclude-checks=positive_data_acceptance,negative_data_rejection",
    )
    assert f"Tested: {len(description['paths'])}" in report
    # A verb answers 200 whatever goes wrong. Only a pod that cannot be read is an excuse.
    logged = (json.loads(line).get("exception") for line in kindred.log().splitlines())
    assert [text for text in logged if text and "errors.InputError: " not in text] == []
