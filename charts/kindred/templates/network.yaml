apiVersion: v1
kind: Service
metadata:
  {{- include "kindred.metadata" (list . "kindred") | nindent 2 }}
    app.kubernetes.io/name: kindred
spec:
  selector:
    app.kubernetes.io/name: kindred
  ports:
    - {name: status, port: 8889, targetPort: status, appProtocol: http}
    {{- if (.Values.webhook).enabled }}
    - {name: webhook, port: 443, targetPort: webhook, appProtocol: https}
    {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
# Egress stays open: the API server's address differs by cluster, and losing it stops scheduling.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kindred.metadata" (list . "kindred") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: kindred
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8889
      {{- with .Values.networkPolicy.from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if (.Values.webhook).enabled }}
    - ports:
        - port: 10250
      {{- with .Values.webhook.from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
