name: Contention-aware against the default
description: >-
  Workloads that are heavy on CPU, memory, network or storage share twelve nodes. How many
  neighbours of its own class does a pod get?
topologies:
  - nodes:
      - {name: general, count: 12, cpu: 8, memory: 32Gi}
workload:
  families:
    - name: encoder
      generate: {class: cpu, cpu: 2, memory: 2Gi}
    - name: cache
      generate: {class: memory, cpu: 500m, memory: 8Gi}
    - name: proxy
      generate: {class: network, cpu: 500m, memory: 1Gi}
    - name: database
      generate: {class: storage, cpu: 1, memory: 4Gi}
  count: 48
  modifiers:
    - jitter: 0.2
strategies: [default, contention, greedy]
decide_by: [contention]
iterations: 30
