# The set-up of docs/guide.md. It evicts nothing, and changes only the namespaces that you label:
#   kubectl label namespace NAME kindred/schedule=enabled kindred/routing=enabled
webhook:
  enabled: true
# They read connection tracking, from a privileged namespace of their own. See docs/agent.md.
agent:
  enabled: true
manageRouting: "on"
deletionOrder: "on"
rebalance: "off"
settings:
  # So that the service finds the same addresses as `kindred graph` and `kindred plan`.
  config-maps: true
