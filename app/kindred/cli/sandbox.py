"""`kindred sandbox`."""

import os
import shlex
import signal
import sys
import time
from pathlib import Path


def sandbox() -> None:
    """Run a local cluster with a sample shop and no Kindred, to follow the guide on.

    Helm installs the chart there as on a real cluster, and its pods run as local processes.
    """
    from kindred.sandbox.observe import await_placement
    from kindred.sandbox.practice import plain_shop, practice_cluster

    # Unwind as for Ctrl-C, so that all is gone by the time this process is.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    print("Starting a Kubernetes control plane (the first run downloads it)...", file=sys.stderr)
    with practice_cluster() as (cluster, pods):
        folders = [cluster.program(name).parent for name in ("kubectl", "helm")]
        tools = os.pathsep.join(map(str, [*folders, Path(sys.executable).parent]))
        # One at a time, so that the nodes exist before the first pod.
        shop = [cluster.api.create(item) for item in plain_shop()]
        await_placement(cluster.api, sum(item.get("spec", {}).get("replicas", 0) for item in shop))
        print(
            "\nThe shop is running under the default scheduler. In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}\n"
            f'  export PATH={shlex.quote(tools)}:"$PATH"\n'
            "  export IMAGE=unused\n\n"
            "Then go on with docs/guide.md. Press Ctrl-C to remove the cluster.",
            flush=True,
        )
        shown: set[str] = set()
        try:
            while True:
                ports = {container.local["8888"] for container in pods.containers("kindred")}
                for port in ports - shown:
                    print(f"A Kindred is ready. Its page is at http://127.0.0.1:{port}", flush=True)
                shown = ports
                time.sleep(1)
        except KeyboardInterrupt:
            print("\nRemoving the cluster...", file=sys.stderr)
