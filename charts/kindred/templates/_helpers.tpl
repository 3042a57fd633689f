{{- define "kindred.labels" -}}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/part-of: kindred
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes a list: the root, the object's name, and "cluster" if it has no namespace. */}}
{{- define "kindred.metadata" -}}
{{- $root := first . -}}
name: {{ index . 1 }}
{{- if eq (len .) 2 }}
namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- include "kindred.labels" $root | nindent 2 }}
{{- end }}

{{/* The same, for what takes the routing back. If that fails, clean-up.sh finds it by this label. */}}
{{- define "kindred.resetMetadata" -}}
{{ include "kindred.metadata" . }}
  app.kubernetes.io/component: routing-reset
{{- end }}

{{/* YAML reads a bare on or off as a boolean. `--reuse-values` leaves a newer value unset. */}}
{{- define "kindred.mode" -}}
{{- get (dict "true" "on" "false" "off" "<nil>" "off") (toString .) | default (toString .) -}}
{{- end }}

{{- define "kindred.rebalance" -}}
{{- include "kindred.mode" .Values.rebalance -}}
{{- end }}

{{- define "kindred.deletionOrder" -}}
{{- ternary "off" "on" (has (toString .Values.deletionOrder) (list "off" "false")) -}}
{{- end }}

{{/* Not empty if Kindred makes up the bundled Redis's password. */}}
{{- define "kindred.makesPassword" -}}
{{- if and .Values.redis.bundled (not .Values.redis.passwordSecret) }}true{{ end -}}
{{- end }}

{{/* The cluster's version as an image's tag. Argo CD passes it as 1.33, and vendors add a suffix. */}}
{{- define "kindred.schedulerTag" -}}
{{- $numbers := regexFind "[0-9]+(\\.[0-9]+){0,2}" .Capabilities.KubeVersion.Version | splitList "." -}}
v{{ slice (concat $numbers (list "0" "0")) 0 3 | join "." -}}
{{- end }}

{{/* The new pods that the webhook and the admission policy give to Kindred. */}}
{{- define "kindred.claimed" -}}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
namespaceSelector:
  matchLabels:
    kindred/schedule: enabled
  # The pods that bring Kindred back must never wait for it.
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
objectSelector:
  matchExpressions:
    - {key: kindred/schedule, operator: NotIn, values: [disabled]}
matchConditions:
  - name: names-no-other-scheduler
    expression: object.spec.?schedulerName.orValue("default-scheduler") == "default-scheduler"
  - name: has-no-node
    expression: object.spec.?nodeName.orValue("") == ""
  - name: is-no-daemon
    expression: >-
      !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "DaemonSet")
{{- end }}

{{/* What the pods in the release's namespace have in common. */}}
{{- define "kindred.pod" -}}
# Links would set KINDRED_PORT and the like, which look like settings.
enableServiceLinks: false
{{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
securityContext:
  {{- mergeOverwrite $context (.Values.podSecurityContext | default dict) | toYaml | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with $value }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a list: values that hold `image` and `resources`, and the default tag. */}}
{{- define "kindred.container" -}}
{{- $values := first . -}}
image: {{ printf "%s:%v" $values.image.repository ($values.image.tag | default (last .)) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
resources:
  {{- toYaml $values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "kindred.podIP" -}}
- name: POD_IP
  valueFrom:
    fieldRef:
      fieldPath: status.podIP
{{- end }}
