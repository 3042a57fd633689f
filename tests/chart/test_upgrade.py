"""From the released chart with its values, by each of Helm's ways to keep them."""

import json

import yaml

from tests.chart.support import RELEASED, render, shell

VALUES = {
    "image": {"repository": "kindred"},
    "settings": {"max-share": 0.5},
    "rebalance": "on",
    "allow": {"groups": True, "surge": True},
    "redis": {"bundled": True},
    "priorityClasses": True,
}


def test_an_upgrade_gives_what_a_new_installation_would_and_can_be_undone(cluster, tmp_path):
    def run(script):
        done = shell(cluster, script)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def secret():
        return cluster.api.get("Secret", "kindred/kindred-redis").get("data")

    (values := tmp_path / "values.json").write_text(json.dumps(VALUES))
    run(f"helm install kindred {RELEASED} -n kindred --create-namespace -f {values}")
    password = secret()
    version = cluster.api.request("GET", "/version")["gitVersion"]
    fresh = render(VALUES, "--kube-version", version)

    for flags in ("--reuse-values", "--reset-then-reuse-values", f"-f {values}"):
        run(f"helm upgrade kindred charts/kindred -n kindred {flags}")
        found = filter(None, yaml.safe_load_all(run("helm get manifest kindred -n kindred")))
        assert {f"{item['kind']}/{item['metadata']['name']}": item for item in found} == fresh
        assert secret() is None
        run("helm rollback kindred 1 -n kindred")
        assert secret() == password
