"""Real servers beyond the one that most tests use: Valkey, and Redis Cluster."""

import time
from contextlib import ExitStack, suppress

import redis

from kindred.sandbox.processes import free_port, wait_for
from kindred.sandbox.programs import program
from testing.redis_server import RedisServer

SYNC_AT_ONCE = "repl-diskless-sync-delay 0"


class ValkeyServer(RedisServer):
    def _start(self):
        self._command[0] = program("valkey-server")
        super()._start()


def role(server):
    return server.admin.info("replication")["role"]


def snapshot(server):
    def saved():
        with suppress(redis.ResponseError):  # it may still be saving one for a replica
            return server.admin.save()

    wait_for(saved, "a snapshot")


def await_replica(master):
    def confirms():
        with master.admin.pipeline(transaction=False) as pipeline:
            return pipeline.publish("ready", "").wait(1, 100).execute()[1]

    wait_for(confirms, "a replica that confirms writes")


def begin_planned_failover(sentinels):
    """Leaves the old master running, and taking writes."""

    def accepted():
        with suppress(redis.ResponseError):
            return sentinels.sentinel.admin.sentinel_failover(sentinels.name)

    await_replica(sentinels.master)
    # Or Sentinel would make it a replica some 10 s later.
    sentinels.master.admin.execute_command("ACL", "SETUSER", "default", "-replicaof", "-slaveof")
    wait_for(accepted, "Sentinel to accept the replica")
    wait_for(lambda: role(sentinels.replica) == "master", "the promotion", interval=0.005)
    sentinels.master, sentinels.replica = sentinels.replica, sentinels.master


def sleep_until(moment):
    """For tests of what holds after a stated time."""
    time.sleep(max(moment - time.monotonic(), 0))


class RedisCluster(ExitStack):
    """Two masters, and a replica of the first."""

    def __init__(self, kind=RedisServer, **options):
        super().__init__()
        with ExitStack() as stack:
            ports = [free_port() for _ in range(3)]
            config = ["cluster-enabled yes", SYNC_AT_ONCE, "cluster-require-full-coverage no"]
            self.nodes = [
                stack.enter_context(kind(config=[*config, f"cluster-port {port}"], **options))
                for port in ports
            ]
            self.first, self.second, self.replica = self.nodes
            self.command(self.first, "ADDSLOTSRANGE", 0, 8191)
            self.command(self.second, "ADDSLOTSRANGE", 8192, 16383)
            for number, node in enumerate(self.nodes):
                self.command(node, "SET-CONFIG-EPOCH", number + 1)
            for node, port in zip(self.nodes, ports, strict=True):
                for other in set(self.nodes) - {node}:
                    self.command(other, "MEET", "127.0.0.1", node.port, port)
            wait_for(
                lambda: self.id(self.first) in self.command(self.replica, "NODES"), "a meeting"
            )
            self.command(self.replica, "REPLICATE", self.id(self.first))
            self.await_ready()
            self.push(stack.pop_all())

    @property
    def url(self):
        return f"redis+cluster://127.0.0.1:{self.second.port}"

    def command(self, node, *words):
        return node.admin.execute_command(b"CLUSTER", *words)

    def id(self, node):
        return self.command(node, "MYID")

    def await_ready(self):
        def ready(node):
            info = self.command(node, "INFO")
            return b"cluster_state:ok" in info and b"cluster_slots_ok:16384" in info

        wait_for(lambda: all(map(ready, self.nodes)), "the cluster to form")
        await_replica(self.first)

    def fail_over(self):
        def promoted():
            if role(self.replica) == "master":
                return True
            with suppress(redis.ResponseError):
                self.command(self.replica, "FAILOVER")
            return False

        def known(node, kind=b"slave"):
            lines = self.command(node, "NODES").splitlines()
            return any(line.startswith(self.id(self.replica)) and kind in line for line in lines)

        wait_for(
            lambda: known(self.first) and known(self.second), "both masters to know the replica"
        )
        wait_for(promoted, "the promotion", interval=0.3)
        wait_for(lambda: known(self.second, b"master"), "the other master to hear of it")
        self.first, self.replica = self.replica, self.first
        self.await_ready()
