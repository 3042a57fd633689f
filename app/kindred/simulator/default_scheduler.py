"""A model of kube-scheduler 1.34's default profile: its sample of nodes, scores and tie-break.

It leaves out preemption and image locality. benchmarks/simulator_model.py measures its error.
"""

import math
from collections.abc import Sequence
from itertools import chain, zip_longest
from random import Random

import numpy as np
from msgspec.structs import replace

from kindred.model.pod import Pod, PodSpec
from kindred.model.resources import CPU, MEMORY
from kindred.placement import peers
from kindred.placement.node_table import Flags, Floats, Ints
from kindred.simulator.cluster import SimulatedCluster, assumed_for

_TOP = 100
_SPREAD = _NODE_AFFINITY = _POD_AFFINITY = 2
_TAINTS = 3
# The built-in spread constraints, and the owners whose pods get them.
_NODE_SKEW, _ZONE_SKEW = 3, 5
_SPREAD_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "ReplicationController", "Rollout")
_SMALLEST_SAMPLE = 100


class DefaultScheduler:
    def __init__(self, simulated: SimulatedCluster, random: Random) -> None:
        self._simulated, self._ledger, self._random = simulated, simulated.ledger, random
        table = simulated.ledger.table
        zone_of, samples = table.zones
        self._zone_of, self._zones = zone_of, len(samples)
        self._zoned = any(node.zone for node in samples)
        # The scheduler walks the nodes zone by zone in turn, and goes on where it left off.
        by_zone = (np.flatnonzero(table.present & (zone_of == z)) for z in range(len(samples)))
        turns = chain.from_iterable(zip_longest(*by_zone))
        self._order = np.array([row for row in turns if row is not None], np.int64)
        self._start = 0
        count = len(self._order)
        self._sample = max(count * max(50 - count // 125, 5) // 100, _SMALLEST_SAMPLE)
        self._per_unit = 1 / np.maximum(table.capacity[:, :2].T, 1)
        self._soft_taints = any(
            taint.effect == "PreferNoSchedule"
            for n in simulated.nodes.values()
            for taint in n.taints
        )

    def prepare(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        return pods

    def choose(self, pod: Pod, rows: Flags) -> int:
        best = self.best(pod, rows)
        return int(best[int(self._random.random() * len(best))])

    def best(self, pod: Pod, rows: Flags) -> Ints:
        """The rows that share the top score."""
        found, spec = self._sampled(rows), pod.spec
        if len(found) == 1:
            return found
        score = self._resources(spec)[found]
        if (crowding := self._crowding(pod, found)) is not None:
            crowding = np.rint(crowding)
            if most := crowding[crowding.argmax()]:
                score += _SPREAD * ((most + crowding[crowding.argmin()] - crowding) * _TOP // most)
        if spec.node_preferences or self._soft_taints:
            score += self._node_preferences(spec, found)
        if spec.peer_rules or self._ledger.peers.owners:
            score += _POD_AFFINITY * self._pod_affinity(spec, found)
        best: Ints = found[score == score[score.argmax()]]
        return best

    def _sampled(self, rows: Flags) -> Ints:
        if len(self._order) <= self._sample:
            return rows.nonzero()[0]
        order = np.concatenate((self._order[self._start :], self._order[: self._start]))
        hits = rows[order].nonzero()[0]
        if len(hits) > self._sample:
            self._start = (self._start + int(hits[self._sample])) % len(order)
        return order[hits[: self._sample]]

    def _resources(self, spec: PodSpec) -> Floats:
        """NodeResourcesFit's LeastAllocated, plus NodeResourcesBalancedAllocation."""
        requested, assumed = self._ledger.table.requested, self._simulated.assumed
        asked = spec.requests.get(CPU, 0), spec.requests.get(MEMORY, 0)
        cpu = (requested[:, 0] + asked[0]) * self._per_unit[0]
        memory = (requested[:, 1] + asked[1]) * self._per_unit[1]
        # Go truncates whole numbers; the nudge keeps a float from falling just short of one.
        top = _TOP + 1e-9
        balance = np.floor(top - abs(cpu - memory) * (_TOP / 2)) if any(asked) else 0.0
        if not all(asked) or np.count_nonzero(assumed):
            more = (assumed + assumed_for(spec)).T * self._per_unit
            cpu, memory = np.minimum(cpu + more[0], 1), np.minimum(memory + more[1], 1)
        free = np.floor(top - cpu * _TOP) + np.floor(top - memory * _TOP)
        score: Floats = np.floor(free * 0.5) + balance
        return score

    def _crowding(self, pod: Pod, found: Ints) -> Floats | None:
        """PodTopologySpread before it is normalised; None where it tells no nodes apart."""
        ledger = self._ledger
        if own := [rule for rule in pod.spec.peer_rules if rule.kind == "spread"]:
            total = np.zeros(len(found))
            for rule in (rule for rule in own if rule.weight):
                tally = peers.tally(ledger, rule)
                domains = tally.domain_of[found]
                weight = math.log(len(set(domains.tolist())) + 2)
                total += tally.matching[domains] * weight + rule.max_skew - 1
            return total
        counts = ledger.counts.get(pod.workload)
        if not counts or ledger.workloads[pod.workload].kind not in _SPREAD_KINDS:
            return None
        by_row, by_zone = np.zeros(len(self._zone_of)), np.zeros(self._zones)
        node_weight, zones = math.log(len(found) + 2), self._zone_of[found]
        zone_weight = math.log(np.count_nonzero(np.bincount(zones)) + 2) * self._zoned
        for row, count in counts.items():
            by_row[row] = count * node_weight
            by_zone[self._zone_of[row]] += count * zone_weight
        slack = _NODE_SKEW - 1 + (_ZONE_SKEW - 1) * self._zoned
        crowding: Floats = by_row[found] + (by_zone + slack)[zones]
        return crowding

    def _node_preferences(self, spec: PodSpec, found: Ints) -> Floats:
        """NodeAffinity and TaintToleration, each taken from what the production rules count."""
        table = self._ledger.table
        taints = table.preference_penalty(PodSpec(tolerations=spec.tolerations))[found]
        missed = table.preference_penalty(replace(spec, peer_rules=()))[found] - taints
        met = np.rint(sum(one.weight for one in spec.node_preferences) - missed * 100)
        return _NODE_AFFINITY * _normalised(met) - _TAINTS * _normalised(taints)

    def _pod_affinity(self, spec: PodSpec, found: Ints) -> Floats:
        ledger, total = self._ledger, np.zeros(len(found))
        for rule in dict.fromkeys([*spec.peer_rules, *ledger.peers.selecting(spec)]):
            if rule.kind == "spread" or (rule.kind == "anti-affinity" and not rule.weight):
                continue
            domain_of, owners, matching, _ = peers.tally(ledger, rule)
            # A placed pod's required affinity counts with a weight of 1.
            pull = (rule in spec.peer_rules) * rule.weight * matching
            pull += ledger.peers.selects(rule, spec) * (rule.weight or 1) * owners
            total += pull[domain_of[found]] * (1 if rule.kind == "affinity" else -1)
        return _normalised(total - total.min())


def _normalised(score: Floats) -> Floats:
    return np.floor(score * _TOP / (score.max() or 1) + 1e-9)
