import gc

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


def test_an_address_book_says_nothing_of_who_calls():
    spec = {"containers": [container(envFrom=ALL_KEYS)]}
    book = settings(**{f"{name}_HOST": name for name in "abc"})
    members = [deployment(f"shop/{name}", spec=spec) for name in "abc"]
    assert edges(loaded(book, *members, *(service(f"shop/{name}") for name in "abc"))) == {}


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
