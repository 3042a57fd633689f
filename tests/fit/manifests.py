"""Random manifests that use every field which admission or a filter plugin reads."""

from kindred.sandbox import objects

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
POD_NAME = "statefulset.kubernetes.io/pod-name"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NAMESPACES = ("plain", "ranged", "bounded")
DRIVERS = ("disk.example.com", "ebs.csi.aws.com", "lvm.example.com")
# The first comes from a device plugin, the second from ResourceSlices too.
DONGLE, GPU = "example.com/dongle", "example.com/gpu"
NODES = [f"n{number}" for number in range(10)]
_APPS, _ZONES = ("web", "db", "cache"), ("a", "b", "c")
_TAINTS = ("team", "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_CLASSES = ("zonal", "anywhere", "local", "lvm", "at-once")
_VERSIONS = {
    "v1": "LimitRange PersistentVolume PersistentVolumeClaim Pod",
    "node.k8s.io/v1": "RuntimeClass",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "StorageClass CSINode CSIDriver CSIStorageCapacity VolumeAttachment",
    "resource.k8s.io/v1": "DeviceClass ResourceSlice ResourceClaim ResourceClaimTemplate",
}


def manifest(kind, key, *, metadata=None, **fields):
    namespace, _, name = key.rpartition("/")
    names = {"name": name} | ({"namespace": namespace} if namespace else {})
    [version] = (version for version, kinds in _VERSIONS.items() if kind in kinds.split())
    return {"apiVersion": version, "kind": kind, "metadata": names | (metadata or {}), **fields}


def as_deployment(pod):
    template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
    names = {field: pod["metadata"][field] for field in ("name", "namespace")}
    return {"kind": "Deployment", "metadata": names, "spec": {"template": template}}


def node_selector(key, *values):
    expression = {"key": key, "operator": "In", "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


def device_class(name, expression, resource=None):
    spec = {"selectors": [{"cel": {"expression": expression}}], "extendedResourceName": resource}
    return manifest("DeviceClass", name, spec=spec)


def resource_slice(node, devices, **more):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.example.com", "nodeName": node, "pool": pool, "devices": devices}
    return manifest("ResourceSlice", node, spec=spec | more)


def wants(device_class, count):
    request = {"name": "r", "exactly": {"deviceClassName": device_class, "count": count}}
    return {"devices": {"requests": [request]}}


class World:
    """`objects` grows with the claims and volumes of each pod that is drawn."""

    def __init__(self, random):
        self.random, self.objects = random, []
        self._claims = {namespace: [] for namespace in NAMESPACES}
        # The claims that only a controller could bind, and that a plan expects to be bound.
        self.unbound = set()
        self.objects += [objects.namespace(n, labels={"tier": self.one("xy")}) for n in NAMESPACES]
        self._admission()
        self._storage_classes()
        self._device_classes()
        for name in NODES:
            self._node(name)

    def one(self, choices):
        return self.random.choice(choices)

    def odds(self, share):
        return self.random.random() < share

    def some(self, share, make, most=2):
        return [make() for _ in range(self.random.randint(1, most))] if self.odds(share) else []

    def add(self, kind, key, **fields):
        self.objects.append(manifest(kind, key, **fields))

    def _admission(self):
        defaults = {"type": "Container", "default": {"cpu": "900m"}}
        defaults["defaultRequest"] = {"memory": self.one(("256Mi", "1Gi"))}
        self.add("LimitRange", "ranged/defaults", spec={"limits": [defaults]})
        each = {"type": "Container", "min": {"cpu": "200m"}, "max": {"memory": "2Gi"}}
        bounds = [each, {"type": "Pod", "max": {"memory": "5Gi"}}]
        if self.odds(0.3):
            each["maxLimitRequestRatio"] = {"memory": "4"}
        self.add("LimitRange", "bounded/bounds", spec={"limits": bounds})
        self.add("PriorityClass", "high", value=100, globalDefault=self.odds(0.5))
        self.add(
            "RuntimeClass",
            "sandboxed",
            handler="kata",
            overhead={"podFixed": {"cpu": "1", "memory": "512Mi"}},
            scheduling={
                "nodeSelector": {"disk": "ssd"},
                "tolerations": [{"key": "team", "operator": "Exists"}],
            },
        )

    def _storage_classes(self):
        late = {"volumeBindingMode": "WaitForFirstConsumer"}
        zones = {"key": ZONE, "values": self.random.sample(_ZONES, 2)}
        self.add(
            "StorageClass",
            "zonal",
            metadata={"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            provisioner=DRIVERS[0],
            allowedTopologies=[{"matchLabelExpressions": [zones]}],
            **late,
        )
        self.add("StorageClass", "anywhere", provisioner="kubernetes.io/aws-ebs", **late)
        self.add("StorageClass", "local", provisioner="kubernetes.io/no-provisioner", **late)
        self.add("StorageClass", "lvm", provisioner=DRIVERS[2], **late)
        self.add("StorageClass", "at-once", provisioner=DRIVERS[0])
        self.add("CSIDriver", DRIVERS[2], spec={"storageCapacity": True})

    def _device_classes(self):
        ours = "device.driver == 'gpu.example.com'"
        new = "device.attributes['gpu.example.com'].model == 'new'"
        large = "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0"
        self.objects += [device_class("gpu", f"{ours} && {new}", GPU), device_class("large", large)]
        for namespace in NAMESPACES:
            for name, count in (("gpu", 2), ("large", 1)):
                spec = {"spec": wants(name, count)}
                self.add("ResourceClaimTemplate", f"{namespace}/{name}", spec=spec)

    def _node(self, name):
        labels = {"disk": self.one(("ssd", "ssd", "hdd")), "cores": str(self.random.randint(1, 9))}
        if self.odds(0.7):
            labels["rack"] = self.one("1234")
        if self.odds(0.15):
            labels[BETA_ZONE] = self.one(_ZONES)
        effects = ("NoSchedule", "NoExecute", "NoExecute", "PreferNoSchedule")
        taints = [
            {"key": key, "value": self.one(("", "red")), "effect": self.one(effects)}
            for key in _TAINTS
            if self.odds(0.13)
        ]
        # 1.34 alone ignores the slices of a node that lists none of a resource.
        extra = {DONGLE: self.one("012")} | ({GPU: "1"} if self.odds(0.25) else {})
        node = objects.node(
            name,
            cpu=self.one(("3", "5", "8")),
            memory=self.one(("6Gi", "12Gi")),
            zone=self.one(_ZONES) if self.odds(0.85) else "",
            labels=labels,
            taints=taints,
            resources={k: v for k, v in extra.items() if self.odds(0.7)}
            | {
                # With DRAExtendedResource, 1.34 alone ignores huge pages where a node has none.
                "hugepages-2Mi": self.one(("2Mi", "8Mi")),
                "pods": self.one(("3", "110", "110")),
                "ephemeral-storage": self.one(("2Gi", "9Gi")),
            },
        )
        if self.odds(0.1):
            # With the taint that the node controller adds.
            cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
            node["spec"] = {"unschedulable": True, "taints": [*taints, cordon]}
        self.objects.append(node)
        self._node_storage(name)
        if devices := self.some(0.7, self._device, most=4):
            devices = [each | {"name": f"d{number}"} for number, each in enumerate(devices)]
            self.objects.append(resource_slice(name, devices))
            if self.odds(0.4):
                self._allocate(name, "d0")

    def _node_storage(self, name):
        drivers = [
            {"name": each, "nodeID": name, "allocatable": {"count": self.one((0, 1, 1, 2, 3))}}
            for each in DRIVERS
            if self.odds(0.7)
        ]
        migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
        self.add("CSINode", name, metadata={"annotations": migrated}, spec={"drivers": drivers})
        if self.odds(0.7):
            self.add(
                "CSIStorageCapacity",
                f"plain/{name}",
                storageClassName="lvm",
                nodeTopology={"matchLabels": {HOST: name}},
                **{self.one(("capacity", "maximumVolumeSize")): self.one(("2Gi", "20Gi"))},
            )
        if self.odds(0.6):
            self._volume(
                f"free-{name}",
                {"disk": self.one(("ssd", "hdd"))},
                "Available",
                storageClassName="local",
                local={"path": "/data"},
                nodeAffinity={"required": node_selector(HOST, name)},
            )
        if self.odds(0.2):
            self._volume(f"left-{name}", {}, "Released", **self._csi(f"left-{name}", DRIVERS[0]))
            source = {"persistentVolumeName": f"left-{name}"}
            spec = {"attacher": DRIVERS[0], "nodeName": name, "source": source}
            self.add("VolumeAttachment", name, spec=spec)

    def _device(self):
        return {
            "attributes": {"model": {"string": self.one(("new", "new", "old"))}},
            "capacity": {"memory": {"value": self.one(("16Gi", "80Gi"))}},
            "taints": self.some(0.15, lambda: {"key": "broken", "effect": "NoSchedule"}, most=1),
        }

    def _allocate(self, node, device):
        result = {"request": "r", "driver": "gpu.example.com", "pool": node, "device": device}
        field = {"key": "metadata.name", "operator": "In", "values": [node]}
        allocation = {
            "devices": {"results": [result]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [field]}]},
        }
        status = {"allocation": allocation}
        self.add("ResourceClaim", f"plain/on-{node}", spec=wants("gpu", 1), status=status)

    def _csi(self, name, driver):
        return {"csi": {"driver": driver, "volumeHandle": name}}

    def _volume(self, name, labels, phase, **spec):
        size = {
            "capacity": {"storage": self.one(("2Gi", "20Gi"))},
            "accessModes": ["ReadWriteOnce"],
        }
        fields = {"metadata": {"labels": labels}, "spec": size | spec, "status": {"phase": phase}}
        self.add("PersistentVolume", name, **fields)

    def _claim_spec(self, storage_class, mode="ReadWriteOnce"):
        size = {"requests": {"storage": self.one(("1Gi", "5Gi"))}}
        spec = {"accessModes": [mode], "resources": size, "storageClassName": storage_class}
        if storage_class == "local" and self.odds(0.3):
            spec["selector"] = {"matchLabels": {"disk": "ssd"}}
        return spec

    def _claim(self, namespace, *, bound):
        if self._claims[namespace] and self.odds(0.35):
            return self.one(self._claims[namespace])
        name, metadata = f"claim-{len(self.objects)}", {}
        if bound:
            mode = self.one(("ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"))
            spec = self._claim_spec("", mode) | {"volumeName": name}
            metadata = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
            zones = "__".join(self.random.sample(_ZONES, self.one((1, 2))))
            labels = {self.one((ZONE, BETA_ZONE)): zones} if self.odds(0.3) else {}
            source = self._csi(name, self.one(DRIVERS[:2]))
            if self.odds(0.3):
                source["nodeAffinity"] = {"required": node_selector(ZONE, *zones.split("__"))}
            self._volume(name, labels, "Bound", **source)
            self._claims[namespace].append(name)
        else:
            spec = self._claim_spec(self.one((*_CLASSES, None)))
            if spec["storageClassName"] == "at-once":
                self.unbound.add(name)
            elif self.odds(0.1):
                metadata = {"annotations": {"volume.kubernetes.io/selected-node": self.one(NODES)}}
        self.add("PersistentVolumeClaim", f"{namespace}/{name}", metadata=metadata, spec=spec)
        return name

    def _volumes(self, namespace, running):
        found = []
        for number in range(self.one((0, 0, 0, 1, 1, 2))):
            if self.odds(0.15):
                disk = self.one("12")
                found.append(
                    self.one(
                        (
                            {"awsElasticBlockStore": {"volumeID": f"vol-{disk}"}},
                            {"gcePersistentDisk": {"pdName": disk, "readOnly": self.odds(0.6)}},
                        )
                    )
                )
            elif not running and self.odds(0.15):
                template = {"spec": self._claim_spec(self.one(("zonal", "lvm", None)))}
                found.append({"ephemeral": {"volumeClaimTemplate": template}})
            else:
                name = self._claim(namespace, bound=running or self.odds(0.4))
                missing = not running and self.odds(0.03)
                found.append({"persistentVolumeClaim": {"claimName": name + "-gone" * missing}})
            found[number]["name"] = f"v{number}"
        return found

    def _container(self, name, running):
        requests, limits = {}, {}
        for resource, (small, large) in {
            "cpu": (("100m", "300m", "0.7"), ("800m", "1500m")),
            "memory": (("200Mi", "1G"), ("1Gi", "2Gi", "3Gi")),
        }.items():
            requests |= {resource: self.one(small)} if self.odds(0.6) else {}
            limits |= {resource: self.one(large)} if self.odds(0.25) else {}
        if self.odds(0.08):
            requests["ephemeral-storage"] = "1500Mi"
        if self.odds(0.04):
            requests["memory"], limits["hugepages-2Mi"] = "200Mi", "4Mi"
        if self.odds(0.12):
            # A running pod's devices would need a claim, which only the scheduler makes.
            limits[DONGLE if running else self.one((DONGLE, GPU, GPU))] = self.one("112")
        resources = {"requests": requests, "limits": limits}
        return {"name": name, "image": "pause", "resources": resources}

    def _labels_selector(self):
        key, values = self.one((("app", _APPS), ("app", _APPS), ("track", "12")))
        operator = self.one(("In", "In", "NotIn", "Exists", "DoesNotExist"))
        expression = {"key": key, "operator": operator}
        if operator.endswith("In"):
            expression["values"] = self.random.sample(values, self.one((1, 2)))
        usual = [{"matchLabels": {"app": self.one(_APPS)}}] * 4
        return self.one([*usual, *[{"matchExpressions": [expression]}] * 3, {}, None])

    def _term(self, *, running):
        term = {"topologyKey": self.one((HOST, HOST, ZONE, "rack"))}
        term["labelSelector"] = selector = self._labels_selector()
        if not running and self.odds(0.1):
            term["labelSelector"] = {"matchLabels": {POD_NAME: f"running-{self.one('0369')}"}}
        elif selector and "matchLabels" in selector and self.odds(0.3):
            term[self.one(("matchLabelKeys", "mismatchLabelKeys"))] = ["track"]
        if self.odds(0.3):
            term["namespaces"] = self.random.sample(NAMESPACES, 2)
        if self.odds(0.4):
            by_name = {"kubernetes.io/metadata.name": self.one(NAMESPACES)}
            term["namespaceSelector"] = {"matchLabels": self.one(({}, {"tier": "x"}, by_name))}
        return term

    def _spread(self, key):
        spread = {
            "topologyKey": key,
            "maxSkew": self.one((1, 1, 2)),
            "whenUnsatisfiable": "DoNotSchedule" if self.odds(0.85) else "ScheduleAnyway",
            "labelSelector": self._labels_selector(),
            "nodeAffinityPolicy": self.one(("Honor", "Ignore", None)),
            "nodeTaintsPolicy": self.one(("Honor", "Ignore", None)),
        }
        if spread["whenUnsatisfiable"] == "DoNotSchedule" and self.odds(0.3):
            spread["minDomains"] = self.one((2, 3, 4))
        if "matchLabels" in (spread["labelSelector"] or ()) and self.odds(0.3):
            spread["matchLabelKeys"] = ["track"]
        return spread

    def _node_term(self):
        if self.odds(0.15):
            field = {"key": "metadata.name", "operator": self.one(("In", "NotIn"))}
            return {"matchFields": [field | {"values": [self.one(NODES)]}]}
        choices = (
            {"key": ZONE, "operator": self.one(("In", "NotIn")), "values": [self.one(_ZONES)]},
            {"key": "rack", "operator": self.one(("Exists", "DoesNotExist"))},
            {"key": "cores", "operator": self.one(("Gt", "Lt")), "values": [self.one("357")]},
        )
        return {"matchExpressions": self.some(0.95, lambda: self.one(choices))}

    def _toleration(self):
        key = self.one((*_TAINTS, "team", "node.kubernetes.io/unschedulable", ""))
        value = {"value": self.one(("", "red"))} if key and self.odds(0.5) else {}
        operator = self.one(("Equal", None)) if value else "Exists"
        effect = self.one(("", "", "NoSchedule", "NoExecute"))
        return {"key": key, "operator": operator, "effect": effect, **value}

    def _rules(self, running):
        affinity = {}
        if terms := self.some(0.2, self._node_term):
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
        for kind, share in (("podAffinity", 0.2), ("podAntiAffinity", 0.1 if running else 0.2)):
            if terms := self.some(share, lambda: self._term(running=running)):
                affinity[kind] = {REQUIRED: terms}
        keys = [key for key in (HOST, ZONE, "rack") if self.odds(0.13)]
        return {
            "affinity": affinity,
            "topologySpreadConstraints": [self._spread(key) for key in keys],
            "tolerations": self.some(0.5, self._toleration, most=3),
            "nodeSelector": {"disk": self.one(("ssd", "hdd"))} if self.odds(0.12) else {},
        }

    def pod(self, name, *, running=False):
        namespace = self.one((NAMESPACES[0], *NAMESPACES))
        first = [self._container(f"i{n}", running) for n in range(self.one((0, 0, 1, 2)))]
        for container in first:
            container["restartPolicy"] = self.one(("Always", None))
        containers = [self._container(f"c{n}", running) for n in range(self.one((1, 1, 2)))]
        spec = {"containers": containers, "initContainers": first, **self._rules(running)}
        spec["volumes"] = self._volumes(namespace, running)
        if self.odds(0.3):
            port = {"containerPort": self.one((80, 81)), "protocol": self.one(("TCP", "UDP", None))}
            port["hostIP"] = self.one(("", "0.0.0.0", "10.0.0.1", "10.0.0.2"))
            spec["hostNetwork"] = self.odds(0.3)
            if not spec["hostNetwork"]:
                port["hostPort"] = port["containerPort"]
            self.one(first + containers)["ports"] = [port]
        if self.odds(0.15):
            fields = self.one((("requests",), ("limits",), ("requests", "limits")))
            whole = self.one(({"cpu": "6"}, {"cpu": "6", "memory": "12Gi"}, {"memory": "12Gi"}))
            spec["resources"] = dict.fromkeys(fields, whole)
        if self.odds(0.12):
            spec["runtimeClassName"] = "sandboxed" if self.odds(0.9) else "gone"
        if self.odds(0.15):
            spec["priorityClassName"] = "high" if self.odds(0.9) else "gone"
        uses_gpu = any(GPU in each["resources"]["limits"] for each in first + containers)
        if not (running or uses_gpu) and self.odds(0.1):
            template = {"resourceClaimTemplateName": self.one(("gpu", "large"))}
            named = {"resourceClaimName": f"on-{self.one(NODES)}"}
            spec["resourceClaims"] = [{"name": "d", **self.one((template, template, named))}]
        labels = {"app": self.one(_APPS)} | ({"track": self.one("12")} if self.odds(0.7) else {})
        if running:
            spec["nodeName"], labels[POD_NAME] = self.one(NODES), name
        return manifest("Pod", f"{namespace}/{name}", metadata={"labels": labels}, spec=spec)
