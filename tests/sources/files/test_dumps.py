"""Dumps and support bundles, with all that lies among their objects."""

import json
import re
import subprocess

import pytest
import yaml

from kindred.model.errors import InputError
from kindred.sandbox import objects
from kindred.sources.files.manifests import load_manifests
from kindred.sources.kubernetes.cluster import Cluster

WEB, CART = (objects.deployment(f"shop/{name}") for name in ("web", "cart"))
STRAY = json.dumps(objects.deployment("shop/from-a-log")).encode()
LOG = b"\x1b[31m{unbalanced\r\n\x00\xff\xfe\n---\n" + STRAY + b"\nno line break at the end"


def load(*paths):
    cluster = Cluster()
    warnings = load_manifests(paths, cluster).warnings
    return cluster.snapshot(), warnings


def folder(root, files):
    for name, content in {"app.yaml": yaml.safe_dump(WEB), **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def test_what_kubectl_cluster_info_dump_writes(cluster, tmp_path):
    # The node has no address, so the API server asks no kubelet for logs.
    pods = [objects.pod(f"{space}/lone", spec={"nodeName": "n1"}) for space in ("default", "shop")]
    for item in (objects.namespace("shop"), objects.node("n1"), WEB, *pods):
        cluster.api.create(item)
    command = [cluster.program("kubectl"), "--kubeconfig", cluster.kubeconfig]
    command += ["--cache-dir", tmp_path / "cache", "cluster-info", "dump", "--all-namespaces"]
    paths = [tmp_path / "folder"]
    subprocess.run([*command, "--output-directory", paths[0]], check=True, capture_output=True)
    for form in ("json", "yaml"):
        dump = subprocess.check_output([*command, "-o", form])
        assert dump.count(b"==== END logs") == 2
        saved = {
            "plain": dump,
            "logs": dump.replace(b"==== END", LOG + b"==== END"),
            "powershell": dump.decode().replace("\n", "\r\n").encode("utf-16"),
        }
        for name, content in saved.items():
            paths.append(tmp_path / f"{name}.{form}")
            paths[-1].write_bytes(content)
    for path in paths:
        snapshot, warnings = load(path)
        assert (snapshot.nodes.keys(), warnings) == ({"n1"}, []), path
        assert snapshot.workloads.keys() == {"shop/web", "shop/lone", "default/lone"}, path
    for form in ("json", "yaml"):
        (tmp_path / "part").write_bytes(subprocess.check_output([*command[:-1], "-o", form]))
        assert ["--all-namespaces" in one for one in load(tmp_path / "part")[1]] == [True]


START = "==== START logs for container c of pod shop/p ====\n"


@pytest.mark.parametrize(
    ("tail", "warning"),
    [
        (f"{START}cut", "line 2: the dump ends inside this log"),
        ("Error from server (Forbidden): pods is forbidden\n", "line 2: kubectl reported an error"),
        ("Warning: v1 Endpoints is deprecated\nCluster info dumped to standard output\n", ""),
    ],
)
def test_an_incomplete_dump_says_so(tmp_path, tail, warning):
    (tmp_path / "dump").write_text(f"{json.dumps(WEB)}\n{tail}")
    snapshot, warnings = load(tmp_path / "dump")
    assert snapshot.workloads.keys() == {"shop/web"}
    assert [warning in one for one in warnings] == [True] * bool(warning)


def test_lines_are_counted_across_logs(tmp_path):
    bad = json.dumps(objects.deployment("shop/bad", cpu="lots"))
    (tmp_path / "dump").write_text(f"{START}one\ntwo\n{START.replace('START', 'END')}{bad}")
    with pytest.raises(InputError, match="dump, line 5: Deployment shop/bad"):
        load(tmp_path / "dump")


UNRELATED = {
    "package.json": '{"name": "shop"}',
    "tsconfig.json": '{\n// a comment\n"a": [1,}',
    "playbook.yml": "- hosts: all\n  vars: {{ nope }}\n",
    "catalog.yaml": "metadata: {name: x}\nspec: {owner: y}\n",
    "kind.json": '{"kind": "ServiceLevel", "a": ',
    "heap.json": b"\x00\x01\x02\x03\x00\x00\x07",
    "packed.json": b"\x1f\x8b\x08\x00",
    "secret.json": "REDACTED",
    "pods.json": '{"kind": "PodList", "items": [{"metadata": ***HIDDEN***\n"x"',
}


@pytest.mark.parametrize("name", UNRELATED)
@pytest.mark.parametrize("given", ["folder", "glob"])
def test_an_unrelated_or_redacted_file_is_passed_over_with_a_warning(tmp_path, name, given):
    folder(tmp_path, {name: UNRELATED[name]})
    snapshot, [warning] = load(*([tmp_path] if given == "folder" else tmp_path.iterdir()))
    assert snapshot.workloads.keys() == {"shop/web"}
    assert re.fullmatch(rf".*/{name}[:,] .*; passed over", warning)
    with pytest.raises(InputError, match=name):
        load(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "# **********\nkind: Deployment\nmetadata:\n\tname: x\n",
        yaml.safe_dump(objects.deployment("shop/bad", cpu="lots")),
        "apiVersion: apps/v1\nmetadata: {name: x}\nspec: {}\n",
    ],
)
def test_a_mistake_in_a_manifest_is_still_an_error(tmp_path, text):
    with pytest.raises(InputError, match=r"bad\.yaml, line"):
        load(folder(tmp_path, {"bad.yaml": text}))


@pytest.mark.parametrize("dump", [yaml.safe_dump, lambda value: json.dumps(value, indent=1)])
def test_a_redaction_costs_at_most_its_own_object(tmp_path, dump):
    items = [
        objects.deployment("shop/cart", annotations={"password": "MASK"}),
        objects.deployment("shop/lost", cpu="MASK"),
    ]
    text = re.sub('"?MASK"?', "***HIDDEN***", dump({"kind": "List", "items": items}))
    snapshot, [warning] = load(folder(tmp_path, {"deployments.yaml": text}))
    assert snapshot.workloads.keys() == {"shop/web", "shop/cart"}
    assert re.search("Deployment shop/lost: .*cpu.* is redacted, and left out", warning)


def test_a_bundle_names_kinds_by_its_paths(tmp_path):
    def bare(item):
        rest = {key: value for key, value in item.items() if key not in ("kind", "apiVersion")}
        return rest | {"metadata": item["metadata"] | {"uid": item["metadata"]["name"]}}

    files = {
        "cluster-resources/nodes.json": json.dumps([bare(objects.node("n1"))]),
        "cluster-resources/deployments/shop.json": json.dumps({"items": [bare(CART)]}),
        "cluster-resources/deployments/empty.json": '{"metadata": {}, "items": null}',
        **{f"host/{n}.json": '{"load": 1}' for n in range(7)},
    }
    snapshot, [warning] = load(folder(tmp_path, files))
    assert (snapshot.nodes.keys(), snapshot.workloads.keys()) == ({"n1"}, {"shop/web", "shop/cart"})
    assert warning.endswith("4.json and 2 more: no Kubernetes objects found; passed over")


def test_links_are_followed_once(tmp_path):
    root = folder(tmp_path / "root", {})
    (root / "base").symlink_to(folder(tmp_path / "base", {"app.yaml": yaml.safe_dump(CART)}))
    (root / "loop").symlink_to(root)
    (root / "gone.yaml").symlink_to(tmp_path / "gone")
    snapshot, [warning] = load(root)
    assert snapshot.workloads.keys() == {"shop/web", "shop/cart"}
    assert "gone.yaml: a broken link" in warning


def test_an_object_that_replaces_another_is_named(tmp_path):
    job = objects.pod("shop/x") | {"metadata": {"generateName": "migrate-", "namespace": "shop"}}
    items = [objects.namespace("shop")] * 2 + [objects.node("n", cpu=n) for n in "48"] + [job] * 2
    _, (node, pod) = load(folder(tmp_path, {"more.yaml": yaml.safe_dump_all(items)}))
    assert "Node n replaces the one at" in node
    assert "Pod shop/migrate- replaces the one at" in pod
