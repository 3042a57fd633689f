#!/bin/sh
# Removes what Kindred wrote and Helm does not know of: annotations on pods, and its Leases.
# Run it after `helm uninstall`, since a running Kindred would write them again.
# It needs only kubectl, restarts nothing, and may be run again.
set -eu

case "$#:${1:-}" in
  0: | 1:[a-z0-9]*) home=${1:-kindred} ;;
  *) echo "usage: $0 [KINDRED'S NAMESPACE]" >&2; exit 2 ;;
esac

own=app.kubernetes.io/name=kindred,app.kubernetes.io/part-of=kindred
installed=$(kubectl get deployments --all-namespaces -o name \
  --selector app.kubernetes.io/part-of=kindred)
if [ -n "$installed" ]; then
  echo "Kindred is still installed. Run hand-back.sh and helm uninstall first." >&2
  exit 1
fi
kubectl --namespace "$home" delete pods --selector "$own" --timeout 5m >/dev/null

# Prints "NAMESPACE NAME KEY-..." for each pod with Kindred's annotations. A deletion cost is
# Kindred's only while its mark matches.
marked=$(kubectl get pods --all-namespaces -o go-template='{{range .items}}{{$m := .metadata}}
  {{- with $m.annotations}}{{$mark := index . "kindred/deletion-cost"}}
  {{- if or $mark (index . "kindred/move") (index . "kindred/retry")}}
  {{- $m.namespace}} {{$m.name}} kindred/deletion-cost- kindred/move- kindred/retry-
  {{- $cost := index . "controller.kubernetes.io/pod-deletion-cost"}}
  {{- if eq (or $mark "") (printf "v1 %v %s" $cost $m.uid)}} controller.kubernetes.io/pod-deletion-cost-
  {{- end}}{{println}}{{end}}{{end}}{{end}}')

# One command for each namespace and set of keys. It fails if a pod has gone meanwhile.
echo "$marked" | awk 'NF {
  name = $2; $2 = ""; pods[$0] = pods[$0] " pod/" name
  if (++count[$0] == 200) { print $1 pods[$0], $3, $4, $5, $6; delete pods[$0]; delete count[$0] }
} END { for (group in pods) { $0 = group; print $1 pods[group], $2, $3, $4, $5 } }' |
  while read -r namespace arguments; do
    # shellcheck disable=SC2086
    kubectl --namespace "$namespace" annotate $arguments >/dev/null || {
      echo "Some pods keep Kindred's annotations. Run this again." >&2
      exit 1
    }
  done

kubectl --namespace "$home" delete leases kindred-scheduler kindred-scheduler-moves \
  --ignore-not-found >/dev/null
echo "Kindred's annotations and Leases are gone."
