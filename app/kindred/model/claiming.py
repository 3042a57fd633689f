"""Which pods the chart's webhook and admission policy give to Kindred's scheduler."""

from collections.abc import Collection, Mapping

from msgspec import Struct

DEFAULT_SCHEDULER = "default-scheduler"
# "enabled" on a Namespace gives its pods to Kindred, and "disabled" on a pod exempts it.
SCHEDULE_KEY = "kindred/schedule"


class Claiming(Struct, frozen=True):
    """The same rule as `kindred.claimed` in the chart's templates/_helpers.tpl."""

    scheduler: str = "kindred"
    # The pods that bring Kindred back must never wait for it.
    own_namespace: str = ""

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        system = namespace in ("kube-system", self.own_namespace)
        return labels.get(SCHEDULE_KEY) == "enabled" and not system

    def claims(
        self,
        *,
        namespace: str,
        namespace_labels: Mapping[str, str],
        labels: Mapping[str, str],
        scheduler: str = "",
        node: str = "",
        owners: Collection[str] = (),
    ) -> bool:
        """Of a pod as it is submitted. `owners` are the kinds of its owners."""
        return (
            self.covers(namespace, namespace_labels)
            and labels.get(SCHEDULE_KEY) != "disabled"
            and scheduler in ("", DEFAULT_SCHEDULER)
            and not node
            and "DaemonSet" not in owners
        )
