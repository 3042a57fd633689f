"""Reads the routes and metrics of a running Kindred."""

import httpx
from prometheus_client.parser import text_string_to_metric_families

from kindred.sandbox.processes import Process, wait_for


def get(kindred: Process, path: str) -> httpx.Response:
    # Plain HTTP on loopback; loading the trust store would cost more than the call.
    reply = httpx.get(kindred.url + path, trust_env=False, verify=False, timeout=30)
    return reply.raise_for_status()


def metric(kindred: Process, name: str, **labels: str) -> float:
    families = text_string_to_metric_families(get(kindred, "/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def filters(kindred: Process) -> float:
    return metric(kindred, "kindred_request_duration_seconds_count", verb="filter")


def await_filters(kindred: Process, count: float, *, interval: float = 0.02) -> None:
    wait_for(lambda: filters(kindred) >= count, f"{count:.0f} filter calls", interval=interval)
