import gc
import json

import pytest

from kindred.sandbox.objects import deployment, service
from kindred.sources.kubernetes.decode.addresses import MAX_TEXT, find
from tests.sources.kubernetes.support import container, edges, loaded, thing

CALLS_DB = {("shop/web", "shop/db"): 1}


def shop(*others, env=None, volumes=(), annotations=None, infer=True, **fields):
    variables = [
        {"name": name, "value" if isinstance(value, str) else "valueFrom": value}
        for name, value in (env or {}).items()
    ]
    spec = {"containers": [container(env=variables, **fields)], "volumes": list(volumes)}
    return loaded(
        deployment("shop/web", spec=spec, annotations=annotations),
        deployment("shop/db"),
        service("shop/web"),
        service("shop/db", spec={"ports": [{"port": 5432}]}),
        *others,
        infer=infer,
    )


def settings(**data):
    return thing("ConfigMap", "shop/settings", data=data)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("X", "db:5432"),
        ("X", "http://db"),
        ("X", "postgres://user:p@ss@db:5432/shop?ssl=1"),
        ("X", "jdbc:postgresql://db/shop"),
        ("X", "jdbc:sqlserver://db;user=a"),
        ("X", "jdbc:oracle:thin:@db:5432:sid"),
        ("X", "mongodb://other:1,db-0.db:5432/x"),
        ("X", "dns:///db:5432"),
        ("X", "db.shop.svc.cluster.local."),
        ("X", "db-0.db.shop.svc"),
        ("X", "Server=db;Password=x"),
        ("X", "user=a host=db"),
        ("X", "a:b@tcp(db:5432)/shop"),
        ("JAVA_OPTS", "-Xmx1g -Ddb.host=db"),
        ("DB_HOST", "DB"),
        ("PGHOST", "db.shop"),
        ("dbAddress", "other, db"),
        ("TOKEN_URL", "http://db/token"),
        ("IMAGE_SERVICE_HOST", "db"),
        ("IMAGE_SERVICE_URL", "http://db:80"),
        ("IMAGE_HOST", "db"),
        ("productImagesAddr", "db"),
        ("IMAGE_RESIZER", "db:5432"),
        ("CALLBACK_SERVICE_URL", "http://db"),
        ("PUBLIC_SVC_HOST", "db"),
        ("AUDIENCE_HOST", "db"),
        ("ORIGIN_SERVER", "db"),
    ],
)
def test_found(name, value):
    [edge] = shop(env={name: value}).graph.edges
    assert (edge.target, edge.origin, edge.routing) == ("shop/db", "inferred", "even")
    assert edge.evidence == f"env {name}"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_NAME", "db"),
        ("OTEL_SERVICE_NAME", "db"),
        ("CACHE_BACKEND", "db"),
        ("X", "db:15"),
        ("X", "registry/db:5432"),
        ("X", "https://db.example.com:5432/db"),
        ("X", "db.shop.example.com:5432"),
        ("X", "postgres://db:5432@elsewhere/db"),
        ("X", "my_db:5432 my-db:5432"),
        ("X", "file://db/x"),
        ("X", "--listen db:5432"),
        ("DB_HOST", "db.other"),
        ("NO_PROXY", "db.shop.svc"),
        ("ALLOWED_HOSTS", "db"),
        ("CORS_ORIGIN", "http://db"),
        ("SIDECAR_IMAGE", "db:5432"),
        ("IMAGE_NAME", "db:5432"),
        ("IMAGE_REGISTRY_HOST", "db"),
        ("OAUTH_CALLBACK_URL", "http://db"),
        ("PUBLIC_URL", "http://db"),
        ("TRUSTED_SERVICE_HOSTS", "db"),
        ("DB_PASSWORD", "db:5432"),
        ("SELF_URL", "http://web"),
        ("DB_HOST", {"secretKeyRef": {"name": "settings", "key": "HOST"}}),
    ],
)
def test_not_found(name, value):
    assert edges(shop(settings(HOST="db"), env={name: value})) == {}


OWN_NAMESPACE = {"fieldRef": {"fieldPath": "metadata.namespace"}}
FROM_MAP = {"configMapKeyRef": {"name": "settings", "key": "where"}}
ALL_KEYS = [{"configMapRef": {"name": "settings"}}]


@pytest.mark.parametrize(
    "fields",
    [
        {"args": ["--db-host", "db"]},
        {"args": ["--upstream=db"]},
        {"command": ["sh", "-c", "psql -h db"]},
        {"env": {"A": "db", "NS": OWN_NAMESPACE, "B": "tcp://$(A).$(NS):$(UNKNOWN)"}},
        {"env": {"A": "db"}, "command": ["sh", "-c", "curl http://${A}/"]},
        {"env": {"DB_HOST": FROM_MAP}},
        {"env": {"A": FROM_MAP, "B": "http://$(A):80"}},
        {"envFrom": ALL_KEYS, "args": ["http://$(where)/"]},
    ],
)
def test_args_variables_and_keys(fields):
    assert edges(shop(settings(where="db"), **fields)) == CALLS_DB


def test_whole_config_maps():
    assert edges(shop(settings(DB_HOST="db"), envFrom=ALL_KEYS)) == CALLS_DB
    assert edges(shop(settings(DB_HOST="db"), envFrom=ALL_KEYS, env={"DB_HOST": "x"})) == {}
    index = shop(volumes=[{"projected": {"sources": [{"configMap": {"name": "settings"}}]}}])
    for text, expected in [
        ("store:\n  host: db\n", CALLS_DB),
        ("# host: db\nname: db  # or http://db\n", {}),
        ('{"store": {"hosts": ["db"]}}', CALLS_DB),
        ("upstream x {\n  server db:5432;\n}", CALLS_DB),
    ]:
        index.load(settings(file=text))
        assert edges(index) == expected


def test_a_file_may_be_named_after_any_service():
    mounted = [{"configMap": {"name": "settings"}}]
    for name in ("image-service.yaml", "public.conf", "callback.json"):
        assert edges(shop(settings(**{name: "a: 1\nhost: db"}), volumes=mounted)) == CALLS_DB


def reading(lists, form):
    """Workloads with a Service each. `lists` has the names that each reader's settings list."""
    made = []
    for reader, names in lists.items():
        hosts, own = {f"{name}_HOST": name for name in names}, {"name": reader}
        text = {"services.json": json.dumps({n: {"addr": n, "port": 80} for n in names}, indent=1)}
        spec = {
            "shared": {"containers": [container(envFrom=ALL_KEYS)]},
            "envFrom": {"containers": [container(envFrom=[{"configMapRef": own}])]},
            "file": {"volumes": [{"configMap": own}]},
            "item": {"volumes": [{"configMap": own | {"items": [{"key": "services.json"}]}}]},
            "env": {
                "containers": [container(env=[{"name": k, "value": v} for k, v in hosts.items()])]
            },
        }[form]
        key = "shop/settings" if form == "shared" else f"shop/{reader}"
        made.append(thing("ConfigMap", key, data=text if form in ("file", "item") else hosts))
        made.append(deployment(f"shop/{reader}", spec=spec))
    everyone = {*lists, *"".join(lists.values())}
    made += [deployment(f"shop/{name}") for name in everyone - {*lists}]
    return loaded(*made, *(service(f"shop/{name}") for name in everyone))


COPIES = ("envFrom", "file", "item")


@pytest.mark.parametrize(
    ("lists", "forms"),
    [
        (dict.fromkeys("abc", "abc"), ("shared", *COPIES)),
        (dict.fromkeys("abcde", "abcde"), ("shared", "env", *COPIES)),
        (dict.fromkeys("abc", "vwxyz"), ("shared", *COPIES)),
        ({"a": "bcd", "b": "acd", "c": "abd", "d": "abc"}, COPIES),
        ({"a": "abcx", "b": "abcy", "c": "abc", "d": "abc"}, COPIES),
    ],
)
def test_an_address_book_gives_a_warning_and_no_edge(lists, forms):
    for form in forms:
        graph = reading(lists, form).graph
        [notice] = graph.notices
        assert (graph.edges, notice.reason) == ((), "AddressBook"), form
        assert f"that {len(lists)} workloads have" in notice.message


@pytest.mark.parametrize(
    ("lists", "forms"),
    [
        (dict.fromkeys("abcd", "xyz"), ("shared", "env", *COPIES)),
        (dict.fromkeys("ab", "vwxyz"), ("shared", *COPIES)),
        (dict.fromkeys("abc", "vwxyz"), ("env",)),
        ({"a": "bcdef", "b": "ax", "c": "ax", "d": "ax"}, COPIES),
    ],
)
def test_shared_backends_and_a_gateway_are_no_address_book(lists, forms):
    calls = {(f"shop/{reader}", f"shop/{name}") for reader in lists for name in lists[reader]}
    for form in forms:
        index = reading(lists, form)
        assert (set(edges(index)), index.graph.notices) == (calls, ()), form


def test_an_external_name_inside_the_cluster():
    alias = thing("Service", "shop/store", spec={"externalName": "db.shop.svc.cluster.local"})
    assert edges(shop(alias, env={"X": "http://store"})) == CALLS_DB


def test_declared_outranks_inferred():
    env = {"DB_HOST": "db"}
    [edge] = shop(env=env, annotations={"kindred/depends-on": "db=0.2"}).graph.edges
    assert (edge.origin, edge.weight) == ("declared", 0.2)
    assert edges(shop(env=env, annotations={"kindred/depends-on": "db=0"})) == {}
    assert edges(shop(env=env, infer=False)) == {}


def test_no_value_is_kept():
    secret = "hunter2"
    text = f"postgres://a:{secret}@db,{secret}:80/x"
    index = shop(settings(HOST=secret), env={"A": text, "B_HOST": secret}, envFrom=ALL_KEYS)
    assert edges(index) == CALLS_DB
    waiting, seen = [vars(index)], set()
    while waiting:
        each = waiting.pop()
        if id(each) not in seen and not callable(each):
            seen.add(id(each))
            assert secret not in repr(each)
            waiting += gc.get_referents(each)
    assert len(seen) > 100


def test_variables_that_double_stay_bounded():
    env = {"V0": "db:5432 "} | {f"V{i + 1}": f"$(V{i})$(V{i})" for i in range(60)}
    assert edges(shop(env=env)) == CALLS_DB


@pytest.mark.parametrize(
    "unit", ["a", "a.", "a=", "://", " ", "host=", "-a ", "host=-", "a:1,", '="']
)
def test_long_repetitive_text_ends(unit):
    assert len(find(unit * MAX_TEXT, is_host=True)) <= 3
