{{- include "kindred.check" . }}
{{- /* What `kindred scheduler-config` prints, with the Lease in this namespace. */}}
{{- $scheduler := .Files.Get "scheduler.yaml" | fromYaml }}
{{- $_ := set $scheduler.leaderElection "resourceNamespace" .Release.Namespace }}
{{- $_ := mergeOverwrite $scheduler.clientConnection (pick .Values.scheduler "qps" "burst") }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kindred.metadata" (list . "kindred") | nindent 2 }}
data:
  scheduler.yaml: |
    {{- toYaml $scheduler | nindent 4 }}
  kindred.yaml: |
    {{- toYaml .Values.settings | nindent 4 }}
{{- with .Values.files }}
# Kept byte for byte, whatever their encoding.
binaryData:
  {{- range $name, $content := . }}
  {{ quote $name }}: {{ b64enc $content | quote }}
  {{- end }}
{{- end }}
