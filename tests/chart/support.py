"""Helm, and a cluster on which the chart's pods really run."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from kindred.sandbox import objects
from kindred.sandbox.practice import practice_cluster
from kindred.sandbox.processes import wait_for
from kindred.sandbox.programs import program
from tests.manual import ROOT

CHART = ROOT / "charts" / "kindred"
# The chart of 0.1.0, as `helm package` made it. Never change it.
RELEASED = Path(__file__).parent / "data" / "kindred-0.1.0.tgz"
ACCOUNT = "system:serviceaccount:kindred:kindred"
LINUX = {"kubernetes.io/os": "linux"}


def template(values=None, *flags):
    """Runs `helm template`, which contacts no cluster."""
    command = [program("helm"), "template", "kindred", CHART, "-n", "kindred", *flags, "-f", "-"]
    text = json.dumps({"image": {"repository": "kindred"}, **(values or {})})
    environment = {**os.environ, "KUBECONFIG": os.devnull}
    return subprocess.run(command, input=text, env=environment, capture_output=True, text=True)


def render(values=None, *flags):
    """The objects, by `Kind/name`."""
    done = template(values, *flags)
    assert done.returncode == 0, done.stderr
    found = filter(None, yaml.safe_load_all(done.stdout))
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in found}


def shell(cluster, script, *, cwd=ROOT, **variables):
    """Runs commands with helm, kubectl and kindred on the sandbox."""
    tools = [str(cluster.program(name).parent) for name in ("helm", "kubectl")]
    tools.append(str(Path(sys.executable).parent))
    environment = {
        "PATH": os.pathsep.join([*tools, os.environ["PATH"]]),
        "HOME": str(cluster.directory),
        "KUBECONFIG": str(cluster.kubeconfig),
        **variables,
    }
    return subprocess.run(
        ["sh", "-ec", script], cwd=cwd, env=environment, capture_output=True, text=True
    )


def token_of(api, account, *audiences):
    path = api.path("ServiceAccount", account) + "/token"
    return api.request("POST", path, {"spec": {"audiences": audiences}})["status"]["token"]


class Site:
    def __init__(self, cluster, local, folder):
        self.cluster, self.api, self.local, self.folder = cluster, cluster.api, local, folder

    def run(self, script, *, status=0):
        """In a folder that stands for the repository's root."""
        done = shell(self.cluster, script, cwd=self.folder, IMAGE="kindred")
        assert done.returncode == status, done.stdout + done.stderr
        assert "would violate PodSecurity" not in done.stderr
        return done.stdout + done.stderr

    def requests(self):
        """Those made with the chart's ServiceAccounts."""
        lines = (self.folder / "audit.log").read_text().split("\n")[:-1]
        return [each for each in map(json.loads, lines) if "responseStatus" in each]

    def denied(self, since=0):
        found = self.requests()[since:]
        return [each["requestURI"] for each in found if each["responseStatus"]["code"] == 403]

    def pods(self, app=""):
        found = self.api.list("Pod", "shop", labels=app and f"app={app}")
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def running(self, app, count):
        def all_of_them():
            pods = self.pods(app)
            return [pod["status"]["phase"] for pod in pods] == ["Running"] * count and pods

        return wait_for(all_of_them, f"{count} pods of {app or 'the shop'}", interval=0.2)

    def placed_by_kindred(self, pod):
        fields = f"reason=Placed,involvedObject.uid={pod['metadata']['uid']}"
        return self.api.list("Event", fields=fields)

    def scheduler_of(self, key, *, scheduler="default-scheduler", owners=(), **fields):
        """The one that admission would give such a pod."""
        pod = objects.pod(key, scheduler=scheduler, **fields)
        pod["metadata"]["ownerReferences"] = owners
        path = self.api.collection("Pod", pod["metadata"]["namespace"])
        return self.api.request("POST", path, pod, dryRun="All")["spec"]["schedulerName"]


@contextmanager
def open_site(folder, *, api_flags=(), **options):
    rule = {"level": "Metadata", "userGroups": ["system:serviceaccounts:kindred"]}
    audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
    (folder / "audit.json").write_text(json.dumps(audit))
    (folder / "charts").symlink_to(ROOT / "charts")
    flags = [f"--audit-policy-file={folder}/audit.json", f"--audit-log-path={folder}/audit.log"]
    with practice_cluster(api_flags=[*flags, *api_flags], **options) as (cluster, local):
        yield Site(cluster, local, folder)
        # Pytest shows this only for a test that failed.
        for process in cluster.processes[5:]:
            print(f"--- {process.name}", *process.log().splitlines()[-12:], sep="\n")


def check_exceptions(site):
    """The pods that neither the webhook nor the admission policy takes."""
    wait_for(lambda: site.scheduler_of("shop/a") == "kindred", "the label to take effect")
    assert site.scheduler_of("shop/a", scheduler="another") == "another"
    site.run("kubectl label namespace kube-system kindred kindred/schedule=enabled")
    site.run("kubectl label namespace kindred pod-security.kubernetes.io/enforce-")
    daemon = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1"}
    untouched = [
        site.scheduler_of("default/a"),
        site.scheduler_of("kindred/a"),
        site.scheduler_of("kube-system/a"),
        site.scheduler_of("shop/a", owners=[daemon]),
        site.scheduler_of("shop/a", spec={"nodeName": "n1"}),
        site.scheduler_of("shop/a", labels={"kindred/schedule": "disabled"}),
    ]
    assert set(untouched) == {"default-scheduler"}
