"""Runs a process for each bound pod, in a namespace of its own: `kubelet KUBECONFIG NETWORK`.

A pod is Ready once it listens. It ends as under a real kubelet: its `preStop` sleep, SIGTERM, and
only then is it gone from the API server. Nothing here waits for kube-proxy.
"""

import json
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

from kindred.model.errors import KindredError
from kindred.sandbox.client import Client, Object, key_of
from kindred.sandbox.kubelet import connect, finish_deletion, mark_ready
from testing.wire.app import TARGETS, workload_of
from testing.wire.network import Host, Network, add_pod


class _Worker(threading.Thread):
    """One pod, from its start to its end."""

    def __init__(self, api: Client, pod: Object, host: Host, free: deque[int], pids: Path) -> None:
        super().__init__(daemon=True)
        self.terminating, self.gone = threading.Event(), threading.Event()
        self._api, self._pod, self._host, self._free = api, pod, host, free
        self._pid_file = pids / f"{pod['metadata']['uid']}.pid"

    def run(self) -> None:
        pod, last = self._pod, self._free.popleft()
        arguments = workload_of(pod), pod["metadata"]["annotations"][TARGETS]
        command = ["unshare", "--net", sys.executable, "-S", "-m", "testing.wire.pod", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            if not (process.stdout and process.stdout.readline()):
                raise KindredError(f"{key_of(pod)} did not start")
            self._pid_file.write_text(str(process.pid))
            add_pod(self._host, process.pid, last)
            mark_ready(self._api, pod, self._host.address(last))
            self.terminating.wait()
            self.gone.wait(pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"])
            process.terminate()
        self._free.append(last)
        finish_deletion(self._api, pod)


def run(api: Client, network: Network, pids: Path) -> None:
    """Each pod's process id is written to `pids`, as UID.pid."""
    free = {node: deque(range(2, 255)) for node in network}
    workers: dict[str, _Worker] = {}
    while True:
        for change, pod in api.watch("Pod", fields="spec.nodeName!="):
            uid, node = pod["metadata"]["uid"], pod["spec"]["nodeName"]
            if uid not in workers:
                workers[uid] = _Worker(api, pod, network[node], free[node], pids)
                workers[uid].start()
            if change == "DELETED":
                workers[uid].gone.set()
            if change == "DELETED" or "deletionTimestamp" in pod["metadata"]:
                workers[uid].terminating.set()


if __name__ == "__main__":
    hosts = {node: Host(*fields) for node, fields in json.loads(sys.argv[2]).items()}
    run(connect(Path(sys.argv[1])), hosts, Path(sys.argv[1]).parent)
