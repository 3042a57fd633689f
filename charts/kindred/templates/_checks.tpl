{{/* What the schema cannot explain, or would quote although it is secret. */}}
{{- define "kindred.check" -}}
{{- if not .Values.image.repository }}
{{- fail "set image.repository. No Kindred image is published, so build and push one from the repository's root with `make push IMAGE=REPOSITORY`" }}
{{- end }}
{{- if and .Values.redis.bundled .Values.redis.url }}
{{- fail "set redis.bundled or redis.url, not both" }}
{{- end }}
{{- if and .Values.redis.passwordSecret (not .Values.redis.bundled) (not .Values.redis.url) }}
{{- fail "redis.passwordSecret needs redis.bundled or redis.url" }}
{{- end }}
{{- if regexMatch "://[^/]*:[^/]*@|password=" (print .Values.redis.url " " (get .Values.settings "prometheus-url")) }}
{{- fail "a URL holds a password, which would be stored in the open. Use redis.passwordSecret, or put KINDRED_REDIS_URL or KINDRED_PROMETHEUS_URL in an envSecret" }}
{{- end }}
{{- $webhook := .Values.webhook | default dict }}
{{- if and $webhook.issuerRef (not $webhook.certManager) }}
{{- fail "webhook.issuerRef needs webhook.certManager" }}
{{- end }}
{{- if and $webhook.enabled .Values.admissionPolicy }}
{{- fail "set webhook.enabled or admissionPolicy, not both: the policy would give pods to Kindred even while it is down" }}
{{- end }}
{{- if and .Values.imagePullSecrets (.Values.agent).enabled (not (.Values.agent).namespace) }}
{{- fail "the agents run in another namespace, where imagePullSecrets must exist too. Create one, label it pod-security.kubernetes.io/enforce=privileged, put the Secrets there, and set agent.namespace" }}
{{- end }}
{{- $plain := dict }}
{{- range $key, $value := .Values.settings }}
{{- $_ := set $plain (replace "-" "" $key) (toString $value) }}
{{- end }}
{{- if and (hasPrefix "http:" (get $plain "prometheusurl" | lower)) (contains "/secrets/kubernetes.io/" (get $plain "prometheustokenfile")) }}
{{- fail "settings.prometheus-token-file is Kindred's own token for the API server, which must not be sent in the clear. Use an https settings.prometheus-url" }}
{{- end }}
{{- $instead := dict
  "claimnamespaces" "use the value webhook.enabled"
  "webhooklisten" "use the value webhook.enabled"
  "webhookcertdir" "use the value webhook.certManager"
  "redispasswordsecret" "use the value redis.passwordSecret"
  "agentlisten" "use the value agent.enabled"
  "agentnamespace" "use the value agent.namespace"
  "debugaccess" "use the value debugAccess"
  "debugtoken" "put KINDRED_DEBUG_TOKEN in an envSecret"
  "managerouting" "use the value manageRouting"
  "deletionorder" "use the value deletionOrder"
  "prometheustoken" "put KINDRED_PROMETHEUS_TOKEN in an envSecret"
  "rebalance" "use the value rebalance"
  "redispassword" "use the value redis.passwordSecret"
  "redisurl" "use the value redis.url"
}}
{{- range list "clientcafile" "insecureverbs" "kubeconfig" "lease" "listen" "schedulername" "schedulerprobe" "statuslisten" "tlscertfile" "tlskeyfile" }}
{{- $_ := set $instead . "the chart decides this" }}
{{- end }}
{{- range $key, $_ := .Values.settings }}
{{- with get $instead (replace "-" "" $key) }}
{{- fail (printf "settings.%s: %s" $key .) }}
{{- end }}
{{- end }}
{{- range keys (pick .Values.files "kindred.yaml" "scheduler.yaml") }}
{{- fail (printf "files: the chart writes %s itself; choose another name" .) }}
{{- end }}
{{- end }}
