name: Binpack against spread, for fragmentation
description: >-
  Small services and a few large jobs arrive until a pod is refused. How much of the cluster is in
  use by then, and how much is free in pieces too small for a job?
topologies:
  - zones: 3
    nodes:
      - {name: general, count: 8, cpu: 16, memory: 64Gi}
workload:
  families:
    - name: service
      weight: 9
      generate: {replicas: {min: 1, max: 4}, cpu: [250m, 500m, 1], memory: [1Gi, 2Gi, 4Gi]}
    - name: job
      generate: {cpu: [4, 8], memory: [16Gi, 24Gi]}
strategies: [spread, binpack, default]
stop: first-refusal
decide_by: [pods_placed, fragmentation]
iterations: 30
