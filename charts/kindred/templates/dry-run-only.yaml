{{- if eq (include "kindred.rebalance" .) "on" }}
# Before a move Kindred tries to create the replacement as a dry run. RBAC cannot grant that alone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "kindred.metadata" (list . "kindred-dry-run-only" "cluster") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: kindred
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:kindred"
  validations:
    - expression: has(request.dryRun) && request.dryRun
      message: Kindred may create pods only as a dry run
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "kindred.metadata" (list . "kindred-dry-run-only" "cluster") | nindent 2 }}
spec:
  policyName: kindred-dry-run-only
  validationActions: [Deny]
{{- end }}
