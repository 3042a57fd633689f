"""The processes of a soak, each of which can be started again at its old address."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from kindred.cli.scheduler_config import configuration
from kindred.model.errors import KindredError
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import Process, free_port
from testing import agents
from testing.exporters.servers import start_prometheus
from testing.redis_server import RedisServer
from testing.scrape import get
from testing.soak import webhook

TARGETS = ("api-server", "redis", "prometheus", "kindred", "scheduler")

# The usual 10,000 decisions would take most of a run to fill, and look like a leak until then.
_MAIN = (
    "from kindred.scheduler.extender.decisions import DecisionLog; "
    "DecisionLog.__init__.__kwdefaults__['max_records'] = 200; "
    "import logging; "
    "logging.getLogger('kindred.scheduler.planning.target_controller').setLevel('DEBUG'); "
    "from kindred.cli.main import main; main()"
)
# Short pauses, so that the rebalancer is at work when faults strike. The timeout outlasts a fault.
_FLAGS = (
    *("--budget", "0.2", "--poll-interval", "2", "--rebalance", "on"),
    *("--rebalance-interval", "2", "--rebalance-cooldown", "2", "--rebalance-timeout", "20"),
    *("--rebalance-per-hour", "100000", "--manage-routing", "on", "--routing-quiet-time", "1"),
    *("--lease", "kube-system/kindred-scheduler"),
)
_STARTS = 4
# A scheduler that cannot renew its Lease exits.
_LONG_LEASE = {"leaseDuration": "600s", "renewDeadline": "400s"}


class Rig:
    def __init__(
        self, cluster: ControlPlane, redis: RedisServer, exporter: str, trap: str, *, bind: bool
    ) -> None:
        """`exporter` is the address to scrape, and `trap` the URL of a second extender."""
        self.cluster, self.api, self._redis, self._exporter = cluster, cluster.api, redis, exporter
        self._prometheus_port, self._address = free_port(), f"127.0.0.1:{free_port()}"
        self._webhook_port, self._agent_port = free_port(), free_port()
        agents.install(self.api)
        webhook.install(self.api, self._webhook_port)
        self.controllers = cluster.start_controller_manager()
        cluster.start_kubelet()
        self._start_prometheus()
        config = configuration(f"http://{self._address}", bind=bind)
        config["leaderElection"] |= _LONG_LEASE
        second = {"urlPrefix": trap, "filterVerb": "filter", "nodeCacheCapable": True}
        # The scheduler calls ignorable extenders last, and this one must come after Kindred.
        config["extenders"].append({**second, "ignorable": True})
        self.scheduler = cluster.start_scheduler(config, leader_elect=True)
        # For the pods that the webhook does not claim.
        cluster.start_scheduler()
        # Every Kindred of the run, the present one last.
        self.kindreds: list[Process] = []
        self._start_kindred()

    @property
    def kindred(self) -> Process:
        return self.kindreds[-1]

    def process(self, target: str) -> Process:
        now = (self.cluster.api_server, self._redis.process, self._prometheus, self.kindred)
        return (*now, self.scheduler)[TARGETS.index(target)]

    def restart(self, target: str) -> None:
        starts: Sequence[Callable[[], object]] = (
            self._start_api_server,
            self._redis.restart,
            self._start_prometheus,
            self._start_kindred,
        )
        starts[TARGETS.index(target)]()

    def debug(self, route: str) -> Any:
        return get(self.kindred, f"/debug/{route}").json()

    def _start_api_server(self) -> None:
        # After an outage the controllers may back off for minutes, or leave a rollout unfinished.
        self.controllers.kill()
        # On a busy machine it gives up if its own start takes a minute. A kubelet would try again.
        for tries_left in reversed(range(_STARTS)):
            try:
                self.cluster.restart_api_server()
                break
            except KindredError:
                if not tries_left:
                    raise
        self.controllers = self.cluster.start_controller_manager()

    def _start_prometheus(self) -> None:
        port = self._prometheus_port
        self._prometheus = start_prometheus(self.cluster, self._exporter, port=port)

    def _start_kindred(self) -> None:
        command = [sys.executable, "-c", _MAIN, "serve", "--listen", self._address, *_FLAGS]
        command += ["--redis-url", self._redis.url, "--prometheus-url", self._prometheus.url]
        command += ["--webhook-listen", f"127.0.0.1:{self._webhook_port}"]
        command += ["--scheduler-probe", f"{self.scheduler.url}/readyz"]
        command += ["--agent-listen", f"127.0.0.1:{self._agent_port}"]
        # As in a pod, it then knows its scheduler by the host name in the Lease.
        in_pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
        kindred = self.cluster.start("kindred", command, url=f"http://{self._address}", env=in_pod)
        self.kindreds.append(kindred)
        # The first start compiles the planner.
        kindred.wait_until(lambda: '"ready"' in kindred.log(), timeout=280)
