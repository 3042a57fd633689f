"""Two Kindreds and a real Redis, stepped by hand."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import current_thread, main_thread
from types import SimpleNamespace

import pytest
from msgspec import Raw

from kindred.kube.lease import Term
from kindred.model.load import Usage
from kindred.model.plan import Plan
from kindred.sandbox import objects
from kindred.scheduler.debug.account import Account
from kindred.scheduler.debug.explain import Explainer
from kindred.scheduler.extender.binder import Binder
from kindred.scheduler.measuring import MeasuringController
from kindred.scheduler.planning.memo import PlanMemo
from kindred.scheduler.replication.cooldowns import Cooldowns
from kindred.scheduler.replication.status import Replication
from kindred.sources.prometheus.client import Client, Query
from kindred.sources.prometheus.collector import Collector
from kindred.sources.prometheus.history import History, Trace
from kindred.sources.prometheus.learned import Learned
from kindred.store import interface
from kindred.store.formats import StoredSearch, seal
from kindred.store.redis_store import RedisStore
from kindred.store.redis_url import parse
from tests.scheduler.rig import Rig, pod

PREFIX = "kindred:c1:kindred:"
PLAN = Plan({"default/web": {"n1": 2, "n3": 1}}, {"default/big": 1}, 0.25, 900)
OTHER_PLAN = Plan({"default/web": {"n2": 3}})
LEARNED = Learned(
    traffic={
        "istio": History((Trace("default/web", "default/cart", 1.0, 4.0, 2.0, 9e3),), 9e3, 60)
    },
    usage={"default/web": Usage({"cpu": 250.0}, "cpu", 9e3, "prometheus")},
)
# Version 1, as released. These must stay readable.
STORED = {
    "plan": (
        b'kindred:1:6c23a3a7:{"placement":{"default/web":{"n1":2,"n3":1}},"unplaced":{"default'
        b'/big":1},"cost":0.25,"steps":900}'
    ),
    "cooldowns": (b'kindred:1:0e4f18b9:{"default/web":1600.0}'),
    "learned": (
        b'kindred:1:44c6527c:{"version":1,"traffic":{"istio":{"traces":[["default/web","defaul'
        b't/cart",1.0,4.0,2.0,9000.0]],"at":9000.0,"covered":60.0}},"usage":{"default/web":{"p'
        b'er_pod":{"cpu":250.0},"resource_class":"cpu","sampled_at":9000.0,"source":"prometheu'
        b's"}}}'
    ),
    "decisions": (
        b'kindred:1:966adaa7:[{"namespace":"default","name":"web-1","uid":"u1","workload":"def'
        b'ault/web","node":"n1","planned":true,"at":1000.0,"attempt":1,"bound_to":"n1","reason'
        b'":"next to default/cart"}]'
    ),
    "searches": (
        b'kindred:1:4a8c8b6c:[{"key":"abc","seconds":1.5,"plan":{"placement":{"default/web":{"'
        b'n1":2,"n3":1}},"unplaced":{"default/big":1},"cost":0.25,"steps":900}}]'
    ),
}


class Belief:
    """What a Kindred believes of its leadership, and what the API server would tell it."""

    lease = holder = problem = ""

    def __init__(self, term):
        self.term = self.truth = term
        self.while_confirming = lambda: None

    @property
    def leading(self):
        return self.term is not None

    def confirm(self):
        answer = self.truth
        self.while_confirming()
        return answer


class Kindred(Rig):
    def __init__(self, url, *, term=None, cluster="c1", timeout=30):
        super().__init__()
        self.belief, self.memo = Belief(term), PlanMemo(None)
        self.cooldowns = Cooldowns(clock=lambda: 1000.0)
        self.collector = Collector(Client("http://127.0.0.1:1"))
        measuring = MeasuringController(self.manager, self.cache, self.plans, None)
        self.explanations = Explainer(Account(self.cache), self.plans, self.decisions, measuring)
        self.replication = Replication(
            self.manager,
            SimpleNamespace(request=lambda *_: b'{"metadata":{"uid":"%b"}}' % cluster.encode()),
            self.cache,
            self.plans,
            leadership=self.belief,
            store=RedisStore(parse(url), timeout=timeout),
            decisions=self.decisions,
            memo=self.memo,
            cooldowns=self.cooldowns,
            collector=self.collector,
        )

    def share(self):
        self.replication.replicator.sync(everything=True)
        return self.replication.report()["store"]

    def lead(self, term):
        self.belief.term = self.belief.truth = term


@pytest.fixture
def kindred(server):
    made = []
    yield lambda **options: made.append(Kindred(server.url, **options)) or made[-1]
    for one in made:
        one.replication.replicator.store.close()


@pytest.fixture
def leader(kindred):
    one = kindred(term=Term("lease", 7))
    one.plans.plan = PLAN
    assert one.share()["writing"]
    return one


def stored_plan(kindred):
    reader = kindred()
    reader.share()
    return reader.plans.plan


def test_version_1_is_read_and_written_byte_for_byte(server, kindred):
    server.admin.mset({PREFIX + name: value for name, value in STORED.items()})
    one = kindred()
    assert not any(one.share()["ignored"].values())
    one.replication.before_poll()
    assert (one.plans.plan, one.collector.learned) == (PLAN, LEARNED)
    assert one.cooldowns.left("default/web") == 600
    assert one.memo.searches() == [StoredSearch("abc", 1.5, Raw(STORED["plan"][19:]))]
    assert one.explanations.decisions(9)["decisions"] == [
        {
            "pod": "default/web-1",
            "workload": "default/web",
            "node": "n1",
            "bound": True,
            "deleted": True,
            "planned": True,
            "reason": "next to default/cart",
            "attempt": 1,
            "time": "1970-01-01T00:16:40.000+00:00",
        }
    ]
    server.admin.flushall()
    one.lead(Term())
    one.share()
    assert {name: server.admin.get(PREFIX + name) for name in STORED} == STORED
    assert all(server.admin.ttl(key) > 0 for key in server.admin.scan_iter())


def test_a_field_from_a_later_release_is_passed_over(server, kindred):
    server.admin.set(PREFIX + "plan", seal(STORED["plan"][19:-1] + b',"more":[1]}'))
    assert stored_plan(kindred) == PLAN


@pytest.mark.parametrize(
    ("value", "flaw"),
    [
        (b"", "corrupt"),
        (b"\xff\x00garbage", "corrupt"),
        (STORED["plan"][:-9], "corrupt"),
        (STORED["plan"].replace(b'"n1":2', b'"n1":3'), "corrupt"),
        (seal(STORED["plan"][19:].replace(b'"n1":2', b'"n1":-2')), "corrupt"),
        (seal(b'{"more":' + b"[" * 100_000), "corrupt"),
        (b"kindred:2:anything at all", "version"),
        (bytes(interface.MAX_VALUE_BYTES + 1), "oversized"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_bad_value_is_ignored_counted_once_and_replaced(server, kindred, leader, value, flaw):
    standby = kindred()
    standby.share()
    server.admin.set(PREFIX + "plan", value)
    standby.share()
    report = standby.share()
    assert report["up"]
    assert {name: n for name, n in report["ignored"].items() if n} == {flaw: 1}
    assert standby.plans.plan == PLAN
    leader.share()
    assert leader.plans.plan == PLAN
    assert server.admin.get(PREFIX + "plan") == STORED["plan"]


@pytest.mark.parametrize("part", STORED)
def test_no_part_takes_in_the_wrong_shape(server, kindred, part):
    server.admin.set(PREFIX + part, seal(b'{"version":"x","placement":[]}'))
    report = kindred().share()
    assert (report["up"], report["ignored"]["corrupt"]) == (True, 1)


def test_a_part_too_large_to_store_does_not_hold_up_the_rest(monkeypatch, kindred, leader):
    monkeypatch.setattr(interface, "MAX_VALUE_BYTES", 60)
    leader.plans.plan = OTHER_PLAN
    leader.cooldowns.start("a", 5)
    leader.share()
    assert leader.share()["ignored"]["oversized"] == 1
    (standby := kindred()).share()
    assert standby.cooldowns.left("a") == 5


def test_nothing_is_written_or_fetched_twice(kindred, leader):
    standby = kindred()
    for _ in range(3):
        leader.share()
        standby.share()
    plans = [one.replication.report()["shared"]["plan"] for one in (leader, standby)]
    assert [(plan["writes"], plan["reads"]) for plan in plans] == [(1, 0), (0, 1)]


def test_clusters_do_not_see_each_other(kindred, leader):
    other = kindred(cluster="c2", term=Term())
    assert other.share()["writing"]
    assert other.plans.plan == Plan()
    assert leader.share()["writing"]


def test_a_new_leader_takes_in_the_last_writes_before_it_writes(kindred, leader):
    leader.cooldowns.start("default/web", 600)
    leader.collector.learned = LEARNED
    leader.share()
    successor = kindred(term=Term("lease", 8))
    successor.cooldowns.start("default/web", 5)
    assert successor.share()["writing"]
    assert (successor.plans.plan, successor.cooldowns.left("default/web")) == (PLAN, 600)
    # Although the successor has not polled yet.
    (third := kindred()).share()
    third.replication.before_poll()
    assert third.collector.learned == LEARNED


def test_fresh_learning_is_not_replaced_by_what_is_much_older(kindred, leader):
    leader.collector.learned = LEARNED
    leader.share()
    standby, fresh = kindred(), {"istio": History(at=9e4)}
    standby.collector.learned = Learned(traffic=fresh)
    standby.share()
    standby.replication.before_poll()
    assert standby.collector.learned == Learned(traffic=fresh, usage=LEARNED.usage)


@pytest.mark.parametrize("term", [Term("lease", 8), Term("recreated", 0)], ids=str)
@pytest.mark.parametrize("flush", [False, True])
def test_a_deposed_leader_that_does_not_know_it_cannot_write(server, kindred, leader, term, flush):
    leader.belief.truth = None
    leader.cache.assumed_at = leader.now
    successor = kindred(term=term)
    successor.share()
    leader.plans.plan = OTHER_PLAN
    if flush:
        server.admin.flushall()
    assert not leader.share()["writing"]
    assert stored_plan(kindred) == (Plan() if flush else PLAN)
    assert successor.share()["writing"]
    assert stored_plan(kindred) == PLAN


def test_a_leader_deposed_in_the_middle_of_its_claim_cannot_write(server, kindred):
    slow, successor = kindred(term=Term("lease", 7)), kindred(term=Term("lease", 8))
    slow.belief.while_confirming = lambda: (successor.share(), server.admin.flushall())
    assert not slow.share()["writing"]
    assert server.admin.keys() == []


def test_of_two_without_a_lease_the_one_that_pods_come_to_writes(kindred, leader):
    second = kindred(term=leader.belief.term)
    second.share()
    for _ in range(2):
        assert [one.share()["writing"] for one in (leader, second)] == [False, True]
    assert (leader.belief.leading, leader.replication.should_plan()) == (True, False)
    leader.plans.plan, leader.cache.assumed_at = OTHER_PLAN, leader.now
    assert [one.share()["writing"] for one in (leader, second)] == [True, False]
    assert second.plans.plan == OTHER_PLAN


def test_a_standby_plans_only_when_asked_and_writes_nothing(server, kindred):
    standby = kindred()
    standby.active = standby.replication.should_plan
    standby.load(objects.deployment("web", replicas=3), first := pod("web-1"))
    standby.run(5)
    assert standby.rounds == []
    assert standby.choose(first).decision.planned
    standby.share()
    assert server.admin.keys() == []


def test_a_standby_explains_the_leaders_decisions(kindred, leader):
    leader.choose(pod("web-1"))
    leader.decisions.get("default/web-1").reason = "as the leader saw it"
    leader.share()
    standby = kindred()
    standby.load(pod("web-1", leader.decisions.get("default/web-1").decision.node))
    standby.share()
    found = standby.explanations.explain("default", "web-1")
    assert (found["basis"], found["reason"]) == ("recorded", "as the leader saw it")
    # The leader's scores are not shared, so these are worked out anew.
    assert (found["scores_basis"], len(found["candidates"])) == ("now", 3)


def test_the_leaders_decision_is_no_proof_that_a_standby_leads(kindred, leader):
    standby, events = kindred(), []
    recorder = SimpleNamespace(give_way=lambda: None, record=events.append)
    binders = [Binder(None, one.cache, one.decisions, recorder) for one in (leader, standby)]
    standby.load(pod("web-1"))
    # A hand-made request, which leaves the standby with a provisional place.
    standby.assume("web-1", "n1")
    leader.load(pod("web-1"))
    node = leader.choose(pod("web-1")).decision.node
    leader.share()
    standby.share()
    for one in (leader, standby):
        one.load(pod("web-1", node))
    assert [binder.bound_at > 0 for binder in binders] == [True, False]
    assert len(events) == 1


def test_a_reply_is_fetched_by_one_replica_only(server, kindred, leader, monkeypatch):
    fetched = []

    async def fetch(_, url, **__):
        fetched.append(url)
        return 200, b'{"status":"success","data":{"result":[{"metric":{},"value":[1,"7"]}]}}'

    def ask(one):
        return one.collector.client.ask({"q": Query("up")}, now=1, max_age=60)

    monkeypatch.setattr("kindred.sources.prometheus.client.fetch", fetch)
    (standby := kindred()).share()
    assert ask(leader) == ask(standby)
    assert len(fetched) == standby.replication.report()["caches"]["prometheus"]["hits"] == 1

    [key] = server.admin.keys(PREFIX + "reply:*")
    server.admin.set(key, server.admin.get(key).replace(b'"7"', b'"8"'))
    assert ask(standby)["q"].series[0].value == 7
    server.kill()
    assert ask(standby)["q"].series[0].value == 7
    server.restart()
    assert len(fetched) == 3


def test_a_request_is_answered_in_the_middle_of_any_call_to_redis(kindred, leader, monkeypatch):
    standby, answers = kindred(), []

    def interrupt(one):
        store = one.replication.replicator.store

        def after_a_request(call, *arguments, **options):
            assert current_thread() is main_thread(), "the request called Redis"
            # It would wait for any lock that the caller holds.
            request = pool.submit(one.choose, pod(f"job{len(answers)}-1"))
            answers.append(request.result(60).outcome)
            return call(*arguments, **options)

        for name in ("get", "digest", "put", "renew"):
            monkeypatch.setattr(store, name, partial(after_a_request, getattr(store, name)))

    with ThreadPoolExecutor(1) as pool:
        for one in (leader, standby):
            interrupt(one)
            assert one.share()["up"]
    assert set(answers) == {"narrowed"}
