{{- if (.Values.webhook).enabled }}
{{- $webhook := .Values.webhook }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "kindred.metadata" (list . "kindred" "cluster") | nindent 2 }}
  annotations:
    # AKS would rewrite the namespaceSelector, and every upgrade would then conflict with that.
    admissions.enforcer/disabled: "true"
    {{- if $webhook.certManager }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/kindred-webhook
    {{- end }}
webhooks:
  - name: schedule.kindred.{{ .Release.Namespace }}.svc
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: {{ $webhook.timeoutSeconds | default 2 }}
    # The caBundle is set in the cluster, so every rendering is the same.
    clientConfig:
      service: {name: kindred, namespace: {{ quote .Release.Namespace }}, port: 443, path: /mutate}
    {{- include "kindred.claimed" . | nindent 4 }}
{{- if $webhook.certManager }}
{{- if not $webhook.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "kindred.metadata" (list . "kindred-webhook") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "kindred.metadata" (list . "kindred-webhook") | nindent 2 }}
spec:
  secretName: kindred-webhook
  dnsNames: [kindred.{{ .Release.Namespace }}.svc]
  issuerRef: {{ $webhook.issuerRef | default (dict "name" "kindred-webhook") | toJson }}
{{- else }}
---
# Whoever can widen a webhook can change every object in the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "kindred.metadata" (list . "kindred-webhook" "cluster") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [mutatingwebhookconfigurations]
  matchConditions:
    - name: kindred
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:kindred"
  validations:
    {{- range list
      "request.operation == 'UPDATE' && size(object.webhooks) == 1 && size(oldObject.webhooks) == 1"
      (include "kindred.unchanged" (list "metadata" "key in ['generation', 'managedFields']"))
      (include "kindred.unchanged" (list "webhooks[?0]" "key == 'clientConfig'"))
      (include "kindred.unchanged" (list "webhooks[?0].?clientConfig" "key == 'caBundle'"))
    }}
    - expression: {{ quote . }}
      message: Kindred may change only its webhook's caBundle
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "kindred.metadata" (list . "kindred-webhook" "cluster") | nindent 2 }}
spec:
  policyName: kindred-webhook
  validationActions: [Deny]
{{- end }}
{{- end }}
