"""What in a pod's own manifest keeps it on its node.

The lists name what is understood, so a field or a volume that Kubernetes adds later keeps a pod
still until it is listed here.
"""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from msgspec import Raw, Struct, field, json

from kindred.model.pod import DAEMON, STATIC
from kindred.sources.kubernetes.decode import wire

LOCAL_DATA = "local data"

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each means the same on every node, or is a hard rule that placement follows.
_POD_FIELDS = _words("""
    activeDeadlineSeconds affinity automountServiceAccountToken containers dnsConfig dnsPolicy
    enableServiceLinks ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers
    hostname hostnameOverride imagePullSecrets initContainers nodeName nodeSelector os overhead
    preemptionPolicy priority priorityClassName readinessGates resources restartPolicy
    runtimeClassName schedulerName schedulingGates securityContext serviceAccount
    serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
    terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes
""")
_CONTAINER_FIELDS = _words("""
    args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports
    readinessProbe resizePolicy resources restartPolicy restartPolicyRules securityContext
    startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices
    volumeMounts workingDir
""")
# Any node can mount these. A claim is judged by what it is bound to.
_PORTABLE = _words("configMap downwardAPI image nfs persistentVolumeClaim projected secret")
# Their contents stay on the node, or end with the pod.
_LOCAL = ("emptyDir", "ephemeral", "hostPath")
# The `emptyDir`s that injectors add, and fill anew in each pod.
_INJECTED = _words("""
    istio-envoy istio-data workload-socket credential-socket workload-certs
    linkerd-proxy-init-xtables-lock linkerd-identity-end-entity
    consul-connect-inject-data kuma-init-tmp kuma-sidecar-tmp dapr-*unix-domain-socket
    opentelemetry-auto-instrumentation* otel-apache-* otel-nginx-*
    datadog-auto-instrumentation* elastic-apm-agent newrelic-instrumentation
""")
_EMPTY = (b"null", b"[]", b"{}", b'""')


class Pins(NamedTuple):
    reason: str = ""
    # The name of each volume that pins the pod unless the user calls it scratch, and why.
    volumes: tuple[tuple[str, str], ...] = ()

    def given(self, scratch: Sequence[str]) -> str:
        """Why the pod stays, or the empty string. `scratch` are names or shell patterns."""
        kept = (why for name, why in self.volumes if not _matches(name, tuple(scratch)))
        return self.reason or next(kept, "")


_FREE = Pins()


class _Status(Struct, rename="camel"):
    extended_resource_claim_status: Raw = Raw(b"null")


class _Pod(Struct):
    spec: dict[str, Raw] = {}
    status: _Status = field(default_factory=_Status)


_pod = json.Decoder(_Pod).decode
_objects = json.Decoder(list[dict[str, Raw]] | None).decode


def pins_of(pod: wire.Pod, raw: bytes | Raw, owner_kind: str) -> Pins:
    meta = pod.metadata
    if "kubernetes.io/config.mirror" in meta.annotations or (
        not owner_kind and any(each.kind == "Node" for each in meta.owner_references)
    ):
        return Pins(STATIC)
    if owner_kind == "DaemonSet":
        return Pins(DAEMON)
    whole = _pod(raw)
    if reason := _annotated(meta.annotations) or next(_unmodelled(whole), ""):
        return Pins(reason)
    volumes = tuple(_volumes(pod, whole)) if pod.spec.volumes else ()
    return Pins("", volumes) if volumes else _FREE


def _annotated(annotations: Mapping[str, str]) -> str:
    if annotations.get(_SAFE_TO_EVICT) == "false":
        return f"annotation {_SAFE_TO_EVICT}"
    if annotations.get(_DO_NOT_DISRUPT, "false") != "false":
        return f"annotation {_DO_NOT_DISRUPT}"
    return f"annotation {_NO_EVICTION}" if _NO_EVICTION in annotations else ""


def _unmodelled(pod: _Pod) -> Iterator[str]:
    others = _others(pod.spec, _POD_FIELDS)
    if "resourceClaims" in others or bytes(pod.status.extended_resource_claim_status) not in _EMPTY:
        yield "a device claim"
    yield from (f"the field spec.{name}, which Kindred does not know" for name in others)
    for part in ("containers", "initContainers"):
        for container in (part in pod.spec and _objects(pod.spec[part])) or ():
            for name in _others(container, _CONTAINER_FIELDS):
                yield f"the container field {name}, which Kindred does not know"
            if bytes(container.get("imagePullPolicy", b"")) == b'"Never"':
                yield "imagePullPolicy: Never, so other nodes may lack its image"


def _volumes(pod: wire.Pod, whole: _Pod) -> Iterator[tuple[str, str]]:
    annotations = pod.metadata.annotations
    safe = annotations.get(_SAFE_TO_EVICT) == "true"
    listed = {v.strip() for v in annotations.get(f"{_SAFE_TO_EVICT}-local-volumes", "").split(",")}
    for volume, fields in zip(pod.spec.volumes, _objects(whole.spec["volumes"]) or (), strict=True):
        name = volume.name
        # The API server makes a volume without a source an `emptyDir`.
        kinds = (kind for kind in fields if kind != "name" and bytes(fields[kind]) != b"null")
        if (kind := min(kinds, default="emptyDir")) in _PORTABLE:
            continue
        if kind == "emptyDir" and (
            (volume.empty_dir and volume.empty_dir.medium) or _matches(name, _INJECTED)
        ):
            continue
        if kind not in _LOCAL:
            yield name, f"the {kind} volume {name}, which other nodes may not mount"
        elif not (safe or name in listed):
            yield name, f"{LOCAL_DATA} in the volume {name}"


def _others(fields: Mapping[str, Raw], known: frozenset[str]) -> list[str]:
    return sorted(name for name in fields.keys() - known if bytes(fields[name]) not in _EMPTY)


@lru_cache(maxsize=4096)
def _matches(name: str, patterns: frozenset[str] | tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
