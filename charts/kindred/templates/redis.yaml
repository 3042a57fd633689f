{{- if .Values.redis.bundled }}
{{- $password := dict "name" .Values.redis.passwordSecret "key" "password" }}
{{- if include "kindred.makesPassword" . }}
{{- $password = dict "name" "kindred-redis" "key" "generated-password" }}
# The first Kindred to start fills it in, and Redis waits for that. So every rendering is the same.
apiVersion: v1
kind: Secret
metadata:
  {{- include "kindred.metadata" (list . "kindred-redis") | nindent 2 }}
type: Opaque
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kindred.metadata" (list . "kindred-redis") | nindent 2 }}
spec:
  replicas: 1
  # Two at once would split the replicas of Kindred between them.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: kindred-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kindred-redis
        {{- include "kindred.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "kindred.pod" . | nindent 6 }}
      containers:
        - name: redis
          {{- include "kindred.container" (list .Values.redis "") | nindent 10 }}
          command: [redis-server]
          # Nothing is saved: the leading Kindred writes it all again.
          args:
            - --bind
            - $(POD_IP)
            - --port
            - "6379"
            - --requirepass
            - $(PASSWORD)
            - --save
            - ""
            - --maxmemory
            - 256mb
            - --maxmemory-policy
            - volatile-lru
          env:
            {{- include "kindred.podIP" . | nindent 12 }}
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {{ toJson $password }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "kindred.metadata" (list . "kindred-redis") | nindent 2 }}
spec:
  selector:
    app.kubernetes.io/name: kindred-redis
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kindred.metadata" (list . "kindred-redis") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: kindred-redis
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: 6379
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: kindred
{{- end }}
{{- end }}
