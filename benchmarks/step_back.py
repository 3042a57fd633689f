"""How long after its pods change a Service is stepped back, on a real control plane.

Each trial deletes one of six endpoints, which leaves one in its zone with 1.67 times its share.
"""

import argparse
import statistics
import time

from kindred.sandbox import objects
from kindred.sandbox.client import Client
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import wait_for

ZONES = "abc"


def trial(api: Client, namespace: str) -> tuple[float, float]:
    """The seconds until the Service has changed, and until its hints have."""
    api.create(objects.namespace(namespace, labels={"kindred/routing": "enabled"}))
    api.create(objects.service(key := f"{namespace}/api"))
    for app, count, calls in (("api", 6, ""), ("web", 3, "api")):
        api.create_all(
            objects.pod(
                f"{namespace}/{app}-{i}",
                labels={"app": app},
                annotations={"kindred/depends-on": calls},
                spec={"nodeName": ZONES[i % len(ZONES)]},
            )
            for i in range(count)
        )

    def hinted() -> int:
        slices = api.list("EndpointSlice", namespace)
        return sum("hints" in each for one in slices for each in one["endpoints"] or ())

    def is_set() -> bool:
        return "trafficDistribution" in api.get("Service", key)["spec"]

    wait_for(lambda: hinted() == 6, "local routing")
    started = time.monotonic()
    api.delete("Pod", f"{key}-0")
    wait_for(lambda: not is_set(), "the step back", interval=0.02)
    changed = time.monotonic() - started
    wait_for(lambda: not hinted(), "the hints to go", interval=0.02)
    return changed, time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    trials = parser.parse_args().trials
    with ControlPlane() as cluster:
        cluster.api.create_all(objects.node(zone, zone=zone) for zone in ZONES)
        cluster.start_controller_manager()
        cluster.start_kubelet()
        cluster.start_kindred("--manage-routing=on", "--routing-quiet-time=0.5")
        results = [trial(cluster.api, f"trial-{number}") for number in range(trials)]
    for name, times in zip(("Service", "EndpointSlices"), zip(*results, strict=True), strict=True):
        print(f"{name}: median {statistics.median(times):.2f} s, at most {max(times):.2f} s")


if __name__ == "__main__":
    main()
