name: Binpack against spread, for rack loss
description: >-
  Applications come and go in one zone of four racks, which stays about half full. What does the
  loss of a rack take down, and what does a rack that is cut off?
topologies:
  - racks: 4
    nodes:
      - {name: general, count: 6, cpu: 16, memory: 64Gi}
workload:
  families:
    - name: app
      lifetime: {mean: 30m}
      generate:
        services: {min: 2, max: 5}
        replicas: [2, 3]
        cpu: [250m, 500m, 1]
        memory: [1Gi, 2Gi]
  count: 100
  arrivals: {every: 45s}
strategies: [spread, binpack, default]
failures:
  - {lose: rack, pick: worst}
  - {partition: rack, recover: false}
decide_by: [rack-lost.paths_up, rack-cut-off.paths_up]
iterations: 20
