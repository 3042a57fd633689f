"""What the running service asks of a command's moves."""

from msgspec import Struct
from msgspec.structs import asdict, replace

from kindred.model.pod import Pod
from kindred.placement.ledger import Ledger
from kindred.placement.objective import PARTS
from kindred.placement.policy import Goal, Policy, RoutingChoice
from kindred.rebalance.checks import worsens_spread
from kindred.rebalance.draft import Draft

# An explicit share up to this is at least as strict as the default rule.
_DEFAULT_SHARE = 1 / 3


class ServiceRules(Struct, frozen=True, kw_only=True):
    """The fields of the service's policy that a command follows. They are stored."""

    goal: Goal
    routing: RoutingChoice
    manage_routing: bool
    max_share: float | None
    max_endpoint_load: float
    ceiling: float

    @classmethod
    def of(cls, policy: Policy) -> "ServiceRules":
        return cls(**{name: getattr(policy, name) for name in cls.__struct_fields__})

    def applied_to(self, own: Policy) -> Policy:
        """What the command leaves at its default is the service's. It may only tighten a limit."""
        default, theirs = Policy(), asdict(self)
        given = {n: getattr(own, n) for n in theirs if getattr(own, n) != getattr(default, n)}
        limits = {
            "max_share": self.max_share or _DEFAULT_SHARE,
            "max_endpoint_load": self.max_endpoint_load,
            "ceiling": self.ceiling,
        }
        kept = {name: value for name, value in given.items() if name not in limits}
        kept |= {n: given[n] for n in limits if n in given and given[n] <= limits[n]}
        return replace(own, **theirs | kept)


def objection(trial: Ledger, pod: Pod, node: str) -> str:
    """Why the service would have to undo this move, or the empty string."""
    table = trial.table
    if (row := table.rows.get(node)) is None or not table.nodes[row]:
        return f"it knows no node {node}"
    if worsens_spread(trial, pod, node):
        return "it would break the service's spread rule"
    gains = Draft(trial, {}).options(pod).gains[:, row]
    if trial.load.nodes and gains[PARTS.index("contention")] < 0:
        added = trial.use_of(pod.workload, pod.spec) * table.utilization_per_unit[row]
        if (table.utilization[row] + added > trial.policy.ceiling).any():
            return f"{node} would be over the service's ceiling"
    return ""
