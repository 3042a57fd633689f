#!/bin/sh
# Pushes a built image, its bill of materials, and a chart that names it. `make push` calls this.
# usage: push.sh ENGINE IMAGE TAG CHARTS
set -eu
engine=$1 image=$2 tag=$3 charts=$4
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tool() {
  command -v "$1" || "$root/.venv/bin/python" -c \
    'import sys; from kindred.sandbox.programs import program; print(program(sys.argv[1]))' "$1"
}
helm=$(tool helm)
oras=$(tool oras)
syft=$(tool syft)

plain='' unverified=''
if [ -n "${PLAIN_HTTP:-}" ]; then
  plain=--plain-http
  export SYFT_REGISTRY_INSECURE_USE_HTTP=true
  # Docker takes this from its daemon's settings.
  case $engine in *docker) ;; *) unverified=--tls-verify=false ;; esac
fi

# Packaged first, so that a fault in the chart pushes nothing.
cp -R "$root/charts/kindred" "$work/kindred"
sed "/^image:/,/^[^ ]/s|^  repository: .*|  repository: \"$image\"|" \
  "$root/charts/kindred/values.yaml" >"$work/kindred/values.yaml"
"$helm" package "$work/kindred" --app-version "$tag" --destination "$work" >/dev/null

"$engine" push $unverified "$image:$tag"
pushed=$image@$("$oras" resolve $plain "$image:$tag")
cd "$work"
SYFT_CHECK_FOR_APP_UPDATE=false SYFT_FILE_METADATA_SELECTION=none \
  "$syft" scan --quiet "registry:$pushed" --output cyclonedx-json=sbom.cdx.json
type=application/vnd.cyclonedx+json
"$oras" attach $plain --artifact-type $type "$pushed" "sbom.cdx.json:$type" >/dev/null
"$helm" push $plain kindred-*.tgz "oci://$charts"

echo "Pushed $pushed with its bill of materials. Install it with:"
echo "  helm install kindred oci://$charts/kindred -n kindred --create-namespace --wait${plain:+ $plain}"
