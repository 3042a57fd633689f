"""The feature gates that make the newest Kubernetes that can be fetched act like a later one."""

# On by default in 1.35 to 1.37, and read by the API server, the scheduler or a controller that
# the sandbox runs. Those that only serve certificates or stream lists are left out, as is
# MutatingAdmissionPolicy.
_LATER_DEFAULTS = {
    "1.34": (
        "ClearingNominatedNodeNameAfterBinding",
        "ContainerRestartRules",
        "DRAConsumableCapacity",
        "DRADeviceBindingConditions",
        "DRADeviceTaints",
        "DRAExtendedResource",
        "DRAPartitionableDevices",
        "DeploymentReplicaSetTerminatingReplicas",
        "EnvFiles",
        "HPAConfigurableTolerance",
        "HPAScaleToZero",
        "HostnameOverride",
        "ImageVolume",
        "MaxUnavailableStatefulSet",
        "MutableCSINodeAllocatableCount",
        "NominatedNodeNameForExpectation",
        "PodTopologyLabelsAdmission",
        "RelaxedServiceNameValidation",
        "ResourceHealthStatus",
        "StorageCapacityScoring",
    )
}


def gate_flags(kubernetes_version: str, *, api_server: bool = False) -> list[str]:
    """For each part of the control plane. An older version runs as it was released."""
    gates = _LATER_DEFAULTS.get(".".join(kubernetes_version.split(".")[:2]), ())
    flags = [f"--feature-gates={gate}=true" for gate in gates]
    if api_server and "DRADeviceTaints" in gates:
        # With that gate, the scheduler does not start until it can list DeviceTaintRules.
        flags.append("--runtime-config=resource.k8s.io/v1alpha3=true")
    return flags
