# A Prometheus rule file. It expects the scrape job to be called `kindred`.
groups:
  - name: kindred
    rules:
      - alert: KindredDown
        expr: absent(up{job="kindred"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Kindred answers.
          description: >-
            If its pods are gone, pods that name Kindred stay Pending. If only the kindred
            containers are down, they are placed without regard to traffic.
      - alert: KindredReplicaDown
        expr: up{job="kindred"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Kindred at {{ $labels.instance }} does not answer.
          description: If the scheduler beside it leads, pods are placed without regard to traffic.
      - alert: KindredViewStale
        expr: kindred_watch_problems > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Kindred at {{ $labels.instance }} cannot watch the cluster.
          description: Its log has the API server's answer. Look for a missing right.
      - alert: KindredHasNoLeader
        expr: max by (job) (kindred_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Kindred that answers is beside a leading scheduler.
          description: >-
            If nobody renews the Lease kindred-scheduler, pods that name Kindred stay Pending.
            Read the logs of the kube-scheduler containers.
      - alert: KindredWebhookCertificateFailing
        expr: kindred_webhook_certificate_failing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook at {{ $labels.instance }} cannot keep a valid certificate.
          description: >-
            Without one, new pods of labelled namespaces go to the default scheduler.
            Kindred's log has the cause. With cert-manager, look at the Certificate kindred-webhook.
      - alert: KindredBypassed
        expr: kindred_pods_unasked > 0 and kindred_pods_bypassed_total > 0 and kindred_leader == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The scheduler binds pods without asking Kindred at {{ $labels.instance }}.
          description: >-
            They are placed without regard to traffic. Check urlPrefix and tlsConfig in the
            scheduler's configuration. `kindred doctor` gives the likely cause.
      - alert: KindredRedisDown
        expr: kindred_store_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Kindred at {{ $labels.instance }} cannot reach Redis.
          description: Scheduling goes on, but a standby would take over with no plan.
      - alert: KindredSlow
        expr: >-
          histogram_quantile(0.9, sum by (job, le)
          (rate(kindred_request_duration_seconds_bucket{verb="filter"}[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Kindred answers after the scheduler has stopped waiting.
          description: Each such pod is delayed by a second. Give Kindred more CPU.
      - alert: KindredFaults
        expr: increase(kindred_errors_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Kindred survived a fault in {{ $labels.part }}.
          description: Pods are scheduled all the same. The log has the traceback.
      - alert: KindredReplicasUnplaced
        expr: max by (job) (kindred_replicas_unplaced) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The cluster has no room for {{ $value }} replicas.
          description: /debug/plan names their workloads. Add nodes, or lower their requests.
      - alert: KindredEndpointOverloaded
        expr: max by (job) (kindred_services_imbalanced{kind="overloaded"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Local routing overloads an endpoint of {{ $value }} Services.
          description: >-
            Remove their trafficDistribution, or place their replicas as their callers are placed.
            /debug/routing and `kindred doctor` name them, each with a command.
      - alert: KindredEndpointStarved
        expr: max by (job) (kindred_services_imbalanced{kind="starved"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Local routing leaves an endpoint of {{ $value }} Services without calls.
          description: >-
            Run callers near those replicas, or step the routing back. /debug/routing and
            `kindred doctor` name them.
      - alert: KindredRoutingFailing
        expr: sum by (job) (increase(kindred_routing_changes_total{result="failed"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Kindred cannot change a Service's routing.
          description: >-
            It may be unable to step back from an overload. /debug/routing has the API server's
            answer. Look for a missing right or an admission policy.
      - alert: KindredMeasurementsFailing
        expr: max by (job) (kindred_measurement_problems) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Kindred cannot measure load or traffic.
          description: It uses its last figures until they expire. /debug/nodes has the cause.
