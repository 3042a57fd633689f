{{- $redisUrl := ternary "redis://kindred-redis:6379" .Values.redis.url .Values.redis.bundled }}
{{- $webhook := .Values.webhook | default dict }}
{{- $issued := and $webhook.enabled $webhook.certManager }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kindred.metadata" (list . "kindred") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: kindred
  # An upgrade whose Kindred never gets ready leaves the old pods at work.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      {{- $labels := dict "app.kubernetes.io/name" "kindred" "sidecar.istio.io/inject" "false" }}
      labels:
        {{- merge $labels (include "kindred.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- /* A mesh's proxy would stand between the scheduler and the API server. */}}
      {{- $annotations := dict "linkerd.io/inject" "disabled" "kubectl.kubernetes.io/default-container" "kindred" }}
      {{- $_ := set $annotations "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "tmp" }}
      {{- $_ := set $annotations "checksum/config" (include (print .Template.BasePath "/config.yaml") . | sha256sum) }}
      annotations:
        {{- merge $annotations .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: kindred
      priorityClassName: {{ .Values.priorityClassName | default "kindred-scheduler" | quote }}
      {{- include "kindred.pod" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kindred
        {{- end }}
      # Two plain containers, so that each starts, fails and restarts without the other.
      containers:
        - name: kube-scheduler
          {{- include "kindred.container" (list .Values.scheduler (include "kindred.schedulerTag" .)) | nindent 10 }}
          command: [kube-scheduler]
          args:
            - --config=/etc/kindred/scheduler.yaml
            - --bind-address=$(POD_IP)
            - --secure-port=10259
            # Its port serves only probes here, so it needs nothing from kube-system.
            - --authentication-skip-lookup=true
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "kindred.podIP" . | nindent 12 }}
          ports:
            - {name: scheduler, containerPort: 10259}
          startupProbe:
            httpGet: {port: scheduler, path: /livez, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {port: scheduler, path: /livez, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {port: scheduler, path: /readyz, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/kindred, readOnly: true}
        - name: kindred
          {{- include "kindred.container" (list .Values .Chart.AppVersion) | nindent 10 }}
          args: [serve]
          # Variables rather than flags, so that commands run with `kubectl exec` see them too.
          env:
            {{- include "kindred.podIP" . | nindent 12 }}
            - {name: KINDRED_CONFIG, value: /etc/kindred/kindred.yaml}
            - {name: KINDRED_LISTEN, value: "127.0.0.1:8888"}
            - {name: KINDRED_STATUS_LISTEN, value: "[$(POD_IP)]:8889"}
            - {name: KINDRED_DEBUG_ACCESS, value: {{ .Values.debugAccess }}}
            - {name: KINDRED_DELETION_ORDER, value: {{ include "kindred.deletionOrder" . | quote }}}
            - {name: KINDRED_LEASE, value: {{ .Release.Namespace }}/kindred-scheduler}
            - {name: KINDRED_REBALANCE, value: {{ include "kindred.rebalance" . | quote }}}
            - {name: KINDRED_MANAGE_ROUTING, value: {{ include "kindred.mode" .Values.manageRouting | quote }}}
            {{- if or $webhook.enabled .Values.admissionPolicy }}
            - {name: KINDRED_CLAIM_NAMESPACES, value: "on"}
            {{- end }}
            {{- if $webhook.enabled }}
            - {name: KINDRED_WEBHOOK_LISTEN, value: "[$(POD_IP)]:10250"}
            - {name: KINDRED_SCHEDULER_PROBE, value: "https://[$(POD_IP)]:10259/readyz"}
            {{- end }}
            {{- if $issued }}
            - {name: KINDRED_WEBHOOK_CERT_DIR, value: /etc/kindred-webhook}
            {{- end }}
            {{- if include "kindred.makesPassword" . }}
            - {name: KINDRED_REDIS_PASSWORD_SECRET, value: {{ .Release.Namespace }}/kindred-redis}
            {{- end }}
            {{- if (.Values.agent).enabled }}
            - {name: KINDRED_AGENT_LISTEN, value: "[$(POD_IP)]:8891"}
            - {name: KINDRED_AGENT_NAMESPACE, value: {{ include "kindred.agentNamespace" . | quote }}}
            {{- end }}
            {{- with $redisUrl }}
            - {name: KINDRED_REDIS_URL, value: {{ replace "$" "$$" . | quote }}}
            {{- end }}
            {{- with .Values.redis.passwordSecret }}
            - name: KINDRED_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: password}
            {{- end }}
          {{- with .Values.envSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: status, containerPort: 8889}
            {{- if $webhook.enabled }}
            # The kubelet's number, which the firewalls of private clusters open to the API server.
            - {name: webhook, containerPort: 10250}
            {{- end }}
          startupProbe:
            httpGet: {port: status, path: /healthz}
            periodSeconds: 2
            failureThreshold: 90
          # The verbs share this route's event loop. A hung extender costs more than a dead one.
          livenessProbe:
            httpGet: {port: status, path: /healthz}
            periodSeconds: 5
            timeoutSeconds: 5
          # It paces upgrades and drains. The scheduler works on while the pod is not ready.
          readinessProbe:
            httpGet: {port: status, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/kindred, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $issued }}
            - {name: webhook, mountPath: /etc/kindred-webhook, readOnly: true}
            {{- end }}
            {{- if .Values.filesSecret }}
            - {name: secret, mountPath: /etc/kindred-secret, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: kindred}
        # No size limit: passing one would evict the whole pod.
        - name: tmp
          emptyDir: {}
        {{- with .Values.filesSecret }}
        # Optional, since a missing volume would keep the scheduler from starting too.
        - name: secret
          secret: {secretName: {{ quote . }}, optional: true}
        {{- end }}
        {{- if $issued }}
        - name: webhook
          secret: {secretName: kindred-webhook, optional: true}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kindred.metadata" (list . "kindred") | nindent 2 }}
spec:
  maxUnavailable: 1
  # A broken Kindred must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kindred
