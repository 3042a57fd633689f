"""Works out one workload from its owners and its pods."""

from collections import Counter
from itertools import chain, islice

from frozendict import frozendict
from msgspec import Struct

from kindred.model.pod import STATIC, PodSpec
from kindred.model.selectors import Labels
from kindred.model.workload import Workload
from kindred.sources.kubernetes.claims.index import Claims
from kindred.sources.kubernetes.decode.admission import Admission
from kindred.sources.kubernetes.decode.config import ConfigRefs
from kindred.sources.kubernetes.decode.declarations import NONE, Declared
from kindred.sources.kubernetes.decode.owners import Owner, Template
from kindred.sources.kubernetes.decode.pods import (
    APP_LABELS,
    DEPLOYMENT_HASH,
    REVISION_LABELS,
    ROLLOUT_HASH,
    PodRecord,
    Ref,
    Shape,
)
from kindred.sources.kubernetes.decode.requests import largest
from kindred.sources.kubernetes.decode.specs import changed
from kindred.sources.kubernetes.namesakes import rank

# How many unlike pods of a workload are compared. It bounds the work for each pod event.
MAX_SHAPES = 64
# Likewise its ReplicaSets or Jobs, for each event of theirs.
MAX_OWNERS = 100
# Of those, the Jobs that have ended or are suspended, which only show a template.
MAX_IDLE_JOBS = 10


class Facts(Struct, frozen=True):
    """All that the graph needs to know of a workload."""

    labels: tuple[Labels, ...]
    declared: Declared
    config_refs: tuple[ConfigRefs, ...]


def presumed_owner(record: PodRecord) -> Ref:
    """A pod's top owner, going by the pod alone."""
    owner, labels = record.shape.owner, record.shape.spec.labels
    if owner is None:
        app = labels.get(APP_LABELS[0]) or labels.get(APP_LABELS[1])
        kind = "Node" if record.pins.reason == STATIC else "Pod"
        return Ref(kind, app, "v1") if app else Ref(kind, record.name, "v1", record.uid)
    if owner.kind == "ReplicaSet":
        name, _, suffix = owner.name.rpartition("-")
        if name and suffix == labels.get(DEPLOYMENT_HASH):
            return Ref("Deployment", name)
        if name and suffix == labels.get(ROLLOUT_HASH):
            return Ref("Rollout", name, "argoproj.io/v1alpha1")
    return owner


class _Rollout(Struct, frozen=True):
    replicas: int
    template: Template | None
    # Of the next pod, if known.
    revision: str = ""
    outdated: frozenset[str] = frozenset()


class Group:
    """The objects that make up one workload."""

    __slots__ = (
        "_admitted",
        "_seen",
        "count",
        "key",
        "live",
        "owners",
        "pods",
        "replicas_are_pods",
        "template",
    )

    def __init__(self, key: str) -> None:
        self.key = key
        self.owners: dict[tuple[str, str], Owner] = {}
        self.pods: dict[str, PodRecord] = {}
        # The pods that are not terminating.
        self.live: Counter[Shape] = Counter()
        self.count = 0
        self.replicas_are_pods = True
        # Of its next pod, as of the last `derive`.
        self.template: Template | None = None
        # The last real pod's spec, with the template and revision for which it holds.
        self._seen: tuple[object, PodSpec] | None = None
        self._admitted: tuple[Template, PodSpec] | None = None

    def swap(self, uid: str, new: PodRecord | None) -> bool:
        """Add, change or remove a pod. Returns whether more than their number may have changed."""
        old = self.pods.get(uid)
        if new:
            self.pods[uid] = new
        else:
            del self.pods[uid]
        before = old.shape if old and not old.terminating else None
        after = new.shape if new and not new.terminating else None
        if before is after:
            return not self.live
        matters = False
        self.count += (after is not None) - (before is not None)
        if after:
            self.live[after] += 1
            matters |= self.live[after] == 1
        if before:
            self.live[before] -= 1
            if not self.live[before]:
                del self.live[before]
                matters = True
        return matters

    def put_owner(self, owner: Owner) -> None:
        """Over the limit, the one that has been unchanged longest goes, an idle one first."""
        self.owners.pop(owner.ref[:2], None)
        self.owners[owner.ref[:2]] = owner
        idle = [key for key, each in self.owners.items() if each.parent and not each.replicas]
        too_many_idle = owner.ref.kind == "Job" and len(idle) > MAX_IDLE_JOBS
        if too_many_idle or len(self.owners) > MAX_OWNERS:
            children = (key for key, each in self.owners.items() if each.parent)
            del self.owners[next(chain(idle, children))]

    def samples(self) -> list[PodRecord]:
        """Enough of its pods to show each owner that they name."""
        wanted = {shape.owner for shape in islice(self.live, MAX_SHAPES)}
        found: list[PodRecord] = []
        for record in self.pods.values():
            if not found or record.shape.owner in wanted:
                found.append(record)
                wanted.discard(record.shape.owner)
            if not wanted:
                break
        return found

    def forget_admission(self) -> None:
        self._seen = self._admitted = None

    def derive(self, admission: Admission, claims: Claims) -> tuple[Workload, Facts]:
        top = self._top()
        children = sorted(
            (each for each in self.owners.values() if each.parent),
            key=lambda each: (each.sequence, each.replicas > 0, each.ref.name),
        )
        shapes = list(islice(self.live, MAX_SHAPES))
        if not shapes and not self.owners:
            shapes = [next(iter(self.pods.values())).shape]
        if top:
            ref = top.ref
        elif children and children[-1].parent:
            ref = children[-1].parent
        else:
            refs = map(
                presumed_owner,
                islice(self.pods.values(), MAX_SHAPES if any(s.owner for s in shapes) else 1),
            )
            ref = min(refs, key=lambda each: (each.kind == "Pod", each))
        self.replicas_are_pods = not self.owners or ref.kind == "DaemonSet"
        rollout = self._rollout(ref, top, children, shapes)
        self.template = rollout.template

        sources = [each for each in (top, children[-1] if children else None) if each]
        facts = self._facts(sources, shapes)
        spec = self._next_spec(rollout, shapes, admission)
        return Workload(
            key=self.key,
            replicas=self.count if self.replicas_are_pods else rollout.replicas,
            spec=claims.next_spec(self, top or (sources[0] if sources else None), spec),
            kind=ref.kind,
            outdated=rollout.outdated,
            max_share=facts.declared.max_share,
            pinned=bool(facts.declared.pinned),
            resource_class=facts.declared.resource_class,
            failure=max((o.failure for o in self.owners.values() if o.replicas), default=""),
            uid=ref.uid,
            first_ordinal=top.first_ordinal if top else 0,
            api_version=ref.api_version,
            min_ready_seconds=max((each.min_ready_seconds for each in sources), default=0),
            single=top.single if top else "has no known template",
            max_replicas=top.max_replicas if top else 0,
        ), facts

    def _top(self) -> Owner | None:
        tops = (each for each in self.owners.values() if not each.parent)
        return min(tops, key=lambda each: rank(each.ref.kind), default=None)

    def _rollout(
        self, ref: Ref, top: Owner | None, children: list[Owner], shapes: list[Shape]
    ) -> _Rollout:
        replicas = sum(
            o.replicas for o in self.owners.values() if not o.parent or o.ref.kind == "Job"
        )
        template = top.template if top else None
        running = {shape.revision for shape in shapes if shape.owner and shape.revision}
        sets = [each for each in children if each.ref.kind == "ReplicaSet"]
        if top and ref.kind == "StatefulSet" and top.revision and not top.unobserved:
            outdated = set() if top.holding else running - {top.revision}
            return _Rollout(replicas, template, top.revision, frozenset(outdated))
        if not sets:
            return _Rollout(replicas, template or (children[-1].template if children else None))

        current = _current_set(top, sets)
        if top is None and current:
            wanted = current.parent_replicas
            replicas += sum(each.replicas for each in sets) if wanted is None else wanted
        # Without sequence numbers nothing says that one ReplicaSet replaces another.
        replacing = not top.holding if top else sets[-1].sequence > 0
        old = {
            each.revision
            for each in sets
            if replacing and each is not current and (each.replicas or each.revision in running)
        }
        if current is None:
            return _Rollout(replicas, template, "", frozenset(old - {""}))
        outdated = old - {"", current.revision}
        return _Rollout(
            replicas, current.template or template, current.revision, frozenset(outdated)
        )

    def _facts(self, sources: list[Owner], shapes: list[Shape]) -> Facts:
        if sources and (template := sources[0].template):
            return Facts((_lasting(template.labels),), sources[0].declared, (template.refs,))
        if len(sources) == 2 and (template := sources[1].template):
            # A Rollout may borrow its template from a Deployment.
            declared = sources[0].declared.over(sources[1].declared)
            return Facts((_lasting(template.labels),), declared, (template.refs,))
        declared = sources[0].declared if sources else NONE
        # Sorted, so that the order in which pods arrive decides nothing.
        for each in sorted({shape.declared for shape in shapes}, key=repr):
            declared = declared.over(each)
        labels = {_lasting(shape.spec.labels) for shape in shapes}
        config_refs = {shape.refs for shape in shapes}
        return Facts(
            tuple(sorted(labels, key=hash)), declared, tuple(sorted(config_refs, key=hash))
        )

    def _next_spec(self, rollout: _Rollout, shapes: list[Shape], admission: Admission) -> PodSpec:
        """A real pod shows what admission adds to the template, so it is believed first."""
        namespace, template = self.key.partition("/")[0], rollout.template
        specs = {
            admitted_spec(shape, admission)
            for shape in shapes
            if (shape.owner or not template)
            and shape.revision not in rollout.outdated
            and (rollout.revision in ("", shape.revision) or not template)
        }
        era = (template and template.fingerprint, rollout.revision)
        seen = self._seen[1] if self._seen and self._seen[0] == era else None
        if specs:
            spec = next(iter(specs))
            if len(specs) > 1:
                requests = frozendict(sorted(largest(each.requests for each in specs).items()))
                specs = {changed(each, requests=requests) for each in specs}
                spec = seen if seen in specs and seen else min(specs, key=repr)
            self._seen = era, spec
            return spec
        if seen:
            return seen
        if template is None:
            return PodSpec(namespace)
        if self._admitted is None or self._admitted[0] != template:
            self._admitted = template, admission.admit(template.spec, namespace, template.labels)
        return self._admitted[1]


def admitted_spec(shape: Shape, admission: Admission) -> PodSpec:
    if shape.unadmitted is None:
        return shape.spec
    return admission.admit(shape.unadmitted, shape.spec.namespace, shape.spec.labels)


def _current_set(top: Owner | None, sets: list[Owner]) -> Owner | None:
    """The ReplicaSet that makes the next pod. None while it has yet to be created."""
    newest = sets[-1]
    if top is None:
        # An aborted Argo rollout scales its newest ReplicaSet down and goes back.
        return next((each for each in reversed(sets) if each.replicas), newest)
    if top.template is None or newest.sequence > top.sequence > 0:
        return newest
    # A rollback takes up an old ReplicaSet, whose number is raised only later.
    for each in reversed(sets):
        if each.template and each.template.fingerprint == top.template.fingerprint:
            return each
    # With `Recreate`, the new ReplicaSet comes only once the old one's pods are gone.
    awaited = top.unobserved or not newest.replicas
    return None if awaited and not top.holding else newest


def _lasting(labels: Labels) -> Labels:
    if not any(key in labels for key in REVISION_LABELS):
        return labels
    return frozendict({key: value for key, value in labels.items() if key not in REVISION_LABELS})
