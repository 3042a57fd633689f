"""No row or column of a table vanishes silently, and none that is no data is read."""

import tracemalloc

import pytest

from kindred.model.errors import InputError
from kindred.simulator.trace import read_trace
from kindred.sources.files.prices import read_node_prices
from kindred.sources.files.table import Table
from kindred.sources.files.traffic import read_traffic


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    "title", ["Bytes/sec", "bytes per second", "bytesPerSecond", "Bytes (per sec)", "BYTES / S"]
)
def test_a_title_however_it_is_spelt(write, title):
    text = f"Source,Target,Requests/s,{title}\na,b,5,300\n"
    assert read_traffic(write(text), warn=pytest.fail).calls[0][1:] == ("a", "b", 5, 300)


@pytest.mark.parametrize(
    ("title", "column", "unit"),
    [
        ("Replica count", "replicas", ""),
        ("No. of replicas", "replicas", ""),
        ("Lifetime (s)", "lifetime", "s"),
        ("lifetime_seconds", "lifetime", "s"),
        ("Lifetime in minutes", "lifetime", "m"),
    ],
)
def test_a_title_may_count_or_name_a_unit(title, column, unit):
    columns = dict.fromkeys(("name", "replicas", "lifetime"), ())
    units = {"lifetime": {"s": "s", "minutes": "m"}}
    table = Table(f"name,{title}\na,3\n", name="", columns=columns, required=["name"], units=units)
    assert (table.numbers(column), table.units[column]) == ([3], unit)


def test_a_trace_with_units_in_its_titles():
    clean = "time,service,replicas,cpu,memory,lifetime\n2m,a,3,500m,2Gi,90\n1h,b,1,1m,1Mi,5m\n"
    titles = "Time (min),Service,Replica count,CPU (m),Memory [MiB],Lifetime (s)"
    saved = f"{titles}\n2,a,3,500,2048,90\n1h,b,1,1,1,5m\n"
    assert read_trace(saved, name="") == read_trace(clean, name="")


@pytest.mark.parametrize(
    ("header", "named"), [("MB/s,weight", '"MB/s"'), ("Bytes,weight", '"Bytes"'), (",weight", "3")]
)
def test_a_column_that_is_not_read_is_named(write, header, named):
    warnings = []
    calls = read_traffic(write(f"source,target,{header},empty\na,b,9,5,\n"), warn=warnings.append)
    assert calls.calls[0][3:] == (5, None)
    [warning] = warnings
    assert warning.endswith(f"{named}; if one is bytes_per_second, give it that title")


def test_a_reader_with_no_warnings_of_its_own_logs_them(write, caplog):
    assert read_node_prices(write("node,price,Node count\na,10,3\n")) == {"a": 10}
    assert 'line 1: columns that are not read: "Node count"' in caplog.text


@pytest.mark.parametrize("word", ["Total", "TOTAL:", "Grand total", "Subtotal", "Total (2 nodes)"])
def test_a_total_is_no_node(write, word):
    prices = read_node_prices(write(f"node,price\na,10\ntotal-1,20\n{word},$30\n"))
    assert prices == {"a": 10, "total-1": 20}


def test_rows_that_only_look_like_totals_or_comments_are_read(write):
    calls = read_traffic(write("source,target,weight\ntotal,cart,1\nsum,db,2\nTotal,,3\n")).calls
    assert [call.weight for call in calls] == [1, 2]
    calls = read_traffic(write("#,source,target,weight\n#1,a,b,2\n# old,a,c,3\n")).calls
    assert [call.weight for call in calls] == [2]


HEADER = "source,target,weight\n"


@pytest.mark.parametrize(
    ("head", "filler", "refusal"),
    [
        (HEADER, "\n", ""),
        (HEADER, ",,\n", ""),
        (HEADER, '"","",""\n', ""),
        (HEADER, "#\n", "limit of 20,000 rows"),
        (HEADER, ",", "limit of 100,000 characters"),
        (HEADER, '"x\n",', "limit of 100,000 characters"),
        ("[", "{},", "limit of 200,000 rows"),
    ],
)
def test_filler_costs_little_memory(write, monkeypatch, head, filler, refusal):
    monkeypatch.setattr("kindred.sources.files.table.MAX_ROWS", 20_000)
    size = 4 << 20
    text = head + filler * (size // len(filler)) + "a,b,5\n"
    path = write(text)
    tracemalloc.start()
    try:
        if refusal:
            with pytest.raises(InputError, match=refusal):
                read_traffic(path)
        else:
            assert read_traffic(path).calls == ((text.count("\n"), "a", "b", 5, None),)
        # Reading asks for a buffer as large as the limit, which is never touched.
        assert tracemalloc.get_traced_memory()[1] < (32 << 20) + 4 * size
    finally:
        tracemalloc.stop()
