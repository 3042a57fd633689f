{{- if eq (include "kindred.mode" .Values.manageRouting) "on" }}
{{- /*
  It takes the routing back when an upgrade or a rollback ends Kindred's right to keep it safe.
  So it must outlive that change, and deletes these objects itself afterwards.
*/}}
{{- $name := "kindred-routing-guard" }}
{{- $kept := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kindred.resetMetadata" (list . $name) | nindent 2 }}
  annotations: {{ toJson $kept }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kindred.resetMetadata" (list . $name "cluster") | nindent 2 }}
  annotations: {{ toJson $kept }}
rules:
  # Only their trafficDistribution, which write-policy.yaml enforces.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, patch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [kindred, {{ $name }}]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [kindred]
    verbs: [get]
  # The rest is for removing itself.
  - apiGroups: ["", rbac.authorization.k8s.io]
    resources: [serviceaccounts, clusterrolebindings]
    resourceNames: [{{ $name }}]
    verbs: [patch, delete]
  - apiGroups: [apps, rbac.authorization.k8s.io]
    resources: [deployments, clusterroles]
    resourceNames: [{{ $name }}]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kindred.resetMetadata" (list . $name "cluster") | nindent 2 }}
  annotations: {{ toJson $kept }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kindred.resetMetadata" (list . $name) | nindent 2 }}
  annotations: {{ toJson $kept }}
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" $name "sidecar.istio.io/inject" "false") (.Values.podLabels | default dict) | toJson }}
      annotations: {{ merge (dict "linkerd.io/inject" "disabled") (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "kindred.pod" . | nindent 6 }}
      containers:
        - name: guard
          {{- $resources := dict "requests" (dict "cpu" "10m" "memory" "48Mi") "limits" (dict "memory" "256Mi") }}
          {{- include "kindred.container" (list (dict "image" .Values.image "resources" $resources) .Chart.AppVersion) | nindent 10 }}
          # Not the image's entry point, which prepares the planner.
          command: [kindred, guard-routing]
          args:
            - --namespace={{ .Release.Namespace }}
{{- end }}
