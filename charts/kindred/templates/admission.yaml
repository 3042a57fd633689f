{{- if .Values.admissionPolicy }}
{{- $api := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $api = print "admissionregistration.k8s.io/" . }}
{{- end }}
{{- end }}
{{- if not $api }}
{{- fail "admissionPolicy needs MutatingAdmissionPolicy, which this cluster does not serve. It is on by default from Kubernetes 1.36. With `helm template`, add --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "kindred.metadata" (list . "kindred" "cluster") | nindent 2 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  {{- $claimed := include "kindred.claimed" . | fromYaml }}
  matchConstraints:
    resourceRules: {{ toJson $claimed.rules }}
    {{- pick $claimed "namespaceSelector" "objectSelector" | toYaml | nindent 4 }}
  {{- pick $claimed "matchConditions" | toYaml | nindent 2 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "add", path: "/spec/schedulerName", value: "kindred"}]'
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "kindred.metadata" (list . "kindred" "cluster") | nindent 2 }}
spec:
  policyName: kindred
{{- end }}
