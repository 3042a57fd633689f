#!/bin/sh
# Hands every workload that names Kindred back to the default scheduler, one at a time,
# takes the labels off the namespaces, and takes back the routing that Kindred set.
# It needs only kubectl, works whether or not Kindred is running, and may be run again.
set -eu

timeout=${ROLLOUT_TIMEOUT:-10m}
case "$*" in
  "") apply=false ;;
  --yes) apply=true ;;
  *) echo "usage: $0 [--yes]" >&2; exit 2 ;;
esac

# Prints "NAMESPACE Kind/NAME" for each unfinished object of the kinds $1 whose pod spec, at $2,
# has Kindred's name or gate, and that meets the condition $3.
naming() {
  kubectl get "$1" --all-namespaces -o go-template='{{range $it := .items}}{{$over := false}}
    {{- range .status.conditions}}
    {{- if and (eq .status "True") (eq .type "Complete" "Failed")}}{{$over = true}}{{end}}
    {{- end}}
    {{- with '"$2"'}}{{$ours := eq (or .schedulerName "") "kindred"}}
    {{- range .schedulingGates}}{{if eq .name "kindred/group"}}{{$ours = true}}{{end}}{{end}}
    {{- if and $ours (not $over) ('"${3:-true}"')}}
    {{- $it.metadata.namespace}} {{$it.kind}}/{{$it.metadata.name}}{{println}}
    {{- end}}{{end}}{{end}}'
}

# Prints "NAMESPACE NAME UID" for each Service with a trafficDistribution that only Kindred set.
routed() {
  kubectl get services --all-namespaces --show-managed-fields -o go-template='{{range .items}}
    {{- $owners := ""}}{{range $entry := .metadata.managedFields}}
    {{- with .fieldsV1}}{{with index . "f:spec"}}{{range $field, $_ := .}}
    {{- if eq $field "f:trafficDistribution"}}{{$owners = print $owners $entry.manager}}{{end}}
    {{- end}}{{end}}{{end}}{{end}}
    {{- if eq $owners "kindred-routing"}}
    {{- with .metadata}}{{.namespace}} {{.name}} {{.uid}}{{println}}{{end}}
    {{- end}}{{end}}'
}

# Prints the same for each other Deployment whose template the rebalancer has annotated.
moved() {
  kubectl get deployments --all-namespaces -o go-template='{{range $it := .items}}
    {{- $usual := eq .spec.template.spec.schedulerName "default-scheduler"}}
    {{- with .spec.template.metadata.annotations}}{{if and $usual (index . "kindred/moved-at")}}
    {{- $it.metadata.namespace}} Deployment/{{$it.metadata.name}}{{println}}
    {{- end}}{{end}}{{end}}'
}

workloads=$(
  moved &&
    naming deployments,statefulsets,daemonsets .spec.template.spec &&
    naming replicasets,replicationcontrollers .spec.template.spec 'not $it.metadata.ownerReferences' &&
    naming cronjobs .spec.jobTemplate.spec.template.spec
)
if ! $apply; then
  echo "In context $(kubectl config current-context), --yes would hand back:"
  services=$(routed)
  echo "${workloads:-no workload}"
  kubectl get namespaces --selector kindred/schedule -o name
  echo "$services" | awk 'NF {print $1, "Service/" $2}'
  exit 0
fi

kubectl label namespaces --selector kindred/schedule kindred/schedule- >/dev/null
kubectl label namespaces --selector kindred/rebalance kindred/rebalance- >/dev/null

# First, since the routing suits Kindred's placement. Without the label, it sets none again.
kubectl label namespaces --selector kindred/routing kindred/routing- >/dev/null
services=$(routed)
while read -r namespace name uid; do
  [ -n "$name" ] || continue
  # Not an empty server-side apply: kubectl would claim and drop all that `kubectl apply` had set.
  kubectl --namespace "$namespace" patch service "$name" --type merge \
    --patch "{\"metadata\": {\"uid\": \"$uid\"}, \"spec\": {\"trafficDistribution\": null}}"
done <<END
$services
END

back='{"spec": {"template": {"metadata": {"annotations": {"kindred/moved-at": null}},
  "spec": {"schedulerName": "default-scheduler",
    "schedulingGates": [{"name": "kindred/group", "$patch": "delete"}]}}}}'
while read -r namespace object; do
  case $object in
    "") continue ;;
    CronJob/*) patch="{\"spec\":{\"jobTemplate\":$back}}" ;;
    *) patch=$back ;;
  esac
  kubectl --namespace "$namespace" patch "$object" --patch "$patch"
  case $object in
    Deployment/* | StatefulSet/* | DaemonSet/*)
      # A paused or OnDelete workload does not roll by itself.
      waits=$(kubectl --namespace "$namespace" get "$object" \
        -o jsonpath='{.spec.paused}{.spec.updateStrategy.type}')
      case $waits in true | OnDelete) continue ;; esac
      kubectl --namespace "$namespace" rollout status "$object" --timeout "$timeout" || {
        echo "$namespace $object did not roll out. See to it, then run this again." >&2
        exit 1
      }
      ;;
  esac
done <<END
$workloads
END

# A pod cannot change its scheduler. If it has no node, its owner makes another in its place.
replaceable=$(kubectl get pods --all-namespaces \
  --field-selector spec.schedulerName=kindred,spec.nodeName=,status.phase=Pending \
  -o go-template='{{range $it := .items}}{{range .metadata.ownerReferences}}
  {{- if and .controller (eq .kind "ReplicaSet" "ReplicationController" "StatefulSet")}}
  {{- $it.metadata.namespace}} {{$it.metadata.name}}{{println}}{{end}}{{end}}{{end}}')
while read -r namespace name; do
  [ -n "$name" ] || continue
  kubectl --namespace "$namespace" delete pod --wait=false \
    --field-selector "metadata.name=$name,spec.nodeName="
done <<END
$replaceable
END

# Below its partition, a StatefulSet makes pods from its old revision.
partitioned=$(kubectl get statefulsets --all-namespaces -o go-template='{{range .items}}
  {{- if .spec.updateStrategy.rollingUpdate.partition}}
  {{- .metadata.namespace}} ControllerRevision/{{.status.currentRevision}}{{println}}
  {{- end}}{{end}}')
revisions=$(naming controllerrevisions .data.spec.template.spec)

# What could still make a pod that names Kindred, or is such a pod and has no node.
left=$(
  naming replicasets,replicationcontrollers .spec.template.spec '$it.spec.replicas' &&
    naming jobs .spec.template.spec &&
    naming pods .spec 'and (not .nodeName) (eq $it.status.phase "Pending")' &&
    { echo "$revisions" | grep -Fx "$partitioned" || true; }
)
if [ -n "$left" ]; then
  printf 'These still depend on Kindred; docs/install.md says what to do:\n%s\n' "$left" >&2
  exit 1
fi

others=$(kubectl get services --all-namespaces -o go-template='{{range $it := .items}}
  {{- with .spec.trafficDistribution}}
  {{- $it.metadata.namespace}} Service/{{$it.metadata.name}} {{.}}{{println}}
  {{- end}}{{end}}')
if [ -n "$others" ]; then
  cat <<END
No pod depends on Kindred, but these Services keep a local routing that someone else set:
$others
Under the default placement it can overload their endpoints. To remove it:
  kubectl -n NAMESPACE patch Service/NAME -p '{"spec":{"trafficDistribution":null}}'
END
else
  echo "Nothing depends on Kindred. It is safe to uninstall."
fi
