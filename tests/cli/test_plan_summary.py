"""The first screen of `kindred plan`: what is saved, how much is known, and what to do."""

import random
import re
from datetime import date

import pytest

from kindred.model.traffic import Flow, MeasuredTraffic
from kindred.sandbox import objects
from kindred.sources.agents import remote
from tests.cli.support import QUICK, running

NODE = 4 * 20.2342 + 16 * 2.711
ZONES = ("--nodes", "9", "--zones", "3")
LABELLED = objects.namespace("shop", labels={"kindred/routing": "enabled"})
NO_HEADLINE = "Too little is known to state a saving"


def calling(name, targets="", **fields):
    calls = {"kindred/depends-on": targets} if targets else {}
    return objects.deployment(f"shop/{name}", annotations=calls, **fields)


def pair(webs, apis):
    return [calling("web", "api", replicas=webs), calling("api", replicas=apis), service("api")]


def service(name):
    return objects.service(f"shop/{name}")


def one_to_a_node(count, **size):
    """Running single replicas, of which two fit on a node."""
    size = {"cpu": "1500m"} | size
    items = [objects.node(f"n{n}") for n in range(count)]
    items += [calling(f"app{n}", **size) for n in range(count)]
    return [*items, *(running(f"app{n}", f"n{n}", **size) for n in range(count))]


@pytest.fixture
def printed(kindred, write):
    return lambda items, *flags: kindred("plan", write(items), *QUICK, *flags).out


@pytest.fixture
def aws(write):
    traffic = write("source,target,bytes_per_second\nweb,api,20000000\n", "calls.csv")
    return (*ZONES, "--cloud", "aws", "--traffic", traffic)


def cells(text, label):
    """Of the first table row with that label."""
    line = next(line for line in text.splitlines() if line.startswith(label))
    return re.split(r"\s{2,}", line)[1:]


def number(cell):
    return float(re.sub(r"[$,%x+]| points", "", cell) or 0)


def steps(text):
    return re.findall(r"^\d\. (.*?)\. ", text, re.M)


def test_a_saving_that_needs_only_routing_is_put_down_to_routing(plan, printed, aws):
    summary = plan(pair(6, 6), *aws)["summary"]
    # Two thirds of 20 MB/s, at two cents a GB.
    assert summary["today"]["fees"] == summary["saving"]["routing"]["dollars"] == 701
    assert summary["saving"]["placement"]["dollars"] == 0
    assert (summary["free_alternative"]["dollars"], summary["free_alternative"]["overloaded"]) == (
        701,
        0,
    )
    text = printed(pair(6, 6), *aws)
    assert text.startswith(f"Kindred would save ${summary['saving']['total']:,} a month\n")
    first = ["Install Kindred", "Let it route the Services", "Let it place the pods"]
    assert steps(text)[:3] == first
    assert "kubectl label namespace shop kindred/routing=enabled\n" in text


def test_the_free_alternative_tells_what_it_overloads(plan, printed, aws):
    free = plan(pair(6, 5), *aws)["summary"]["free_alternative"]
    assert (free["traffic_distribution"], free["overloaded"]) == ("PreferClose", 1)
    assert free["figures"]["peak_endpoint_load"] == pytest.approx(5 / 3)
    assert "It overloads 1 Service: an endpoint gets 1.67x" in printed(pair(6, 5), *aws)


def test_extra_pods_have_their_own_part(plan, printed, aws):
    items = [LABELLED, *pair(6, 1)]
    assert "--extra-pods 2` shows that" in printed(items, *aws)
    saving = plan(items, *aws, "--extra-pods", "2")["summary"]["saving"]
    assert [saving[part]["dollars"] for part in ("routing", "placement", "extra_pods")] == [
        0,
        0,
        701,
    ]
    assert "Add 2 pods" in steps(printed(items, *aws, "--extra-pods", "2"))


@pytest.mark.parametrize("seed", range(8))
def test_rounded_figures_add_up(printed, write, seed):
    rng = random.Random(seed)
    calls = [(rng.randrange(n), n, rng.uniform(1e5, 3e7)) for n in range(1, 6)]
    rows = "".join(f"w{a},w{b},{rate:.0f}\n" for a, b, rate in calls)
    traffic = write(f"source,target,bytes_per_second\n{rows}", "calls.csv")
    items = [calling(f"w{n}", replicas=rng.randint(1, 7), cpu="300m") for n in range(6)]
    items += [service(f"w{n}") for n in range(6)] + [LABELLED] * (seed % 2)
    text = printed(items, *ZONES, "--traffic", traffic, "--extra-pods", str(seed % 3))

    split = text.partition("Saved a month")[2].splitlines()[2:7]
    *parts, total = ([number(cell) for cell in re.split(r"\s{2,}", row)[1:]] for row in split)
    assert [sum(column) for column in zip(*parts, strict=True)] == pytest.approx(total)
    assert f"${abs(total[0]):,.0f} a month" in text.splitlines()[0]
    table = text.partition("Before and after")[2]
    labels = ("Total", "Traffic in its zone", "Traffic on its node")
    for label, gain, sign in zip(labels, total, (-1, 1, 1), strict=True):
        old, new, *change = map(number, cells(table, label))
        assert new - old == pytest.approx(sum(change)) == pytest.approx(sign * gain)
    nodes, fees, both = (cells(table, label)[:2] for label in ("Nodes paid", "Cross-zone", "Total"))
    assert [number(a) + number(b) for a, b in zip(nodes, fees, strict=True)] == [*map(number, both)]


def test_the_headline_is_what_the_printed_steps_give_on_the_same_placement(plan, aws):
    """With the label set and the pods where the plan has them, planning again shows it."""
    zones = [objects.node(f"{zone}{n}", zone=zone) for zone in "abc" for n in range(3)]
    document = plan([*zones, *pair(6, 4)], *aws[4:])
    pods = [
        running(key.removeprefix("shop/"), node, f"{node}-{n}")
        for key, counts in document["placement"].items()
        for node, count in counts.items()
        for n in range(count)
    ]
    again = plan([LABELLED, *zones, *pair(6, 4), *pods], *aws[4:], "--move-cost", "1000")
    assert again["moves"] == 0
    assert again["after"] == document["summary"]["after"] != document["after"]


@pytest.mark.parametrize("silent", [12, 7])
@pytest.mark.parametrize("form", ["table", "html"])
def test_there_is_no_headline_where_few_calls_are_known(plan, printed, silent, form):
    items = [calling("web", "api"), calling("api"), *(calling(f"w{n}") for n in range(silent))]
    document = plan(items, *ZONES)
    assert (document["summary"]["saving"], document["assumptions"][-1]) == (None, f"{NO_HEADLINE}.")
    text = printed(items, *ZONES, "-o", form).partition("<script")[0].rpartition("</style>")[2]
    assert NO_HEADLINE in text
    assert f"Calls are known for only 2 of {silent + 2} workloads" in text
    assert "Measure the traffic" in text
    assert not re.search(r"\d points|-\$|would save", text)


def test_there_is_no_headline_where_few_requests_are_known(plan, printed):
    items = [calling(f"w{n}", f"w{(n + 1) % 9}") for n in range(9)]
    for item in items[1:]:
        del item["spec"]["template"]["spec"]["containers"][0]["resources"]
    for goal in ("traffic", "cost"):
        assert plan(items, "--nodes", "9", "--goal", goal)["summary"]["saving"] is None
        text = printed(items, "--nodes", "9", "--goal", goal)
        assert text.startswith(NO_HEADLINE)
        assert "Requests are missing for 8 of 9 pods" in text
        assert steps(text) == ["Give the pods requests for CPU and memory", "Look again"]
        assert not re.search(r"\d points|-\$", text)


def test_least_cost_needs_no_traffic_for_its_headline(printed):
    text = printed(one_to_a_node(4), "--goal", "cost")
    assert text.startswith("Kindred would save $248 a month\n")
    assert "No calls between workloads are known." in text
    assert "Run it with `--goal cost`." in text
    assert {"Let it move 2 pods", "Remove 2 emptied nodes"} <= set(steps(text))


def test_a_plan_that_gains_nothing_asks_for_nothing(printed):
    text = printed([calling("web", "api", cpu="3"), calling("api", cpu="3")], "--nodes", "4")
    assert (text.splitlines()[0], steps(text)) == ("This plan saves nothing", ["Change nothing"])


def test_a_plan_that_costs_more_says_so(printed):
    items = [*(objects.node(f"n{n}") for n in range(3)), *pair(3, 3)]
    items += [running(name, "n0", n) for name in ("web", "api") for n in range(3)]
    text = printed(items)
    assert text.startswith("This plan would cost $249 a month more\n")
    assert cells(text, "Nodes added (2)")[0] == "-$249"
    assert "If a node fails: One workload loses up to 33%." in text


def test_assumed_nodes_are_not_counted_as_removed(plan):
    items = [calling("web", "api"), calling("api"), calling("db", "api")]
    guessed, stated = plan(items), plan(items, "--nodes", "3")
    assert guessed["after"]["nodes"] == stated["after"]["nodes"] == 1
    assert guessed["summary"]["saving"]["total"] == 0
    assert stated["summary"]["saving"]["total"] == round(3 * NODE) - round(NODE)


def test_the_peak_has_autoscalers_and_cron_jobs_even_without_a_headline(plan, printed):
    job = {"parallelism": 4, "template": calling("nightly", cpu="3")["spec"]["template"]}
    nightly = {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": "nightly", "namespace": "shop"},
        "spec": {"schedule": "0 3 * * *", "jobTemplate": {"spec": job}},
    }
    scaler = {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "app0", "namespace": "shop"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "app0"}, "maxReplicas": 4},
    }
    text = printed([*one_to_a_node(1), nightly, scaler])
    assert text.startswith(NO_HEADLINE)
    assert "Nodes: 1 at this load, 6 at the peak." in text


def test_bytes_to_a_partner_in_an_unknown_zone_stand_beside_the_headline(printed, write):
    external = {"type": "ExternalName", "externalName": "db.example.com", "selector": None}
    items = [*pair(3, 3), objects.service("shop/db", spec=external)]
    traffic = write("source,target,bytes_per_second\nweb,api,1e6\napi,db,3e7\n", "calls.csv")
    text = printed(items, *ZONES, "--traffic", traffic)
    assert "Not priced: 30.0 MB/s to shop/db, whose zone is unknown." in text
    assert "Say where the outside partners are" in steps(text)


def test_what_agents_measured_stands_beside_the_model(printed, monkeypatch):
    total = Flow(cross_zone_bytes_per_second=2e7, monthly_cost=1051.2)
    measured = MeasuredTraffic(300, total, nodes=9, nodes_measured=8)
    document = remote.TrafficDocument(1, measured, (), [])
    monkeypatch.setattr(remote, "fetch_traffic", lambda _: document)
    text = printed(pair(3, 3), *ZONES, "--kindred-url", "localhost:8888")
    assert "Over 5 min, agents on 8 of 9 nodes measured 20.0 MB/s between zones" in text
    assert "which costs $1,051 a month" in text
    assert "Install Kindred" not in steps(text)


def test_a_protected_node_that_is_emptied_is_named_and_not_counted(plan, printed):
    items = one_to_a_node(2)
    for node in items[:2]:
        node["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    items[2] = calling("app0", "app1", cpu="1500m")
    summary = plan(items)["summary"]
    assert (summary["saving"]["total"], len(summary["nodes"]["protected"])) == (0, 1)
    assert "No saving is counted for 1 empty node that must stay." in printed(items)


@pytest.mark.parametrize("form", ["table", "html"])
def test_the_report_names_its_date_its_input_and_its_prices(printed, aws, tmp_path, form):
    days = [date.today()]
    text = printed(pair(6, 6), *aws, "-o", form)
    made = (f"Made on {day} from {tmp_path}/app.yaml, {aws[-1]}." for day in [*days, date.today()])
    assert any(line in text for line in made)
    assert "$20.23 a CPU and $2.71 a GiB a month; $0.02 a GB between zones (AWS)." in text
