"""Workloads: sets of interchangeable replicas."""

from msgspec import Struct

from kindred.model.pod import Pod, PodSpec
from kindred.model.resources import ResourceClass


class Autoscaler(Struct, frozen=True):
    """A HorizontalPodAutoscaler, or the KEDA ScaledObject that makes one."""

    name: str
    # The key of the workload that it scales.
    target: str
    max_replicas: int
    kind: str = "HorizontalPodAutoscaler"


class Workload(Struct, frozen=True):
    # `namespace/name` of the top owner, or `namespace/kind/name` if another kind has that key.
    key: str
    # How many pods it asks for now, whether or not they exist yet.
    replicas: int
    # What its next pod will look like.
    spec: PodSpec
    # "Pod" for pods that have no owner.
    kind: str = "Deployment"
    # Revisions that a rollout is replacing. One that is not listed counts as current.
    outdated: frozenset[str] = frozenset()
    # None means the cluster's default.
    max_share: float | None = None
    pinned: bool = False
    # From the label; it overrides the measured class.
    resource_class: ResourceClass | None = None
    uid: str = ""
    api_version: str = "apps/v1"
    min_ready_seconds: int = 0
    # Of a StatefulSet's pods.
    first_ordinal: int = 0
    # Replicas that a ResourceQuota bars, and that were therefore taken off `replicas`.
    over_quota: int = 0
    over_quota_why: str = ""
    # Why its controller cannot create a pod, in the controller's words.
    failure: str = ""
    autoscaler: Autoscaler | None = None
    # Why its template may not bear more replicas, or empty. Completes "It ...".
    single: str = ""
    # Set only for a search that moves running pods: how many may end up on spot nodes.
    max_on_spot: int | None = None
    # The most pods that its autoscaler or its schedule may ask for.
    max_replicas: int = 0
    # True while its namespace's label gives it to Kindred, and False once that label is gone.
    claimed: bool | None = None

    @property
    def peak_replicas(self) -> int:
        return max(self.replicas, self.max_replicas)

    @property
    def desired(self) -> int:
        """The owner's own `spec.replicas`."""
        return self.replicas + self.over_quota

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


def is_current(pod: Pod, workload: Workload | None) -> bool:
    """Whether a pod counts as a replica. Others hold room, but attract nobody."""
    return not pod.terminating and (workload is None or pod.revision not in workload.outdated)


def is_available(pod: Pod, workload: Workload, now: float) -> bool:
    """As its controller counts it, with a second to spare: `ready_at` is rounded down."""
    wait = workload.min_ready_seconds
    return pod.ready and not pod.terminating and (not wait or now > pod.ready_at + wait + 1)
