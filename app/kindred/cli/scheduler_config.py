"""`kindred scheduler-config`, the one source of the scheduler's configuration."""

import json
import os
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from kindred.cli.options import DEFAULT_LISTEN, SchedulerName
from kindred.model.errors import InputError

_TEMPLATE = """\
# Printed by `kindred scheduler-config`. Run it with `kube-scheduler --config FILE`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# A lease of its own, so that it runs beside the cluster's default scheduler.
leaderElection:
  leaderElect: true
  resourceNamespace: kube-system
  resourceName: {name}-scheduler
# At the usual 50 requests a second, a burst of 3,000 pods would wait a minute for its bindings.
clientConnection:
  qps: 1000
  burst: 1000
{kubeconfig}\
# By default the scheduler records a stack trace each time that a goroutine waits.
enableContentionProfiling: false
profiles:
  # Pods opt in with `schedulerName: {name}`.
  - schedulerName: "{name}"
# From 100 nodes on the scheduler would offer only a sample, which may lack the planned node.
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: "{url}"
{tls}\
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    # The scheduler binds faster by itself. With `--bind`, Kindred does it.
    {bind}bindVerb: bind
    # A point from Kindred counts 10 times this, more than all built-in plugins can add up to.
    weight: 200
    nodeCacheCapable: true
    # Pods are still scheduled while Kindred is down.
    ignorable: true
    # If Kindred hangs, each call waits this long. A healthy call takes 0.7 s at the most.
    httpTimeout: 1s
"""
_KUBECONFIG = """\
  # For a scheduler outside a pod. In one, leave this out, as `--in-cluster` does.
  kubeconfig: {path}
"""
_TLS = """\
    # Kindred asks for a client certificate. Without one every call fails, and is ignored.
    # tlsConfig: {caFile: FILE, certFile: FILE, keyFile: FILE}
"""


def render(
    extender_url: str, *, bind: bool = False, name: str = "kindred", kubeconfig: Path | None = None
) -> str:
    """The KubeSchedulerConfiguration as YAML."""
    url = _checked(extender_url)
    tls = _TLS if urlsplit(url).scheme == "https" else ""
    credentials = ""
    if kubeconfig:
        path = json.dumps(str(kubeconfig.absolute()), ensure_ascii=False)
        credentials = _KUBECONFIG.format(path=path)
    return _TEMPLATE.format(
        url=url, tls=tls, name=name, bind="" if bind else "# ", kubeconfig=credentials
    )


def configuration(extender_url: str, *, bind: bool = False) -> dict[str, Any]:
    from kindred.formats import yaml_stream

    return dict(yaml_stream.single(render(extender_url, bind=bind), name="the template").value)


def _checked(url: str) -> str:
    # The message leaves the URL out, since it may hold a password.
    problem = InputError(
        "--extender-url: expected http://HOST[:PORT][/PATH] or the same with https, "
        "with no user, query or spaces"
    )
    url = url.strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise problem from None
    if not valid or any(not "!" <= character <= "~" or character in '"\\?#@' for character in url):
        raise problem
    return url.rstrip("/")


def _own_kubeconfig() -> Path | None:
    """With `--config`, kube-scheduler heeds neither its `--kubeconfig` nor $KUBECONFIG."""
    usual = "" if os.environ.get("KUBERNETES_SERVICE_HOST") else "~/.kube/config"
    names = (os.environ.get("KUBECONFIG") or usual).split(os.pathsep)
    found = {path for name in names if (path := Path(name).expanduser()).is_file()}
    if len(found) > 1:
        raise InputError(
            "$KUBECONFIG names several files, and kube-scheduler reads one: "
            "give --kubeconfig, or --in-cluster"
        )
    return found.pop() if found else None


def scheduler_config(
    extender_url: Annotated[
        str, typer.Option(metavar="URL", help="Where kube-scheduler reaches `kindred serve`.")
    ] = f"http://{DEFAULT_LISTEN}",
    bind: Annotated[
        bool, typer.Option("--bind", help="Have Kindred bind pods, in place of the scheduler.")
    ] = False,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The scheduler's. Else $KUBECONFIG or ~/.kube/config."),
    ] = None,
    in_cluster: Annotated[
        bool, typer.Option("--in-cluster", help="For a scheduler in a pod: name no kubeconfig.")
    ] = False,
    *,
    scheduler_name: SchedulerName,
) -> None:
    """Print the configuration of a kube-scheduler that has Kindred as its extender."""
    if in_cluster and kubeconfig:
        raise InputError("give --kubeconfig or --in-cluster, not both")
    kubeconfig = None if in_cluster else kubeconfig or _own_kubeconfig()
    print(render(extender_url, bind=bind, name=scheduler_name, kubeconfig=kubeconfig), end="")
