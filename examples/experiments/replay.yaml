name: A recorded morning on a real cluster's nodes
description: >-
  The nodes come from a dump, and the arrivals from a trace. Each iteration varies the sizes a
  little. How much traffic stays local, and what does a lost node take down?
topologies:
  - {name: shop, dump: ../shop/nodes.yaml}
workload:
  trace: morning.csv
  modifiers:
    - jitter: 0.3
strategies: [default, dependency, greedy]
failures:
  - lose: node
decide_by: [local_node, node-lost.paths_up]
iterations: 20
