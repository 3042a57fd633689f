{{- if eq (include "kindred.mode" .Values.manageRouting) "on" }}
{{- /* It runs once Kindred has lost its rights and can set nothing again, so it needs its own. */}}
{{- $name := "kindred-reset-routing" }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kindred.resetMetadata" (list . $name) | nindent 2 }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kindred.resetMetadata" (list . $name "cluster") | nindent 2 }}
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, patch]
  # Helm keeps the guard, which could not remove itself if the namespace were deleted next.
  - apiGroups: ["", apps, rbac.authorization.k8s.io]
    resources: [serviceaccounts, deployments, clusterroles, clusterrolebindings]
    resourceNames: [kindred-routing-guard]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kindred.resetMetadata" (list . $name "cluster") | nindent 2 }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "kindred.resetMetadata" (list . $name) | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 3
  # A pod that cannot pull its image would outlast Helm's five minutes, and stay Pending for good.
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 3600
  template:
    {{- /* A mesh's proxy would keep the Job from ending. */}}
    metadata:
      labels: {{ merge (dict "sidecar.istio.io/inject" "false") (.Values.podLabels | default dict) | toJson }}
      annotations: {{ merge (dict "linkerd.io/inject" "disabled") (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "kindred.pod" . | nindent 6 }}
      containers:
        - name: reset-routing
          {{- include "kindred.container" (list .Values .Chart.AppVersion) | nindent 10 }}
          args: [reset-routing, --remove-guard={{ .Release.Namespace }}]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
{{- end }}
