"""Puts the agents' port, its registration and their controller together."""

from typing import NamedTuple

from kindred.agent.protocol import Receiver
from kindred.kube.client import Client
from kindred.scheduler.agents.controller import AgentsController
from kindred.scheduler.agents.port import ReportPort
from kindred.scheduler.agents.registration import RegistrationController, new_identity
from kindred.scheduler.agents.tokens import AgentTokens
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Func, Manager
from kindred.sources.kubernetes.watch import Watcher


class AgentSettings(NamedTuple):
    # As the nodes reach it.
    address: tuple[str, int]
    # Of the agents' ServiceAccount and ConfigMap.
    namespace: str

    def add_to(
        self,
        manager: Manager,
        client: Client,
        cache: SchedulerCache,
        watcher: Watcher,
    ) -> AgentsController:
        """Opens the port. Raises InputError."""

        def current() -> bool:
            return watcher.synced and "Pod" not in watcher.problems

        agents, (tls, certificate) = (
            AgentsController(manager, cache, current=current),
            new_identity(),
        )
        port = ReportPort(
            self.address,
            tls,
            authenticate=AgentTokens(client, self.namespace).node_of,
            accept=agents.accept,
            on_refusal=agents.counters.reports.labels("refused").inc,
        )

        def serve() -> float:
            port.handle_request()
            return 0.0

        Func(manager, "agent-port", serve, shutdown=port.server_close)
        own = Receiver(1, *self.address, certificate)
        registration = RegistrationController(
            manager, client, self.namespace, own, is_pod=agents.book.is_held, ready=current
        )
        agents.unlisted = lambda: registration.problem
        return agents
