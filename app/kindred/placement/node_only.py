"""Services with `internalTrafficPolicy: Local`, which drop a call from a node with no endpoint.

kube-scheduler does not know this rule, so it is kept apart from `fit`.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kindred.model.plan import Plan
from kindred.model.pod import NODE_NAME_FIELD, PeerRule, Pod, PodSpec
from kindred.model.selectors import equal_to
from kindred.model.workload import is_current
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags, Ints


class Link(NamedTuple):
    """Each pod of the caller needs a pod of any of the targets on its node."""

    caller: str
    service: str
    targets: list[str]


def links_from(ledger: Ledger, key: str) -> list[Link]:
    targets: dict[str, list[str]] = {}
    for edge in ledger.node_only.get(key, ()):
        if edge.source == key:
            targets.setdefault(edge.service, []).append(edge.target)
    return [Link(key, service, keys) for service, keys in targets.items()]


def links_to(ledger: Ledger, key: str) -> Iterator[Link]:
    for edge in ledger.node_only.get(key, ()):
        if edge.target == key:
            yield from (each for each in links_from(ledger, edge.source) if key in each.targets)


def standing(ledger: Ledger, key: str, plan: Plan) -> Ints:
    """Higher on the rows where a new pod finds its endpoints, and then where callers lack it."""
    table, rank = ledger.table, cut_off(ledger, key).astype(np.int64)
    for link in links_from(ledger, key):
        served = _rows(ledger, (p for p in _placed(ledger, link.targets) if not p.terminating))
        planned = (name for target in link.targets for name in plan.placement.get(target, ()))
        served[[table.rows[name] for name in planned if name in table.rows]] = True
        rank += 2 * served
    return rank


def cut_off(ledger: Ledger, key: str) -> Flags:
    """The rows with a caller of the workload, and no endpoint that will outlast a rollout."""
    rows = np.zeros(len(ledger.table), np.bool_)
    for link in links_to(ledger, key):
        served = _current_rows(ledger, link.targets)
        rows[list(ledger.counts.get(link.caller, {}).keys() - served)] = True
    return rows


def lacking(ledger: Ledger, pod: Pod) -> Link | None:
    """A link for which a running pod has no endpoint, though other nodes have."""
    for link in links_from(ledger, pod.workload):
        nodes = {each.node for each in _placed(ledger, link.targets) if not each.terminating}
        if nodes and pod.node not in nodes:
            return link
    return None


def open_to_move(ledger: Ledger, pod: Pod) -> Flags:
    """The rows to which a running pod can move without cutting anyone off."""
    rows = np.full(len(ledger.table), not _last_for(ledger, pod, ()))
    for _, served in _served(ledger, pod.workload, ()):
        rows &= served
    return rows


def move_refusal(ledger: Ledger, pod: Pod, node: str, leaving: Collection[Pod]) -> str:
    """Why the pod may not move to the node while those pods leave too, or the empty string."""
    gone = {each.uid for each in leaving}
    if link := _last_for(ledger, pod, gone):
        return f"{link.caller} on {pod.node} would lose the node-only Service {link.service}"
    for link, served in _served(ledger, pod.workload, gone):
        if not served[ledger.table.rows[node]]:
            return f"{node} has no ready endpoint of the node-only Service {link.service}"
    return ""


def pin(ledger: Ledger) -> None:
    """Before a search that moves running pods: marks those that have to stay."""
    links = {key: _in_force(ledger, key) for key in sorted(ledger.node_only)}
    for link in (link for own in links.values() for link in own):
        needed = {pod.node for pod in _placed(ledger, [link.caller])}
        endpoints = (pod for pod in _placed(ledger, link.targets) if _is_current(ledger, pod))
        for pod in sorted(endpoints, key=lambda pod: (not pod.ready, not pod.immovable, pod.uid)):
            if pod.node in needed:
                needed.remove(pod.node)
                _keep(ledger, pod, link)
    # A caller that is cut off already is better left there than left with no node at all.
    tried = []
    for key, own in links.items():
        served = [_current_rows(ledger, link.targets) for link in own]
        for pod in _placed(ledger, [key]):
            row = ledger.table.rows[pod.node]
            unmet = [link for link, rows in zip(own, served, strict=True) if row not in rows]
            if unmet and not pod.immovable:
                rows = feasible(ledger, with_rules(ledger, pod.spec, own))
                if rows.any():
                    tried.append(pod)
                    ledger.place(pod, ledger.table.names[int(rows.argmax())])
                else:
                    _keep(ledger, pod, unmet[0])
    for pod in tried:
        ledger.put_pod(pod)


def binding_links(ledger: Ledger, coming: Collection[str]) -> dict[str, list[Link]]:
    """For those of the workloads to be placed that are callers: the links that can be kept."""
    found: dict[str, list[Link]] = {}

    def waits_for(key: str, other: str) -> bool:
        seen, frontier = {key}, [key]
        while frontier:
            more = {t for link in found.get(frontier.pop(), ()) for t in link.targets} - seen
            seen |= more
            frontier += more
        return other in seen

    for key in sorted(ledger.node_only.keys() & set(coming)):
        for link in links_from(ledger, key):
            # Of workloads that need each other, one has to come first.
            if any(
                t in ledger.counts or (t in coming and not waits_for(t, key)) for t in link.targets
            ):
                found.setdefault(key, []).append(link)
    return found


def with_rules(ledger: Ledger, spec: PodSpec, links: Iterable[Link]) -> PodSpec:
    """The links as required affinities, which every strategy keeps."""
    return replace(spec, peer_rules=(*spec.peer_rules, *(_rule(ledger, link) for link in links)))


def _rule(ledger: Ledger, link: Link) -> PeerRule:
    """An affinity for the labels that all targets have, which include the Service's selector."""
    specs = {ledger.workloads[key].spec for key in link.targets if key in ledger.workloads}
    specs.update(pod.spec for pod in _placed(ledger, link.targets) if _is_current(ledger, pod))
    labels = set.intersection(*(set(spec.labels.items()) for spec in specs))
    selector, namespace = equal_to(dict(labels)), link.service.partition("/")[0]
    return PeerRule("affinity", NODE_NAME_FIELD, selector, (namespace,), service=link.service)


def _in_force(ledger: Ledger, key: str) -> list[Link]:
    return [link for link in links_from(ledger, key) if any(map(ledger.size, link.targets))]


def _keep(ledger: Ledger, pod: Pod, link: Link) -> None:
    why = pod.immovable or f"the node-only Service {link.service}"
    ledger.put_pod(replace(pod, immovable=why))


def _current_rows(ledger: Ledger, keys: Iterable[str]) -> set[int]:
    return {row for key in keys for row in ledger.counts.get(key, ())}


def _is_current(ledger: Ledger, pod: Pod) -> bool:
    return is_current(pod, ledger.workloads.get(pod.workload))


def _served(ledger: Ledger, key: str, gone: Collection[str]) -> Iterator[tuple[Link, Flags]]:
    """A Service with no pod at all leaves nothing to be cut off from."""
    for link in links_from(ledger, key):
        if pods := _placed(ledger, link.targets):
            yield link, _rows(ledger, (pod for pod in pods if _serves(ledger, pod, gone)))


def _last_for(ledger: Ledger, pod: Pod, gone: Collection[str]) -> Link | None:
    """A link whose callers on the pod's node, or on their way to it, have no other endpoint."""
    for link in links_to(ledger, pod.workload):
        others = (each for each in _placed(ledger, link.targets, pod.node) if each.uid != pod.uid)
        if _placed(ledger, [link.caller], pod.node) and not any(
            _serves(ledger, each, gone) for each in others
        ):
            return link
    return None


def _serves(ledger: Ledger, pod: Pod, gone: Collection[str]) -> bool:
    moving = pod.uid in gone or pod.placeholder_uid in ledger.pods
    return pod.ready and _is_current(ledger, pod) and not moving


def _placed(ledger: Ledger, keys: Iterable[str], node: str = "") -> list[Pod]:
    pods = (pod for key in keys for pod in ledger.members.get(key, {}).values())
    return [pod for pod in pods if pod.node and node in ("", pod.node)]


def _rows(ledger: Ledger, pods: Iterable[Pod]) -> Flags:
    rows = np.zeros(len(ledger.table), np.bool_)
    rows[[ledger.table.rows[pod.node] for pod in pods]] = True
    return rows
