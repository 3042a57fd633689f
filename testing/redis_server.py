"""Real Redis servers on loopback, which a test may kill, pause and restart.

with RedisServer(password="secret", tls=True) as server:
    connect(server.url)
    server.admin.flushall()
"""

import subprocess
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from kindred.sandbox.processes import ProcessGroup, free_port, wait_for
from kindred.sandbox.programs import program


class RedisServer:
    """Keeps nothing on disk, so `restart` gives an empty server on the same port.

    `acl` is the text of an ACL file; `password` must then be that of its default user.
    `config` holds further lines for redis.conf.
    """

    def __init__(self, *, password=None, tls=False, acl=None, config=(), sentinel=False):
        self._command = [program("redis-server")]
        self._group = ProcessGroup()
        self.port = free_port()
        self.password = password
        # Self-signed, so it is also the authority that clients must trust.
        self.certificate = self._group.directory / "cert.pem" if tls else None
        self.admin = redis.Redis(
            "127.0.0.1",
            self.port,
            password=password,
            protocol=2,
            socket_timeout=10,
            retry=Retry(NoBackoff(), 1),
            **({"ssl": True, "ssl_ca_certs": str(self.certificate)} if tls else {}),
        )
        try:
            self._command.append(self._configure(acl, config, sentinel))
            self._command += ["--sentinel"] * sentinel
            self._start()
        except BaseException:
            self.close()
            raise

    @property
    def url(self):
        return self.url_for("", self.password)

    def url_for(self, user, password):
        login = f"{user}:{quote(password, safe='')}@" if password else ""
        if self.certificate:
            return f"rediss://{login}127.0.0.1:{self.port}/0?ssl_ca_certs={self.certificate}"
        return f"redis://{login}127.0.0.1:{self.port}/0"

    def kill(self):
        self.process.kill()

    def pause(self):
        """Connections stay open and are accepted, but nothing is answered."""
        self.process.pause()

    def resume(self):
        self.process.resume()

    def restart(self):
        self.kill()
        self._start()

    def network_bytes(self):
        """Bytes received and sent so far, by Redis's own counters. Asking adds about 2 KB."""
        stats = self.admin.info("stats")
        return stats["total_net_input_bytes"] + stats["total_net_output_bytes"]

    def close(self):
        self.admin.close()
        self._group.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _configure(self, acl, config, sentinel):
        folder = self._group.directory
        lines = ["bind 127.0.0.1", f'dir "{folder}"', *([] if sentinel else ['save ""'])]
        if self.certificate:
            key = folder / "key.pem"
            request = (
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
                "-subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
            )
            command = [*request.split(), "-keyout", key, "-out", self.certificate]
            subprocess.run(command, check=True, capture_output=True)
            lines += ["port 0", f"tls-port {self.port}", "tls-auth-clients no"]
            lines += [f'tls-key-file "{key}"', f'tls-cert-file "{self.certificate}"']
            lines += [f'tls-ca-cert-file "{self.certificate}"']
        else:
            lines.append(f"port {self.port}")
        if acl:
            (folder / "users.acl").write_text(acl)
            lines.append(f'aclfile "{folder / "users.acl"}"')
        elif self.password:
            lines.append(f"requirepass {_quoted(self.password)}")
        (folder / "redis.conf").write_text("\n".join([*lines, *config, ""]))
        return folder / "redis.conf"

    def _start(self):
        self.process = self._group.start("redis-server", self._command)
        self.admin.connection_pool.disconnect()
        self.process.wait_until(self._answers)

    def _answers(self):
        try:
            return self.admin.ping()
        except redis.ConnectionError:
            return False


class SentinelCluster:
    """A master, a replica and one Sentinel."""

    name = "main"

    def __init__(self, *, password=None, sentinel_password=None):
        self._servers = []
        auth = [f"masterauth {_quoted(password)}"] if password else []
        try:
            self.master = self._add(password=password, config=[*auth, "repl-diskless-sync-delay 0"])
            follow = f"replicaof 127.0.0.1 {self.master.port}"
            self.replica = self._add(password=password, config=[*auth, follow])
            wait_for(self._replicating, "the replica to catch up")
            watch = [f"sentinel monitor {self.name} 127.0.0.1 {self.master.port} 1"]
            watch.append(f"sentinel failover-timeout {self.name} 5000")
            if password:
                watch.append(f"sentinel auth-pass {self.name} {_quoted(password)}")
            self.sentinel = self._add(password=sentinel_password, config=watch, sentinel=True)
        except BaseException:
            self.close()
            raise

    @property
    def url(self):
        password, other = self.master.password, self.sentinel.password
        login = f":{quote(password, safe='')}@" if password else ""
        query = f"?sentinel_password={quote(other, safe='')}" if other else ""
        return f"redis+sentinel://{login}127.0.0.1:{self.sentinel.port}/{self.name}/0{query}"

    def fail_over(self):
        """Kill the master once the replica has its writes, and wait for the replica's promotion."""
        self.master.admin.set("replicated", 1)
        wait_for(lambda: self.replica.admin.get("replicated"), "the replica to catch up")
        self.master.admin.delete("replicated")
        wait_for(lambda: not self.replica.admin.get("replicated"), "the replica to catch up")
        wait_for(self._begin_failover, "Sentinel to accept the replica")
        self.master.kill()
        wait_for(
            lambda: self.sentinel.admin.sentinel_master(self.name)["port"] == self.replica.port,
            "the replica's promotion",
        )
        self.master, self.replica = self.replica, self.master

    def close(self):
        for server in self._servers:
            server.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _add(self, **options):
        self._servers.append(RedisServer(**options))
        return self._servers[-1]

    def _replicating(self):
        return self.replica.admin.info("replication")["master_link_status"] == "up"

    def _begin_failover(self):
        try:
            return self.sentinel.admin.sentinel_failover(self.name)
        except redis.ResponseError:
            return False


def _quoted(text):
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"'
