"""Two schedulers with a Kindred each, on one Lease and one Redis."""

from kindred.sandbox.client import key_of
from kindred.sandbox.processes import wait_for
from testing.burst import Burst, Pair
from testing.redis_server import RedisServer
from testing.scrape import get, metric
from tests.e2e.stack import patient


def test_the_standby_finishes_a_burst_from_the_dead_leaders_plan(cluster, monkeypatch):
    monkeypatch.setattr("testing.burst.configuration", patient)
    with RedisServer() as redis:
        burst = Burst.generated(cluster.api, 80)
        # These get their pods after the kill, so that some are left however late it comes.
        late = burst.items[-10:]
        for item in late:
            item["spec"]["paused"] = True
        pair = Pair.start(cluster, burst, "--redis-url", redis.url, "--budget", "0")

        def agreed():
            plan = burst.plan_of(pair.leader)
            current = get(pair.leader, "/debug/plan").json()["current"]
            return current and burst.plan_of(pair.standby) == plan and plan

        plan = wait_for(agreed, "the standby to have the leader's plan")
        shown = get(pair.standby, "/debug/cache").json()
        assert (shown["leadership"]["leading"], shown["store"]["writing"]) == (False, False)
        assert metric(pair.standby, "kindred_planning_duration_seconds_count") == 0

        cluster.start_controller_manager()
        left = pair.kill_leader(burst)
        assert 0 < left < burst.pods
        for item in late:
            cluster.api.patch("Deployment", key_of(item), {"spec": {"paused": False}})
        # An undisturbed burst ends in exactly the plan's slots.
        assert burst.local(burst.finish()) >= burst.local(plan) - 0.02
        assert metric(pair.standby, "kindred_slots_total", result="miss") == 0
        wait_for(lambda: get(pair.standby, "/debug/cache").json()["store"]["writing"], "a takeover")
        assert metric(pair.standby, "kindred_leader") == 1
