#!/bin/sh
# Removes what Kindred wrote and Helm does not know of: annotations on pods, and its Leases.
# It also removes the routing's guard and Helm's Job, if those could not run.
# Run it after `helm uninstall`, since a running Kindred would write them again.
# It needs only kubectl, restarts nothing, and may be run again.
set -eu

case "$#:${1:-}" in
  0: | 1:[a-z0-9]*) home=${1:-kindred} ;;
  *) echo "usage: $0 [KINDRED'S NAMESPACE]" >&2; exit 2 ;;
esac

own=app.kubernetes.io/name=kindred,app.kubernetes.io/part-of=kindred
installed=$(kubectl get deployments --all-namespaces -o name \
  --selector app.kubernetes.io/part-of=kindred --field-selector metadata.name=kindred)
if [ -n "$installed" ]; then
  echo "Kindred is still installed. Run hand-back.sh and helm uninstall first." >&2
  exit 1
fi
left=$("$(dirname "$0")/hand-back.sh")
if echo "$left" | grep ' Service/' >&2; then
  echo "These Services keep Kindred's routing. Run hand-back.sh --yes first." >&2
  exit 1
fi
kubectl --namespace "$home" delete pods --selector "$own" --timeout 5m >/dev/null
kubectl delete deployments,jobs,serviceaccounts,clusterrolebindings,clusterroles --all-namespaces \
  --selector app.kubernetes.io/part-of=kindred,app.kubernetes.io/component=routing-reset \
  --ignore-not-found >/dev/null

# Prints "NAMESPACE NAME KEY-..." for each pod with Kindred's annotations. A deletion cost is
# Kindred's only while its mark matches.
marked() {
  kubectl get pods --all-namespaces -o go-template='{{range .items}}{{$m := .metadata}}
    {{- with $m.annotations}}{{$mark := index . "kindred/deletion-cost"}}
    {{- if or $mark (index . "kindred/move") (index . "kindred/retry")}}
    {{- $m.namespace}} {{$m.name}} kindred/deletion-cost- kindred/move- kindred/retry-
    {{- $cost := "controller.kubernetes.io/pod-deletion-cost"}}
    {{- if eq (or $mark "") (printf "v1 %v %s" (index . $cost) $m.uid)}} {{$cost}}-
    {{- end}}{{println}}{{end}}{{end}}{{end}}'
}

# Joins up to 200 such lines that differ only in the name, since kubectl is slow to start.
batches() {
  awk 'function flush(group, parts) {
    split(group, parts); print parts[1] pods[group], parts[2], parts[3], parts[4], parts[5]
    pods[group] = count[group] = ""
  }
  NF { name = $2; $2 = ""; pods[$0] = pods[$0] " pod/" name; if (++count[$0] == 200) flush($0) }
  END { for (group in pods) if (pods[group]) flush(group) }'
}

pods=$(marked)
echo "$pods" | batches | while read -r namespace arguments; do
  # A pod may have gone meanwhile. What counts is whether any is left.
  # shellcheck disable=SC2086
  kubectl --namespace "$namespace" annotate $arguments >/dev/null || true
done
pods=$(marked)
if [ -n "$pods" ]; then
  echo "These pods keep Kindred's annotations:" >&2
  echo "$pods" | cut -d ' ' -f 1,2 >&2
  exit 1
fi

kubectl --namespace "$home" delete leases kindred-scheduler kindred-scheduler-moves \
  --ignore-not-found >/dev/null
echo "Kindred's annotations and Leases are gone."
