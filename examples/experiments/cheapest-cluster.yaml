name: The cheapest cluster that survives losing a zone
description: >-
  Four copies of the sample shop must fit, and every pod of a lost zone must find a new node. Some
  of the shop's services have one replica, so not all call paths can stay up meanwhile.
topologies:
  - name: small
    zones: 3
    nodes:
      - {name: m-4x16, count: {min: 1, max: 12}, cpu: 4, memory: 16Gi, price: 140}
  - name: large
    zones: 3
    nodes:
      - {name: m-16x64, count: {min: 1, max: 4}, cpu: 16, memory: 64Gi, price: 530}
workload:
  families:
    - {name: shop, manifests: ../shop/shop.yaml}
  count: 4
strategies: [default, binpack, greedy]
failures:
  - {lose: zone, pick: worst}
search: {survival: 0}
iterations: 8
