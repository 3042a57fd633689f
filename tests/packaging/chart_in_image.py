"""The recommended set-up, with each of Kindred's containers run in the image as its pod says.

check_image.py runs this as root in namespaces of its own, so the chart's very ports are free.
"""

import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil

from kindred.sandbox import objects
from kindred.sandbox.local_pods import Container, LocalPods
from kindred.sandbox.processes import Process, wait_for
from testing.wire.isolation import run
from tests.chart.support import LINUX, open_site

CONTAINER, ENTRYPOINT = sys.argv[1], sys.argv[2:]
NET_ADMIN = 1 << 12
# Buildah's capabilities. Its `--cap-drop=all` would take those that are added too.
USUAL = """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP
    SETGID SETPCAP SETUID SYS_CHROOT"""
# Not through the link /var/run, which Buildah would follow out of the image.
ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"


class ImagePods(LocalPods):
    """The scheduler, which has an image of its own, stays a local process."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._shared |= {port: port for port in ("8888", "8889", "8891", "10250", "10259")}
        # By container: what runs another command in it.
        self.inside = {}

    def _start(self, pod, spec):
        if spec["name"] == "kube-scheduler":
            return super()._start(pod, spec)
        server, whole = httpx.URL(self._cluster.url), pod.item["spec"]
        env = {"KUBERNETES_SERVICE_HOST": server.host, "KUBERNETES_SERVICE_PORT": str(server.port)}
        for each in spec.get("env", ()):
            text = self._look_up(pod, each["valueFrom"]) if "valueFrom" in each else each["value"]
            env[each["name"]] = re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)
        context = whole["securityContext"] | spec["securityContext"]
        assert context["readOnlyRootFilesystem"]
        command = [
            "buildah",
            "run",
            f"--user={context['runAsUser']}:{context.get('runAsGroup', 0)}",
        ]
        command += [f"--env={name}={value}" for name, value in env.items()]
        command += [
            f"--hostname={socket.gethostname()}",
            *(f"--cap-drop=CAP_{one}" for one in USUAL.split()),
        ]
        command += [f"--cap-add=CAP_{name}" for name in context["capabilities"].get("add", ())]
        volumes = {volume["name"]: volume for volume in whole["volumes"]}
        for mount in spec["volumeMounts"]:
            source, mode = self._fill(pod, volumes[mount["name"]]), mount.get("readOnly") and "ro"
            command.append(f"--volume={source}:{mount['mountPath']}:{mode or 'rw'}")
        self.inside[spec["name"]] = command = [*command, CONTAINER, "--"]
        start = [*command, *spec.get("command", ENTRYPOINT), *spec["args"]]
        process = self._cluster.start(spec["name"], start)
        process.terminate = partial(terminate, process)
        return Container(spec, process, env, pod.local)

    def _fill(self, pod, volume):
        folder = pod.folder / volume["name"]
        folder.chmod(0o777 if "emptyDir" in volume else 0o755)
        for source in volume.get("projected", {}).get("sources", ()):
            if token := source.get("serviceAccountToken"):
                (folder / token["path"]).write_text(self._token(pod.item, token.get("audience")))
            elif "configMap" in source:
                shutil.copyfile(self._cluster.ca_file, folder / "ca.crt")
            else:
                (folder / "namespace").write_text(self._namespace)
        return volume.get("hostPath", {}).get("path", folder)

    def _token(self, item, audience):
        account = f"{self._namespace}/{item['spec']['serviceAccountName']}"
        bound = {"kind": "Pod", "apiVersion": "v1", "name": item["metadata"]["name"]}
        body = {"spec": {"audiences": [audience] if audience else [], "boundObjectRef": bound}}
        reply = self._api.request(
            "POST", self._api.path("ServiceAccount", account) + "/token", body
        )
        return reply["status"]["token"]

    def _tend(self, pod):
        """The sandbox's API server does not add the account's volume."""
        spec = pod.item["spec"]
        if spec.get("automountServiceAccountToken", True) and not pod.containers:
            sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {}}, {}]
            volume = {"name": "account", "projected": {"sources": sources}}
            mount = {"name": "account", "mountPath": ACCOUNT, "readOnly": True}
            spec["volumes"] = [*spec.get("volumes", ()), volume]
            for container in spec["containers"]:
                container["volumeMounts"] = [*container.get("volumeMounts", ()), mount]
        super()._tend(pod)


def make_the_root_read_only():
    """Buildah has no flag for that. It needs its mount points, and a /run that it can write to."""
    root = Path(run("buildah", "mount", CONTAINER).strip())
    agents = ("etc/kindred-agent/receivers", "etc/kindred-agent/token", "host/netfilter")
    for name in ("etc/kindred", *agents):
        (root / name).mkdir(parents=True, exist_ok=True)
    for name in ("etc/hosts", "etc/hostname", "etc/resolv.conf"):
        (root / name).touch()
    run("mount", "--bind", "-o", "ro", str(root), str(root))
    run("mount", "-t", "tmpfs", "-o", "mode=755", "none", str(root / "run"))
    probe = ["buildah", "run", "--user=0", CONTAINER, "--", "touch", "/tmp/a"]
    refusal = subprocess.run(probe, capture_output=True, text=True).stderr
    assert re.search("touch: .* Read-only file system", refusal), refusal


def program_of(buildah):
    return psutil.Process(buildah.pid).children(recursive=True)[-1]


def terminate(buildah):
    """Buildah would kill the program, where a kubelet asks it to end."""
    if buildah.running:
        program_of(buildah).terminate()
        wait_for(lambda: not buildah.running, f"{buildah.name} to end", timeout=30)
    return Process.terminate(buildah)


def standing(container):
    """The user and the capabilities of its program."""
    process = program_of(container.process)
    status = Path(f"/proc/{process.pid}/status").read_text()
    return process.uids().real, int(re.search(r"CapEff:\s+(\w+)", status)[1], 16)


def follow_the_guide(site):
    api, local = site.api, site.local
    api.create(objects.node("n1", labels=LINUX))
    api.create(objects.namespace("shop", labels={"kindred/schedule": "enabled"}))
    site.run(
        "helm install kindred charts/kindred -n kindred --create-namespace"
        " -f charts/kindred/values-recommended.yaml"
        " --set image.repository=kindred,replicas=1,agent.interval=1"
    )

    def ready():
        assert all(process.running for process in site.cluster.processes)
        return local.containers("kindred")

    wait_for(ready, "Kindred", timeout=120)
    wait_for(lambda: site.scheduler_of("shop/a") == "kindred", "the webhook")
    api.create(objects.deployment("shop/web", scheduler="default-scheduler"))
    wait_for(lambda: site.placed_by_kindred(*site.running("web", 1)), "Kindred's Event")

    wait_for(lambda: api.get("ConfigMap", "kindred-agent/kindred-agent").get("data"), "an address")
    with ImagePods(site.cluster, "kindred-agent") as agents:
        (agent,) = wait_for(lambda: agents.containers("agent"), "the agent")
        agent.process.wait_until(lambda: '"reporting"' in agent.process.log(), timeout=30)
        assert Path("/proc/sys/net/netfilter/nf_conntrack_acct").read_text() == "1\n"
        (kindred,), (guard,) = map(local.containers, ("kindred", "guard"))
        running = (kindred, guard, agent)
        assert list(map(standing, running)) == [(65532, 0), (65532, 0), (0, NET_ADMIN)]
        # As the chart's notes say to, without the entry point.
        run(*local.inside["kindred"], "kindred", "doctor")
        for one in running:
            log = one.process.log()
            assert {json.loads(line)["level"] for line in log.splitlines()} <= {"info"}, log
        assert '"leading"' in kindred.process.log()
        assert site.denied() == []

        # It succeeds only if its Job does. The guard needs no script in order to go.
        site.run("helm uninstall kindred -n kindred --wait --timeout 2m")
        ours = {"labels": "app.kubernetes.io/part-of=kindred"}
        kinds = ("Deployment", "ServiceAccount", "ClusterRole", "ClusterRoleBinding")
        wait_for(lambda: not any(api.list(kind, **ours) for kind in kinds), "the guard to go")
        wait_for(lambda: not any(one.process.running for one in running), "every container's end")
    assert [one.process.terminate() for one in running] == [0, 0, 0]


if __name__ == "__main__":
    run("ip", "link", "set", "lo", "up")
    make_the_root_read_only()
    with (
        tempfile.TemporaryDirectory() as name,
        patch("kindred.sandbox.practice.LocalPods", ImagePods),
        open_site(Path(name)) as site,
    ):
        try:
            follow_the_guide(site)
        finally:
            for process in site.cluster.processes[5:]:
                print(f"--- {process.name}", *process.log().splitlines()[-12:], sep="\n")
