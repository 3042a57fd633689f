import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kindred.formats.yaml_stream import documents
from kindred.model.errors import InputError
from kindred.sandbox import objects
from kindred.sources.files.manifests import load_manifests
from kindred.sources.kubernetes.cluster import Cluster
from tests.fuzz.support import examples

ITEMS = [
    objects.deployment("shop/web", replicas=2, annotations={"kindred/depends-on": "cart=3"}),
    objects.deployment("shop/cart"),
]
CLEAN = yaml.safe_dump_all(ITEMS)
LIST = {"apiVersion": "v1", "kind": "List", "items": ITEMS}
BARE = [{"metadata": item["metadata"], "spec": item["spec"]} for item in ITEMS]
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12)
)
BAD = objects.deployment("shop/bad", cpu="lots")


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "app.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        cluster = Cluster()
        warnings = load_manifests([path], cluster).warnings
        return cluster.snapshot(), warnings

    return load


SAVED = {
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": CLEAN.encode("utf-16"),
    "empty documents": f"---\n# Source: nothing\n---\n{CLEAN}---\n\n---\n",
    "list": yaml.safe_dump(LIST),
    "json list": json.dumps(LIST, indent="\t"),
    "json array": json.dumps(ITEMS),
    "json lines": "\n".join(map(json.dumps, ITEMS)),
    "json documents": "\n---\n".join(map(json.dumps, ITEMS)),
    "typed list": json.dumps({"apiVersion": "apps/v1", "kind": "DeploymentList", "items": BARE}),
    "unknown kinds": CLEAN + "---\nkind: Widget\nspec: [1]\n---\nkind: ServiceAccount\n",
    "a secret": CLEAN + "---\napiVersion: v1\nkind: Secret\nmetadata: 7\n",
    "templates as data": CLEAN + "---\nkind: Rule\ndata:\n  text: '{{ .Values.x }}'\n",
    "quantities": CLEAN.replace("100m", "0.1").replace("64Mi", "67108864"),
    "exponents": CLEAN.replace("100m", "1e-1").replace("64Mi", "0.0625Gi"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, form):
    clean, _ = load(CLEAN)
    assert (len(clean.workloads), len(clean.graph.edges)) == (2, 1)
    assert load(SAVED[form]) == (clean, [])


REFUSED = {
    "line 3: an unrendered template": "kind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n",
    "line 1: an unrendered template": "{{- if .Values.enabled }}\nkind: Pod\n{{- end }}\n",
    "line 2: an unrendered template": 'kind: Pod\nimage: "{{ .Values.image }}"\n',
    "line 4: an unrendered template": "a: 1\n---\n\nkind: Pod\nmetadata: {name: '{{ name }}'}\n",
    "line 6: aliases expand to more than": BOMB,
    "line 1: an alias with no finished anchor": "a: &a [*a]\n",
    "line 1: nested deeper than": "a: " + "[" * 300,
    "line 1: .*nest": "[" * 100_000,
    "line 2: a second kind; put --- between": "kind: Pod\nkind: Service\n",
    "line 2: not valid YAML: indented with a tab": "metadata:\n\tname: x\n",
    "line 1: not valid YAML: a no-break space": "kind:\xa0Pod\nmetadata: {name: x}\n",
    "line 2: not valid YAML: a control character": "kind: Pod\nx: \x07\n",
    "line 2: not valid JSON": '{"kind":\n "Pod"',
    "line 1: the object has no kind": "apiVersion: v1\nmetadata: {name: x}\n",
    "line 4: Deployment shop/bad.*cpu": f"kind: List\nitems:\n- {{}}\n- {json.dumps(BAD)}\n",
    "line 3: Deployment shop/bad.*cpu": f"[{json.dumps(ITEMS[0])},\n\n{json.dumps(BAD)}]",
    "line 1: Deployment shop/bad.*cpu": json.dumps(BAD).replace('"lots"', "NaN"),
    "line 1: .*surrogates": json.dumps(objects.deployment("shop/\ud800")),
    "no Kubernetes objects": "replicaCount: 3\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_with_its_line(load, message):
    with pytest.raises(InputError, match=rf"app\.yaml[,:] {message}"):
        load(REFUSED[message])


def test_an_error_never_quotes_the_file(load):
    with pytest.raises(InputError) as raised:
        load("kind: Secret\nstringData:\n  password: hunter2: [\n")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("kind", ["deployment", "Deploymnet", "DeploymentConfig"])
def test_pods_that_are_left_out_are_reported(load, kind):
    snapshot, [warning] = load(CLEAN.replace("Deployment", kind, 1))
    assert list(snapshot.workloads) == ["shop/cart"]
    assert f'line 1: "{kind}" of "apps/v1" is not a known kind' in warning


def test_a_folder_is_read_in_order_without_hidden_or_foreign_files(tmp_path):
    files = {
        "a.yaml": CLEAN,
        "later/b.JSON": json.dumps(objects.deployment("shop/web", replicas=5)),
        "values.yml": "replicaCount: 3",
        "README.md": "{{",
        "._a.yaml": "\0\5",
        ".git/c.yaml": "{{",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    cluster = Cluster()
    warning, unrelated = load_manifests([tmp_path], cluster).warnings
    assert unrelated.endswith("values.yml: no Kubernetes objects found; passed over")
    assert cluster.workloads["shop/web"].replicas == 5
    assert "b.JSON, line 1: Deployment shop/web replaces the one at" in warning


def test_anchors_merges_and_scalars_are_read_as_kubectl_does():
    text = "a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}\non: [yes, 0644, 1:30, 2024-01-01, !!str 5, ~]"
    assert next(documents(text, name="")).value == {
        "a": {"x": 1, "y": 2},
        "b": {"x": 1, "y": 3},
        "on": [True, 420, "1:30", "2024-01-01", "5", None],
    }


_TEXT = st.text("ab01 .:-_#'\"\n", max_size=6)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**18), 10**18) | _TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(_TEXT, inner, max_size=4),
)


@examples(150)
@given(st.lists(_VALUES, max_size=3))
def test_it_reads_back_what_pyyaml_writes(values):
    assert [one.value for one in documents(yaml.safe_dump_all(values), name="")] == values


@pytest.mark.parametrize(("replicas", "expected"), [(None, 4), (2, 4), (6, 6), (0, 0)])
def test_an_autoscaler_raises_its_workload_to_the_minimum(load, replicas, expected):
    scaler = {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "scaler", "namespace": "shop"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 4},
    }
    webs = [objects.deployment("shop/web", replicas=replicas), objects.deployment("other/web")]
    snapshot, warnings = load(yaml.safe_dump_all([scaler, *webs]))
    found = {key: workload.replicas for key, workload in snapshot.workloads.items()}
    assert (found, warnings) == ({"shop/web": expected, "other/web": 1}, [])


@pytest.mark.parametrize(
    ("hook", "kept"), [("test", False), ("test-success", False), ("post-install, test", True)]
)
def test_a_charts_tests_are_not_workloads(load, hook, kept):
    probe = objects.pod("shop/probe", annotations={"helm.sh/hook": hook})
    snapshot, _ = load(yaml.safe_dump_all([*ITEMS, probe]))
    assert ("shop/probe" in snapshot.workloads) == kept


def test_a_kustomization_is_not_passed_over_in_silence(tmp_path):
    (tmp_path / "kustomization.yaml").write_text("resources: [app.yaml]\nnamespace: other\n")
    with pytest.raises(InputError, match=r"no Kubernetes objects found; .* kubectl kustomize"):
        load_manifests([tmp_path], Cluster())
    (tmp_path / "app.yaml").write_text(CLEAN)
    [warning] = load_manifests([tmp_path], Cluster()).warnings
    assert "kustomization.yaml is not applied" in warning


@pytest.mark.parametrize("namespace", ["SHOP", "shop.", " shop "])
def test_a_namespace_that_cannot_exist_is_a_warning(load, namespace):
    _, [warning] = load(yaml.safe_dump(objects.deployment(f"{namespace}/web")))
    assert warning.endswith(f'line 1: Kubernetes would refuse the namespace "{namespace}"')
