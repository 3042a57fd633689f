"""Decodes the objects that own pods: Deployments, ReplicaSets, Jobs and their like."""

from typing import Annotated

from frozendict import frozendict
from msgspec import Meta, Raw, Struct, ValidationError, field, json

from kindred.model.errors import InputError
from kindred.model.pod import NODE_NAME_FIELD
from kindred.model.selectors import Labels
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.autoscalers import KEDA_MAX_REPLICAS
from kindred.sources.kubernetes.decode.config import ConfigRefs, parse_config_refs
from kindred.sources.kubernetes.decode.declarations import Declared, declared
from kindred.sources.kubernetes.decode.pods import (
    REVISION_LABELS,
    Ref,
    claims_of,
    ephemeral_claims,
    owner_of,
    revision_of,
)
from kindred.sources.kubernetes.decode.proxies import Proxy, proxy_of
from kindred.sources.kubernetes.decode.requests import Demand, Resize, count
from kindred.sources.kubernetes.decode.verdicts import condition_message
from kindred.sources.kubernetes.decode.volumes import Claim, claim_of

_Count = Annotated[int, Meta(ge=0, lt=1 << 31)]
_MAKE_JOBS = ("CronJob", "ScaledJob")
_JOB_ENDED = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


class Template(Struct, frozen=True):
    labels: Labels
    spec: wire.PodSpec
    refs: ConfigRefs
    claims: tuple[str, ...]
    ephemeral: tuple[tuple[str, Claim], ...]
    # Equal for a Deployment and the ReplicaSet made from it.
    fingerprint: int


class Owner(Struct, frozen=True):
    ref: Ref
    namespace: str
    # The Deployment, Rollout, CronJob or ScaledJob above a ReplicaSet or Job.
    parent: Ref | None
    replicas: int
    template: Template | None
    declared: Declared
    # What its next pod's revision label will be, if known.
    revision: str
    # Rises with every rollout and rollback of a Deployment or Rollout.
    sequence: int
    # For a ReplicaSet, how many replicas its parent wants in all.
    parent_replicas: int | None
    # Its controller leaves old pods alone: it is paused, partitioned or updated on delete.
    holding: bool
    # Its controller has yet to see the latest spec.
    unobserved: bool
    min_ready_seconds: int
    first_ordinal: int
    # A StatefulSet's claim templates, each with the key of the claim for its last replica.
    last_claims: tuple[tuple[str, Claim], ...]
    single: str
    proxy: Proxy | None = None
    failure: str = ""
    # The most pods that the Jobs of a CronJob or ScaledJob have at once.
    max_replicas: int = 0

    @property
    def top(self) -> Ref:
        return self.parent or self.ref

    @property
    def key(self) -> str:
        """The `namespace/name` of the workload that it is part of."""
        return f"{self.namespace}/{self.top.name}"


class _RollingUpdate(wire.Wire):
    partition: int = 0


class _UpdateStrategy(wire.Wire):
    type: str = ""
    rolling_update: _RollingUpdate = field(default_factory=_RollingUpdate)


class _Strategy(wire.Wire):
    type: str = ""


class _Ordinals(wire.Wire):
    start: _Count = 0


class _Spec(wire.Wire):
    replicas: _Count = 1
    template: Raw = Raw()
    paused: bool = False
    min_ready_seconds: _Count = 0
    update_strategy: _UpdateStrategy = field(default_factory=_UpdateStrategy)
    strategy: _Strategy = field(default_factory=_Strategy)
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    parallelism: _Count = 1
    completions: _Count | None = None
    suspend: bool = False
    job_template: "_Owner | None" = None
    job_target_ref: "_Spec | None" = None
    min_replica_count: _Count = 0
    max_replica_count: _Count = KEDA_MAX_REPLICAS
    volume_claim_templates: tuple[wire.Claim, ...] = ()


class _Status(wire.Wire):
    # Argo Rollouts writes it as text.
    observed_generation: int | str = 0
    update_revision: str = ""
    succeeded: int = 0
    # A count for a Job, a list for a CronJob.
    active: int | list[wire.Wire] = 0
    conditions: tuple[wire.Condition, ...] = ()


class _Owner(wire.Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class _Template(wire.Object):
    spec: wire.PodSpec = field(default_factory=wire.PodSpec)


class _RawSpec(wire.Wire):
    spec: Raw = Raw()


def decode_owner(kind: str, api_version: str, raw: bytes | Raw) -> tuple[str, Owner]:
    owner = json.decode(raw, type=_Owner)
    meta, spec, status = owner.metadata, owner.spec, owner.status
    own = declared(meta.labels, meta.annotations)
    source, path = spec.template, "spec.template"
    if job := spec.job_template:
        own = own.over(declared(job.metadata.labels, job.metadata.annotations))
        source, path = job.spec.template, "spec.jobTemplate.spec.template"
    elif spec.job_target_ref:
        source, path = spec.job_target_ref.template, "spec.jobTargetRef.template"
    template = None
    if source:
        try:
            template, from_template = _template(source, meta.namespace)
        except ValidationError as error:
            raise ValidationError(str(error).replace("`$", f"`$.{path}")) from None
        except InputError as error:
            raise InputError(f"{path}.spec.{error}") from None
        own = own.over(from_template)
    parent = owner_of(meta)
    # An operator's resource may own several unlike workloads, so the climb stops below it.
    if parent and kind != "ReplicaSet" and not (kind == "Job" and parent.kind in _MAKE_JOBS):
        parent = None
    strategy = spec.update_strategy
    failing = any(each.type == "ReplicaFailure" for each in status.conditions)
    last = f"{meta.name}-{spec.ordinals.start + spec.replicas - 1}"
    return meta.key, Owner(
        ref=Ref(kind, meta.name, api_version, meta.uid),
        namespace=meta.namespace,
        parent=parent,
        replicas=_replicas(kind, owner),
        template=template,
        declared=own,
        revision=status.update_revision or (revision_of(template.labels) if template else ""),
        sequence=_rollout_number(meta, "revision") or 0,
        parent_replicas=_rollout_number(meta, "desired-replicas"),
        holding=spec.paused or strategy.type == "OnDelete" or strategy.rolling_update.partition > 0,
        unobserved=str(status.observed_generation) != str(meta.generation),
        min_ready_seconds=spec.min_ready_seconds,
        last_claims=tuple(
            (f"{meta.namespace}/{each.metadata.name}-{last}", claim_of(each))
            for each in spec.volume_claim_templates
        ),
        single=_single(spec, template),
        failure=condition_message(raw, "ReplicaFailure", "True") if failing else "",
        proxy=proxy_of(template.labels, source) if template and not parent else None,
        first_ordinal=spec.ordinals.start,
        max_replicas=_most_job_pods(spec),
    )


def _template(raw: Raw, namespace: str) -> tuple[Template, Declared]:
    template = json.decode(raw, type=_Template)
    meta, spec = template.metadata, template.spec
    # A bad quantity is refused now, while its object can be named.
    count(spec, Demand(), Resize())
    if spec.node_name:
        # Such pods bypass the scheduler, and can only ever be on that node.
        term = wire.NodeTerm(
            match_fields=(wire.Expression(NODE_NAME_FIELD, "In", (spec.node_name,)),)
        )
        spec.affinity = wire.Affinity(wire.NodeAffinity(wire.NodeSelector((term,))))
    labels = frozendict({k: v for k, v in meta.labels.items() if k not in REVISION_LABELS})
    whole_spec = bytes(json.decode(raw, type=_RawSpec).spec)
    return Template(
        frozendict(meta.labels),
        spec,
        parse_config_refs(raw, namespace),
        claims_of(spec, namespace),
        ephemeral_claims(spec),
        hash((labels, frozendict(meta.annotations), whole_spec)),
    ), declared(meta.labels, meta.annotations)


def _single(spec: _Spec, template: Template | None) -> str:
    if spec.strategy.type == "Recreate":
        return "has the strategy Recreate"
    for volume in template.spec.volumes if template else ():
        # A lone pod may keep its state in an `emptyDir`, as a small Redis often does.
        scratch = volume.empty_dir and spec.replicas < 2
        if scratch or volume.persistent_volume_claim or volume.ephemeral or volume.host_path:
            return f"has the volume {volume.name}"
    return ""


def _replicas(kind: str, owner: _Owner) -> int:
    spec, status = owner.spec, owner.status
    if owner.metadata.deletion_timestamp or kind in ("CronJob", "DaemonSet"):
        return 0
    if kind == "ScaledJob":
        # In a cluster its Jobs count.
        return 0 if owner.metadata.uid else spec.min_replica_count * _at_once(spec.job_target_ref)
    if kind != "Job":
        return spec.replicas
    if spec.suspend or any(c.type in _JOB_ENDED and c.status == "True" for c in status.conditions):
        return 0
    if spec.completions is not None:
        return max(0, min(spec.parallelism, spec.completions - status.succeeded))
    # A work queue starts no more pods once one has succeeded.
    return (
        status.active if status.succeeded and isinstance(status.active, int) else spec.parallelism
    )


def _most_job_pods(spec: _Spec) -> int:
    """A CronJob's runs are taken not to overlap."""
    if spec.job_template:
        return 0 if spec.suspend else _at_once(spec.job_template.spec)
    return spec.max_replica_count * _at_once(spec.job_target_ref)


def _at_once(job: _Spec | None) -> int:
    if job is None:
        return 0
    return job.parallelism if job.completions is None else min(job.parallelism, job.completions)


def _rollout_number(meta: wire.Metadata, name: str) -> int | None:
    for prefix in ("deployment.kubernetes.io", "rollout.argoproj.io"):
        text = meta.annotations.get(f"{prefix}/{name}", "")
        if text.isascii() and text.isdigit() and len(text) < 10:
            return int(text)
    return None
