# docs/install.md explains each value. A cluster holds one release, so the objects' names are fixed.

image:
  # Required. No image is published: build docker/Dockerfile and push it where your nodes can pull.
  repository: ""
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Any setting of `kindred serve` but those that the chart owns, such as `max-share: 0.25`.
settings: {}
# Files that settings name, by file name. Fill them with --set-file.
files: {}
# A Secret of yours whose keys are variables, such as KINDRED_PROMETHEUS_TOKEN.
envSecret: ""
# A Secret of yours whose keys appear as files in /etc/kindred-secret.
filesSecret: ""

# Give Kindred every new pod of a namespace that is labelled kindred/schedule=enabled.
webhook:
  enabled: false
  # The longest that a hung Kindred delays such a pod, which then goes to the default scheduler.
  timeoutSeconds: 2
  # Have cert-manager issue the certificate. Otherwise Kindred makes and renews its own.
  certManager: false
  # Its issuer, such as {kind: ClusterIssuer, name: ours}. Empty is a self-signed one.
  issuerRef: {}
  # The peers that may reach the webhook's port: your API servers. Empty is any.
  from: []

# off, dry-run or on. Only `on` grants the right to evict.
rebalance: "off"
# off, dry-run or on. Only `on` grants the right to set a Service's trafficDistribution.
manageRouting: "off"
# on or off. Keeps pod-deletion-cost on Kindred's pods, and grants the right to patch pods.
deletionOrder: "on"
# An admission policy confines each right to the fields that Kindred needs.
allow:
  # Patch pods, to release a group's scheduling gates, even with deletionOrder off.
  groups: false
  # Patch Deployments, so that the rebalancer can move an only replica by a rollout.
  surge: false
# Who sees the page and the debug routes from the pod network: token, kubernetes or anyone.
debugAccess: kubernetes

replicas: 2
resources:
  requests: {cpu: 250m, memory: 512Mi}
  # The planner uses every core within the limit.
  limits: {cpu: "2", memory: 1Gi}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
# Empty is a class of the chart's own, which no workload outranks and which preempts nothing.
priorityClassName: ""
# Null leaves the user to the platform, as OpenShift wants.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Empty is the cluster's version, without the vendor's suffix.
    tag: ""
    pullPolicy: IfNotPresent
  # Such as the --feature-gates of the cluster's own scheduler.
  extraArgs: []
  # Its requests a second to the API server, and how many it may save up. Each pod takes one.
  qps: 1000
  burst: 1000
  resources:
    requests: {cpu: 100m, memory: 128Mi}

networkPolicy:
  enabled: true
  # The peers that may reach the status port. Empty is any.
  from: []

# Shared state, so that a standby takes over warm. Kindred works without it.
redis:
  # Run one here...
  bundled: false
  # ...or name yours, with no password in the URL.
  url: ""
  # A Secret with the key `password`. If empty, Kindred makes one up for a bundled Redis.
  passwordSecret: ""
  image:
    repository: docker.io/library/redis
    tag: 8-alpine
    pullPolicy: IfNotPresent
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 384Mi}

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus operator.
  enabled: false
  # The labels by which your Prometheus selects both.
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

# Three classes for your workloads: kindred-critical, kindred-high and kindred-batch.
priorityClasses: false
# What the webhook does, by a MutatingAdmissionPolicy. It does so even while Kindred is down.
admissionPolicy: false

# An agent on each node measures the bytes between workloads, with no mesh. See docs/agent.md.
agent:
  enabled: false
  # One of yours that allows privileged pods. Empty makes one, named as the release's plus -agent.
  namespace: ""
  # Seconds between reports.
  interval: 30
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 192Mi}
  # Empty runs it on every Linux machine, whatever its taints.
  nodeSelector: {}
  priorityClassName: ""
