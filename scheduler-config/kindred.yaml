# Printed by `kindred scheduler-config`. Run it with `kube-scheduler --config FILE`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# A lease of its own, so that it runs beside the cluster's default scheduler.
leaderElection:
  leaderElect: true
  resourceNamespace: kube-system
  resourceName: kindred-scheduler
# At the usual 50 requests a second, a burst of 3,000 pods would wait a minute for its bindings.
clientConnection:
  qps: 1000
  burst: 1000
# By default the scheduler records a stack trace each time that a goroutine waits.
enableContentionProfiling: false
profiles:
  # Pods opt in with `schedulerName: kindred`.
  - schedulerName: "kindred"
# From 100 nodes on the scheduler would offer only a sample, which may lack the planned node.
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: "http://127.0.0.1:8888"
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    # The scheduler binds faster by itself. With `--bind`, Kindred does it.
    # bindVerb: bind
    # A point from Kindred counts 10 times this, more than all built-in plugins can add up to.
    weight: 200
    nodeCacheCapable: true
    # Pods are still scheduled while Kindred is down.
    ignorable: true
    # If Kindred hangs, each call waits this long. A healthy call takes 0.7 s at the most.
    httpTimeout: 1s
