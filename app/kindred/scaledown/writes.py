"""The annotations that one workload's pods lack, and the patch that sets each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from frozendict import frozendict

from kindred.model.claiming import DEFAULT_SCHEDULER
from kindred.model.node import Node
from kindred.scaledown.costs import assign_costs
from kindred.scaledown.locality import Traffic
from kindred.scaledown.order import MARGIN, Replica, keep_order
from kindred.sources.kubernetes.decode.deletion_cost import COST, MARK, DeletionCost, mark
from kindred.sources.kubernetes.decode.pods import PodRecord, Ref

JSON_PATCH = "application/json-patch+json"
_READ_THE_COST = ("ReplicaSet", "ReplicationController")
_ANNOTATIONS = "/metadata/annotations"
# What it is worth to free room that a new pod will need, as a share of a replica's traffic.
_BEFORE_A_ROLLOUT, _IN_A_ROLLOUT = 2.5 * MARGIN, 2.0


class Write(NamedTuple):
    namespace: str
    name: str
    uid: str
    old: DeletionCost
    # None takes Kindred's cost back.
    value: int | None

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}?fieldManager=kindred"

    def patch(self) -> list[dict[str, object]]:
        """It fails on another pod of that name, and on a cost that was set since `old` was seen."""
        new = {COST: str(self.value), MARK: mark(self.uid, self.value)}
        steps: list[tuple[str, str, object]] = [("test", "/metadata/uid", self.uid)]
        if self.old.annotated:
            steps += [("test", _pointer(COST), str(self.old.value) if self.old.ours else None)]
            verb = "remove" if self.value is None else "add"
            steps += [(verb, _pointer(key), text) for key, text in new.items()]
        else:
            steps += [("test", _ANNOTATIONS, None), ("add", _ANNOTATIONS, new)]
        return [{"op": op, "path": path, "value": value} for op, path, value in steps]


def writes_for(
    pods: Iterable[PodRecord],
    nodes: Mapping[str, Node],
    *,
    scheduler: str,
    outdated: frozenset[str],
    max_share: float | None,
    traffic: Callable[[], Traffic],
    claimed: bool | None = None,
    room: Mapping[str, int] = frozendict(),
) -> Iterator[Write]:
    """Each ReplicaSet ranks only its own pods. Those to keep longest are written first.

    A pod that is not ready goes first whatever its cost, so it is left out, with the cost it has.
    Past a node's `room`, a rollout's new pod can take a slot only after an old one has gone.
    """
    if claimed is False:
        for pod in pods:
            if pod.deletion_cost.ours and not pod.terminating:
                yield Write(pod.shape.spec.namespace, pod.name, pod.uid, pod.deletion_cost, None)
        return
    schedulers = (scheduler, DEFAULT_SCHEDULER) if claimed else (scheduler,)
    sets: defaultdict[Ref, list[PodRecord]] = defaultdict(list)
    for pod in pods:
        owner = pod.shape.owner
        if owner and owner.kind in _READ_THE_COST and pod.node and not pod.terminating:
            sets[owner].append(pod)
    ready = {owner: [pod for pod in some if pod.ready] for owner, some in sets.items()}
    new = [p.node for some in ready.values() for p in some if p.shape.revision not in outdated]
    for owner, some in ready.items():
        ours = {
            pod.uid: pod
            for pod in some
            if pod.shape.spec.scheduler in schedulers and not pod.deletion_cost.foreign
        }
        if len(some) < 2 or not ours:
            continue
        foreign = {
            p.uid: p.deletion_cost.value or 0 for p in sets[owner] if p.deletion_cost.foreign
        }
        staying = [pod.node for pod in some if foreign.get(pod.uid, 0) > 0]
        freeing = _BEFORE_A_ROLLOUT
        if some[0].shape.revision in outdated:
            # The old pods to keep are those that the new ones do not cover yet.
            staying, freeing = staying + new, _IN_A_ROLLOUT
        order = keep_order(
            [Replica(pod.uid, pod.node, pod.deletion_cost.value) for pod in ours.values()],
            nodes,
            max_share=max_share,
            traffic=traffic(),
            staying=staying,
            room=room,
            freeing=freeing,
        )
        costs = assign_costs([one.cost for one in order], foreign.values())
        for place, one in enumerate(order):
            if (value := costs[place] if costs else None) != one.cost:
                pod = ours[one.uid]
                yield Write(pod.shape.spec.namespace, pod.name, pod.uid, pod.deletion_cost, value)


def _pointer(key: str) -> str:
    return f"{_ANNOTATIONS}/{key.replace('/', '~1')}"
