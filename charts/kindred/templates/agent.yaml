{{- define "kindred.agentNamespace" -}}
{{- (.Values.agent).namespace | default (printf "%s-agent" (trunc 57 .Release.Namespace)) -}}
{{- end }}

{{- define "kindred.agentMetadata" -}}
name: kindred-agent
namespace: {{ include "kindred.agentNamespace" . | quote }}
labels:
  {{- include "kindred.labels" . | nindent 2 }}
{{- end }}

{{- if (.Values.agent).enabled }}
{{- $agent := .Values.agent }}
{{- if not $agent.namespace }}
# The agents need the node's network. Kindred's own namespace can thus stay restricted.
apiVersion: v1
kind: Namespace
metadata:
  {{- include "kindred.metadata" (list . (include "kindred.agentNamespace" . | quote) "cluster") | nindent 2 }}
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/audit: privileged
{{- end }}
---
# It has no rights. Its tokens only tell Kindred which node is reporting.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kindred.agentMetadata" . | nindent 2 }}
automountServiceAccountToken: false
---
# Each Kindred lists its address and certificate here.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kindred.agentMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "kindred.agentMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kindred-agent]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "kindred.agentMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kindred-agent}
subjects:
  - {kind: ServiceAccount, name: kindred, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kindred.metadata" (list . "kindred-agent-tokens" "cluster") | nindent 2 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kindred.metadata" (list . "kindred-agent-tokens" "cluster") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kindred-agent-tokens}
subjects:
  - {kind: ServiceAccount, name: kindred, namespace: {{ quote .Release.Namespace }}}
{{- if .Values.networkPolicy.enabled }}
---
# No selector matches a pod in the node's network, so the token is what guards this port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kindred.metadata" (list . "kindred-agent") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: kindred
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8891
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "kindred.agentMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kindred-agent
  updateStrategy:
    # Two agents on a node would count its bytes twice.
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kindred-agent
        {{- include "kindred.labels" . | nindent 8 }}
    spec:
      serviceAccountName: kindred-agent
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Connection tracking belongs to a network namespace. The agent listens on no port.
      hostNetwork: true
      {{- with $agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") ($agent.nodeSelector | default dict) | toYaml | nindent 8 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      tolerations:
        - operator: Exists
      securityContext:
        # Kubernetes gives an added capability to no other user.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # Not the image's entry point, which prepares the planner.
          command: [kindred, agent]
          args:
            - --interval={{ $agent.interval | default 30 }}
            - --sysctls=/host/netfilter
          resources:
            {{- $usual := dict "requests" (dict "cpu" "20m" "memory" "64Mi") "limits" (dict "memory" "192Mi") }}
            {{- $agent.resources | default $usual | toYaml | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: receivers, mountPath: /etc/kindred-agent/receivers, readOnly: true}
            - {name: token, mountPath: /etc/kindred-agent/token, readOnly: true}
            - {name: netfilter, mountPath: /host/netfilter}
      volumes:
        - name: receivers
          configMap: {name: kindred-agent}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: kindred-agent, expirationSeconds: 3600}
        # To turn byte counters on. A container's own /proc/sys is read-only unless it is privileged.
        - name: netfilter
          hostPath: {path: /proc/sys/net/netfilter, type: Directory}
{{- end }}
