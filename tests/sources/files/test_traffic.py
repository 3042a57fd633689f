import json

import pytest

from kindred.model.errors import InputError
from kindred.sandbox import objects
from kindred.sources.files import traffic
from kindred.sources.files.traffic import read_traffic
from kindred.sources.kubernetes.cluster import Cluster

CLEAN = "source,target,weight\nweb,cart,1250.5\ncart,redis,2\n"
CALLS = [("web", "cart", 1250.5, None), ("cart", "redis", 2.0, None)]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "calls.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_traffic(path)

    return read


@pytest.fixture(scope="module")
def names():
    cluster = Cluster()
    for key in ("shop/web", "shop/cart", "shop/redis", "billing/redis"):
        cluster.load(objects.deployment(key))
    for key in ("shop/pay-v1", "shop/pay-v2"):
        cluster.load(objects.deployment(key, labels={"app": "pay"}))
    cluster.load(objects.service("shop/pay", spec={"trafficDistribution": "PreferClose"}))
    return cluster.names


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        f"Trafic de l'été\n\n{CLEAN}".encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        f"```csv\n{CLEAN}```\n",
        CLEAN + ",,\n# a remark\nTotal,,1252.5\n",
        "sep=;\nSource;Target;Weight\nweb;cart;1250,5\ncart;redis;2\n",
        "source;target;weight\nweb;cart;1.250,5\ncart;redis;2\n",
        "source;target;weight\nweb;cart;1\u202f250,5\ncart;redis;2\n",
        'WEIGHT, note, From, To\n"1,250.5", "a, b", web, cart \n2e0,, cart, redis',
        "| source | target | weight |\n|---|---|---|\n| web | cart | 1250.5 |\n|cart|redis|2|\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    assert [call[1:] for call in read(content).calls] == CALLS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "a,b,-1\n", 'line 4: weight "-1" is negative'),
        (CLEAN + "a,b,NaN\n", 'line 4: weight "NaN" is not a number'),
        (CLEAN + "a,b,1e300\n", "line 4: .* is above"),
        (CLEAN + "a,b,1,5\n", "line 4: more cells than the header"),
        (CLEAN + 'a,b,"1,5"\n', "line 4: .* another decimal mark"),
        (CLEAN + "#N/A,b,1\n", 'line 4: "#N/A" is a spreadsheet'),
        (CLEAN + "#DIV/0!,b,1\n", 'line 4: "#DIV/0!" is a spreadsheet'),
        (CLEAN + "a,,1\n", "line 4: target is empty"),
        (CLEAN + "a,b,\x1b[2J\n", r'line 4: weight "\\x1b\[2J"'),
        ('source,target,weight\n"a,b,1\nc,d,2\n', "line 2: a quote is never closed"),
        ("source;target;weight\na;b;1.250\n", "line 2: .* two ways; write 1250 or 1.2500"),
        ("source,target,wieght\na,b,5\n", "line 1: no column is called weight"),
        ("source,target,weight,calls\na,b,5,6\n", "line 1: two columns stand for weight"),
        ("a,b,5\n", "line 1: no header"),
        ("", "the file is empty"),
        (b"PK\x03\x04\x00", "a workbook"),
        ('{"data": [\n{"parent": "a", "child": "b", "callCount": -3}]}', "line 2: callCount -3"),
        ('{"data": [{"parent": "a"}]}', "line 1: entry 1 needs"),
        ('{"data": [\n', "line 2: not valid JSON"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=rf"calls\.csv.*{message}"):
        read(content)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_MIB", 1)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read(CLEAN * 30_000)


def test_another_row_settles_the_decimal_mark(read):
    calls = read("source;target;weight\na;b;1.250\na;c;0,5\n").calls
    assert [call.weight for call in calls] == [1250, 0.5]


def test_bytes_are_the_weight_when_there_is_no_other(read):
    assert read("source,target,Bytes per second\na,b,300\n").calls[0][3:] == (300, 300)


@pytest.mark.parametrize("wrap", [lambda links: {"data": links, "errors": None}, list])
def test_jaeger(read, names, wrap):
    links = [
        {"parent": "Web", "child": "redis.billing", "callCount": 7},
        {"parent": "web", "child": "cart", "callCount": "9"},
    ]
    edges = read(json.dumps(wrap(links))).resolve(names, strict=True).edges
    assert [(e.source, e.target, e.weight) for e in edges] == [
        ("shop/web", "billing/redis", 7),
        ("shop/web", "shop/cart", 9),
    ]


def test_rows_add_up_and_a_service_shares_them_out(read, names):
    text = "source,target,weight,bytes_per_second\nweb,pay,6,100\nweb,shop/pay,2,\nweb,web,5,5\n"
    edges = read(text).resolve(names, strict=True).edges
    assert [(e.target, e.weight, e.bytes_per_second, e.routing, e.origin) for e in edges] == [
        ("shop/pay-v1", 4, 50, "zone", "measured"),
        ("shop/pay-v2", 4, 50, "zone", "measured"),
    ]


def test_unknown_names_stop_a_plan_but_not_the_service(read, names):
    file = read(CLEAN + "web,crat,1\n")
    with pytest.raises(InputError, match=r"(?s)line 3: .*several namespaces.*line 4: .*crat"):
        file.resolve(names, strict=True)
    graph = file.resolve(names, strict=False)
    assert [(edge.source, edge.target) for edge in graph.edges] == [("shop/web", "shop/cart")]
    assert [notice.workload for notice in graph.notices] == ["shop/cart", "shop/web"]
