apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kindred.metadata" (list . "kindred") | nindent 2 }}
---
# All that Kindred itself does, whether or not the scheduler's roles allow it too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kindred.metadata" (list . "kindred" "cluster") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources:
      - limitranges
      - namespaces
      - nodes
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - replicationcontrollers
      - resourcequotas
      - services
      {{- if get .Values.settings "config-maps" }}
      - configmaps
      {{- end }}
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list, watch]
  # It says whether Cilium, if there is one, follows trafficDistribution.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cilium-config]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list, patch]
  # Its UID names this cluster's keys in Redis.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  {{- if eq (include "kindred.mode" .Values.manageRouting) "on" }}
  # Only their trafficDistribution, which write-policy.yaml enforces.
  - apiGroups: [""]
    resources: [services]
    verbs: [patch]
  {{- end }}
  {{- if or .Values.allow.groups (eq (include "kindred.deletionOrder" .) "on") (eq (include "kindred.rebalance" .) "on") }}
  # Only the fields that write-policy.yaml allows.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  {{- end }}
  {{- if and (.Values.webhook).enabled (not (.Values.webhook).certManager) }}
  # Only its caBundle, which webhook.yaml enforces.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [kindred]
    verbs: [get, patch]
  {{- end }}
  {{- if eq .Values.debugAccess "kubernetes" }}
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
  {{- if ne (include "kindred.rebalance" .) "off" }}
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  {{- end }}
  {{- if eq (include "kindred.rebalance" .) "on" }}
  # Pods only as a dry run, which write-policy.yaml enforces.
  - apiGroups: [""]
    resources: [pods, pods/eviction]
    verbs: [create]
  {{- if .Values.allow.surge }}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, patch]
  {{- end }}
  {{- end }}
{{- /* The API server keeps the two built-in roles in step with its own version's scheduler. */}}
{{- range list "kindred" "system:kube-scheduler" "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kindred.metadata" (list $ (replace "system:" "kindred-" .) "cluster") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote . }}}
subjects:
  - {kind: ServiceAccount, name: kindred, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "kindred.metadata" (list . "kindred") | nindent 2 }}
rules:
  # system:kube-scheduler may create any Lease, but renew only the default scheduler's.
  # The second holds Kindred's rules, and the rebalancer's cooldowns and counts.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kindred-scheduler, kindred-scheduler-moves]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  {{- if include "kindred.makesPassword" . }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kindred-redis]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "kindred.metadata" (list . "kindred") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kindred}
subjects:
  - {kind: ServiceAccount, name: kindred, namespace: {{ quote .Release.Namespace }}}
{{- if eq .Values.debugAccess "kubernetes" }}
---
# Bind it to whoever may see the page and the debug routes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kindred.metadata" (list . "kindred-viewer" "cluster") | nindent 2 }}
rules:
  - apiGroups: [kindred]
    resources: [debug]
    verbs: [get]
{{- end }}
