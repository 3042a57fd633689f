"""Turns a board, or a part of one, into the kernel's arrays."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from kindred.model.plan import Placement
from kindred.model.pod import PeerRule, PodSpec
from kindred.placement import nesting, peers, rules
from kindred.placement.flow_costs import zone_labels
from kindred.placement.flows import Traffic, traffic_of
from kindred.placement.node_table import Ints
from kindred.placement.peer_index import CURRENT, PeerIndex
from kindred.placement.ports import exclusive_sets
from kindred.placement.routing import ROUNDING
from kindred.placement.spread import on_spot, spot_cap, spread_caps
from kindred.placement.weights import PREFERENCE, unplaced_costs, weights_of
from kindred.planner.kernel import state as k
from kindred.planner.kernel.anneal import set_firmness
from kindred.planner.service_arrays import service_arrays
from kindred.planner.steering_arrays import steer
from kindred.planner.task import Board

_KINDS = {"anti-affinity": k.ANTI_AFFINITY, "affinity": k.AFFINITY, "spread": k.SPREAD}


class Problem:
    """The demands of `keys`, to be placed on the ledger's `rows`. All else stays as it is."""

    def __init__(self, board: Board, keys: Sequence[str], rows: Ints) -> None:
        self._board, self._ledger = board, board.ledger
        self._weights = weights_of(board.ledger)
        zone_of, _ = board.ledger.table.zones
        # By zone, so that a scan over the nodes prices each zone once.
        self._rows = rows[np.argsort(zone_of[rows], kind="stable")]
        self._node_of = {int(row): n for n, row in enumerate(self._rows)}
        self._keys = list(keys)
        self._specs = [board.demands[key].spec for key in keys]
        traffic = traffic_of(board.ledger, dict.fromkeys(keys))
        edges = [edge for key in keys for edge in board.ledger.edges_of.get(key, ())]
        partners = {end for edge in edges for end in (edge.source, edge.target)}
        self._index = {key: w for w, key in enumerate([*keys, *sorted(partners - set(keys))])}

        self._workloads = np.zeros(len(self._index), k.WORKLOAD)
        counts, zone_counts, home, pods = self._pods()
        free, needs = self._room()
        movable = np.concatenate([np.arange(w["first"], w["fixed"]) for w in self._workloads])
        nodes = self._nodes(free, len(movable))
        replicas = {key: board.demands[key].replicas for key in keys}
        self.state = k.State(
            head=self._head(),
            nodes=nodes,
            workloads=self._workloads,
            pods=pods,
            slots=np.zeros(nodes["first"][-1] + len(movable) + k.MAX_MOVED, np.int64),
            free=free,
            needs=needs,
            counts=counts,
            zone_counts=zone_counts,
            within_caps=self._checkpoints(),
            home=home,
            penalties=self._penalties(),
            edges=self._edges(traffic),
            closeness=self._weights.closeness,
            **service_arrays(board.ledger, traffic.flows, replicas, self._rows, self._workloads),
            **self._peer_rules(),
            order=movable,
            journal=np.zeros((k.MAX_MOVED, 3), np.int64),
            cell=np.zeros((k.MAX_MOVED, 2), np.int64),
        )
        self._describe(free, needs)
        if board.steering:
            steer(self.state, board, self._keys, self._rows, traffic.flows)
        set_firmness(self.state, np.inf)
        self.state.head["cost"] = 0

    def nodes_in(self, placement: Placement) -> Ints:
        """For each pod, the node that a placement gives it, or NOWHERE."""
        nodes = np.full(len(self.state.pods), k.NOWHERE, np.int64)
        table = self._ledger.table
        for key, load in zip(self._keys, self._workloads, strict=False):
            staying, wanted = self._ledger.counts.get(key, {}), []
            for name, count in placement.get(key, {}).items():
                if (row := table.rows.get(name, -1)) in self._node_of:
                    wanted += [self._node_of[row]] * (count - staying.get(row, 0))
            wanted = wanted[: load["fixed"] - load["first"]]
            nodes[load["first"] : load["first"] + len(wanted)] = wanted
        return nodes

    def placed(self, state: k.State) -> dict[str, dict[str, int]]:
        """The replicas that the state adds to the board."""
        added = (state.counts - self.state.counts).T
        placed: dict[str, dict[str, int]] = {}
        for w, n in zip(*added.nonzero(), strict=True):
            name = self._ledger.table.names[self._rows[n]]
            placed.setdefault(self._keys[w], {})[name] = int(added[w, n])
        return placed

    def _head(self) -> k.Array:
        weights, head = self._weights, np.zeros(1, k.HEAD)
        head["zone_traffic"] = weights.zone_traffic / weights.node_traffic
        head["zoned"] = len(weights.closeness) > 1
        head["measured"] = bool(self._ledger.load.nodes)
        head["priced"] = weights.node_price.any()
        head["max_endpoint_load"] = self._ledger.policy.max_endpoint_load + ROUNDING
        head["ceiling"] = self._ledger.policy.ceiling
        for name in ("graded", "overload", "utilization_balance", "class_clash"):
            head[name] = getattr(weights, name)
        # Zones that share a label also need the sums over pairs of zones.
        labels = zone_labels(self._ledger)
        head["graded"] |= len(set(labels.tolist())) < len(labels)
        return head

    def _pods(self) -> tuple[k.Array, k.Array, k.Array, k.Array]:
        zone_of, _ = self._ledger.table.zones
        counts = np.zeros((len(self._rows), len(self._index)), np.int32)
        zone_counts = np.zeros((len(self._weights.closeness), len(self._index)), np.int32)
        home = np.zeros_like(counts)
        owner: list[int] = []
        where: list[int] = []
        bounds = []
        for key, w in self._index.items():
            first = len(where)
            if w < len(self._keys):
                where += [k.NOWHERE] * self._board.demands[key].replicas
                for name, count in self._board.homes.get(key, {}).items():
                    if (row := self._ledger.table.rows.get(name, -1)) in self._node_of:
                        home[self._node_of[row], w] = count
            fixed = len(where)
            for row, count in sorted(self._ledger.counts.get(key, {}).items()):
                zone_counts[zone_of[row], w] += count
                if row in self._node_of:
                    counts[self._node_of[row], w] = count
                    where.append(self._node_of[row])
            owner += [w] * (len(where) - first)
            bounds.append((first, fixed, len(where)))
        loads = self._workloads
        loads["first"], loads["fixed"], loads["end"] = np.array(bounds).T
        pods = np.zeros(len(where), k.POD)
        pods["workload"], pods["node"], pods["home"] = owner, where, k.NOWHERE
        for w in map(int, np.flatnonzero(home.any(axis=0))):
            first, fixed, _ = bounds[w]
            (rows,) = home[:, w].nonzero()
            homes = rows.repeat(np.maximum(home[rows, w] - counts[rows, w], 0))[: fixed - first]
            pods["home"][first : first + len(homes)] = homes
        return counts, zone_counts, home, pods

    def _checkpoints(self) -> k.Array:
        shape = len(self._keys), len(self._weights.closeness), nesting.CHECKPOINTS
        within = np.zeros(shape, np.int32)
        for w, key in enumerate(self._keys):
            load = self._workloads[w]
            for c, point in enumerate(nesting.checkpoints(self._ledger, key)):
                load["node_caps"][c], load["zone_caps"][c] = point.node_cap, point.zone_cap
                within[w, :, c], load["spare"][c] = nesting.within_caps(self._ledger, key, point)
                load["checkpoints"] += 1
        return within

    def _room(self) -> tuple[k.Array, k.Array]:
        table = self._ledger.table
        demands = [rules.demands(spec) for spec in self._specs]
        names = [n for n, k in table.columns.items() if k < 3 or any(n in d for d in demands)]
        free = (table.capacity - table.requested)[self._rows][:, [table.columns[n] for n in names]]
        needs = np.array([[demand.get(name, 0) for name in names] for demand in demands], float)
        # Pods whose host ports clash share a made-up resource, of which each node has one.
        replicas = [self._board.demands[key].replicas for key in self._keys]
        sets = [s for s in exclusive_sets(self._specs) if sum(replicas[w] for w in s) > 1]
        needs = np.pad(needs, ((0, 0), (0, len(sets))))
        for column, members in enumerate(sets, len(names)):
            needs[list(members), column] = 1
        free = np.hstack((np.maximum(free, 0), np.ones((len(free), len(sets)))))
        return np.ascontiguousarray(free), needs

    def _nodes(self, free: k.Array, movable: int) -> k.Array:
        table, rows = self._ledger.table, self._rows
        nodes = np.zeros(len(rows), k.NODE)
        nodes["zone"], nodes["spot"] = table.zones[0][rows], table.spot[rows]
        # A node is overfull for a moment while a move is in hand.
        room = np.minimum(free[:, 2] + k.MAX_MOVED, movable)
        nodes["first"] = np.cumsum(room) - room
        nodes["price"] = self._weights.node_price[rows] * (table.tenants[rows] == 0)
        nodes["balance"] = self._weights.balance[rows]
        nodes["top"] = table.requested[rows, :3] + free[:, :3]
        for name in ("utilization", "utilization_per_unit", "classed"):
            nodes[name] = getattr(table, name)[rows]
        return nodes

    def _describe(self, free: k.Array, needs: k.Array) -> None:
        ledger, loads = self._ledger, self._workloads[: len(self._keys)]
        missing = unplaced_costs(workload.spec.priority for workload in ledger.workloads.values())
        sizes = np.array([ledger.size(key) for key in self._keys])
        spreads = np.array([ledger.max_share(key) != 1 for key in self._keys])
        loads["unit"], loads["move"] = 1 / sizes, self._weights.move
        caps = np.array([spread_caps(ledger, key) for key in self._keys])
        loads["node_cap"], loads["zone_cap"] = caps.T
        loads["spot_left"] = [spot_cap(ledger, key) - on_spot(ledger, key) for key in self._keys]
        loads["crowding"] = self._weights.crowding / sizes**2 * spreads
        loads["missing"] = [missing[ledger.workloads[key].spec.priority] for key in self._keys]
        loads["bulk"] = (needs / np.maximum(free.mean(axis=0), 1)).max(axis=1)
        loads["kind"] = [ledger.class_of(key) for key in self._keys]
        loads["use"] = [ledger.use_of(*pair) for pair in zip(self._keys, self._specs, strict=True)]
        self.state.head["missing"] = loads["missing"] @ (loads["fixed"] - loads["first"])

    def _penalties(self) -> k.Array:
        table = self._ledger.table
        classes: dict[object, int] = {}
        costs: list[k.Array] = []
        for w, spec in enumerate(self._specs):
            blocked = table.blocked(spec)
            number = classes.setdefault((rules.node_demands(spec), *blocked), len(classes))
            if number == len(costs):
                cost = PREFERENCE * table.preference_penalty(spec)
                cost[blocked] = cost[~table.allowed(spec)] = np.inf
                costs.append(cost[self._rows])
            self._workloads["preference_class"][w] = number
        return np.array(costs)

    def _edges(self, traffic: Traffic) -> k.Array:
        ledger = self._ledger
        pairs = {id(edge): "even" if even else "local" for edge, even in traffic.pairs}
        routings = pairs | {id(e): flow.routings[0] for flow in traffic.flows for e in flow.calls}
        records: list[tuple[Any, ...]] = []
        for key, load in zip(self._keys, self._workloads, strict=False):
            edges = sorted(
                ledger.edges_of.get(key, ()), key=lambda e: (id(e) not in pairs, -e.weight)
            )
            # Drawn by the root of their weight, so that light edges get their turn too.
            reach, total = 0.0, sum(edge.weight**0.5 for edge in edges)
            load["first_edge"] = len(records)
            load["end_pair"] = len(records) + sum(id(edge) in pairs for edge in edges)
            for edge in edges:
                partner = edge.partner_of(key)
                routing = routings[id(edge)]
                reach += edge.weight**0.5 / total
                weight, unit = (
                    edge.weight * self._weights.node_traffic,
                    1 / max(ledger.size(partner), 1),
                )
                evens = routing != "local", routing == "even"
                records.append((self._index[partner], *evens, weight, unit, reach))
            load["end_edge"] = len(records)
        return np.array(records, k.EDGE)

    def _peer_rules(self) -> dict[str, k.Array]:
        """Every rule that a movable pod carries or is selected by, with its pods that stay put."""
        ledger = self._ledger
        # A required spread constraint counts different nodes for different pods.
        found: dict[tuple[PeerRule, object], tuple[PodSpec, set[int]]] = {}
        movable, alike = PeerIndex(), defaultdict[PodSpec, list[int]](list)
        movable.namespaces = ledger.peers.namespaces
        for w, spec in enumerate(self._specs):
            movable.count(spec, 0, CURRENT, 1)
            alike[spec].append(w)
            own = peers.rules_of(spec)
            for rule in peers.rules_about(ledger, spec):
                scope = (
                    rules.node_demands(spec) if rule.kind == "spread" and not rule.weight else None
                )
                _, owners = found.setdefault((rule, scope), (spec, set()))
                if rule in own:
                    owners.add(w)
        records = np.zeros(len(found), k.RULE)
        domains = np.zeros((len(found), len(self._rows)), np.int32)
        tallies, size = [np.zeros(0, k.TALLY)], 0
        links: list[list[tuple[int, bool, bool]]] = [[] for _ in self._specs]
        for r, ((rule, _), (spec, owners)) in enumerate(found.items()):
            tally = peers.tally(ledger, rule, spec)
            counted = np.unique(tally.domain_of[tally.domain_of > 0])
            here = tally.domain_of[self._rows]
            domains[r] = np.where(here > 0, size + np.searchsorted(counted, here), -1)
            part = np.zeros(len(counted), k.TALLY)
            part["matching"] = tally.matching[counted]
            # A running pod no longer cares for its required affinity or spread.
            if rule.weight or rule.kind == "anti-affinity":
                part["owners"], part["both"] = tally.owners[counted], tally.both[counted]
            tallies.append(part)
            weight, enough = PREFERENCE * rule.weight / 100, len(counted) >= rule.min_domains
            records[r] = _KINDS[rule.kind], weight, size, size + len(part), rule.max_skew, enough, 0
            size += len(part)
            selected = {w for other in movable.selected_by(rule) for w in alike[other]}
            for w in selected | owners:
                links[w].append((r, w in owners, w in selected))
        loads, lengths = self._workloads[: len(links)], [len(own) for own in links]
        loads["end_link"] = np.cumsum(lengths)
        loads["first_link"] = loads["end_link"] - lengths
        return {
            "rules": records,
            "links": np.array([link for own in links for link in own], k.LINK),
            "domains": domains,
            "tallies": np.concatenate(tallies, dtype=k.TALLY),
        }
