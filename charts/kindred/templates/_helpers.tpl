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

{{/* YAML reads a bare on or off as a boolean. */}}
{{- define "kindred.mode" -}}
{{- get (dict "true" "on" "false" "off") (toString .) | default (toString .) -}}
{{- end }}

{{- define "kindred.rebalance" -}}
{{- include "kindred.mode" .Values.rebalance -}}
{{- end }}

{{- define "kindred.deletionOrder" -}}
{{- ternary "off" "on" (has (toString .Values.deletionOrder) (list "off" "false")) -}}
{{- end }}

{{- define "kindred.redisSecret" -}}
{{- .Values.redis.passwordSecret | default (ternary "kindred-redis" "" .Values.redis.bundled) -}}
{{- end }}

{{/* What both Deployments' pods have in common. */}}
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
