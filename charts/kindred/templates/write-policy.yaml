{{- /* RBAC grants whole objects. These policies confine Kindred's accounts to the fields they need. */}}

{{- /* CEL: the map at a path is as it was, but for the keys that meet a condition. */}}
{{- define "kindred.unchanged" -}}
{{- $free := last . -}}
[dyn(object).?{{ first . }}.orValue({})].all(after, [dyn(oldObject).?{{ first . }}.orValue({})].all(before, after.all(key, {{ $free }} || (key in before && after[key] == before[key])) && before.all(key, {{ $free }} || key in after)))
{{- end }}

{{- $metadata := list "metadata" "key in ['generation', 'managedFields']" }}
{{- /* For each resource: the paths that an update must leave alone, and what is free there. */}}
{{- $policies := dict
  "pods" (dict "group" "" "may" "a pod's deletion cost, its kindred/move and kindred/retry, and its gate kindred/group" "fixed" (list
    (list "metadata" "key in ['annotations', 'generation', 'managedFields']")
    (list "metadata.?annotations" "key in ['controller.kubernetes.io/pod-deletion-cost', 'kindred/deletion-cost', 'kindred/move', 'kindred/retry']")
    (list "spec" "key == 'schedulingGates'")))
  "deployments" (dict "group" "apps" "may" "the annotation kindred/moved-at of a Deployment's template" "fixed" (list
    $metadata
    (list "spec" "key == 'template'")
    (list "spec.?template" "key == 'metadata'")
    (list "spec.?template.?metadata" "key == 'annotations'")
    (list "spec.?template.?metadata.?annotations" "key == 'kindred/moved-at'")))
  "services" (dict "group" "" "may" "a Service's trafficDistribution" "fixed" (list
    $metadata
    (list "spec" "key == 'trafficDistribution'")))
}}
{{- range $resource, $policy := $policies }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "kindred.metadata" (list $ (print "kindred-" $resource) "cluster") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [{{ quote $policy.group }}]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # The scheduler shares the account and writes pods' status, which can carry labels too.
        resources: [{{ $resource }}, {{ $resource }}/status]
  matchConditions:
    - name: kindred
      {{- $account := printf "system:serviceaccount:%s:kindred" $.Release.Namespace }}
      expression: {{ list $account (print $account "-routing-guard") | toJson | print "request.userInfo.username in " | quote }}
  validations:
    # Before a move Kindred tries whether the replacement would be admitted.
    - expression: request.operation != "CREATE" || (has(request.dryRun) && request.dryRun)
      message: Kindred may create {{ $resource }} only as a dry run
      reason: Forbidden
    {{- range $policy.fixed }}
    - expression: {{ print "request.operation == 'CREATE' || " (include "kindred.unchanged" .) | quote }}
      message: {{ printf "Kindred may change only %s, and nothing else in %s" $policy.may (first . | replace "?" "") | quote }}
      reason: Forbidden
    {{- end }}
    {{- if eq $resource "pods" }}
    - expression: >-
        request.operation == "CREATE" ||
        object.spec.?schedulingGates.orValue([]).filter(gate, gate.name != "kindred/group") ==
        oldObject.spec.?schedulingGates.orValue([]).filter(gate, gate.name != "kindred/group")
      message: Kindred may change only its own scheduling gate
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "kindred.metadata" (list $ (print "kindred-" $resource) "cluster") | nindent 2 }}
spec:
  policyName: kindred-{{ $resource }}
  validationActions: [Deny]
{{- end }}
