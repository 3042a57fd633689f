name: Partitioning against Kindred's planner, for cost
description: >-
  Four applications are deployed at once on a cluster with room to spare. What do the nodes in use
  and the traffic between zones cost?
topologies:
  - zones: 2
    nodes:
      - {name: general, count: 10, cpu: 4, memory: 16Gi}
workload:
  families:
    - name: app
      generate:
        services: {min: 6, max: 10}
        shape: mesh
        replicas: [1, 1, 2]
        cpu: {min: 100m, max: 900m}
        memory: {min: 256Mi, max: 2Gi}
        traffic: [1, 2, 5, 20]
  count: 4
  arrivals: {every: 0}
  bytes_per_weight: 100k
strategies:
  - {use: kindred, goal: cost}
  - partition
  - partition-k
  - kmeans
  - first-fit
  - default
decide_by: [monthly_cost]
iterations: 12
