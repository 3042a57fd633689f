import json
import logging
from contextlib import closing

from kindred.kube.client import ApiError, Client
from kindred.kube.events import Event, EventRecorder
from kindred.model.pod import Pod, PodSpec
from kindred.sandbox import objects
from kindred.scheduler import logs
from kindred.scheduler.controller import Func
from kindred.scheduler.housekeeping import Housekeeping

WEB = Pod("uid", "web", "default/web", PodSpec())


class Api:
    def __init__(self):
        self.sent = []

    def request(self, method, path, body):
        if body["message"] == "refused":
            raise ApiError("no", status=403)
        about = body["involvedObject"]
        self.sent.append(
            (about["kind"], about["name"], body["type"], body["reason"], body["message"])
        )


def test_a_full_queue_drops_the_oldest_and_faults_stop_nothing(rig):
    events = EventRecorder(api := Api(), count=(results := []).append, limit=3)
    sender = Func(rig.manager, "events", events.send_next)
    for message in ("old", "refused", lambda: 1 / 0, lambda: "new"):
        events.record(Event(WEB, "Placed", message))
    for _ in range(4):
        rig.manager.step(sender)
    assert api.sent == [("Pod", "web", "Normal", "Placed", "new")]
    assert results == ["dropped", "failed", "sent"]
    assert rig.metric("errors_total", part="events") == 1


def test_a_repeat_adds_to_the_count_of_the_first_while_that_is_there(cluster):
    path, long = "/api/v1/namespaces/default/events", Pod("uid", "p" * 253, "default/p", PodSpec())
    with closing(Client.connect(cluster.kubeconfig)) as client:

        def stored():
            items = json.loads(client.request("GET", path + "?fieldSelector=reason%3DPlaced"))[
                "items"
            ]
            return sorted((item["message"][:3], item["count"]) for item in items)

        events = EventRecorder(client)
        for message in ("one", "two", "one", "one"):
            events.record(Event(WEB, "Placed", message))
        events.record(Event(long, "Placed", "é" * 5000))
        events.flush()
        assert stored() == [("one", 3), ("two", 1), ("ééé", 1)]
        assert max(len(event["message"]) for event in cluster.api.list("Event")) == 1024
        client.request("DELETE", path)
        events.send(Event(WEB, "Placed", "one"))
        assert stored() == [("one", 1)]


def test_only_a_lasting_mistake_is_reported_and_only_once(rig):
    events = EventRecorder(api := Api(), clock=rig.cache.clock)
    upkeep = Housekeeping(rig.manager, rig.cache, events)
    rig.load(objects.deployment("web", annotations={"kindred/depends-on": "cart, paymnet"}))
    for _ in range(200):
        upkeep.reconcile()
        rig.load(objects.deployment("cart"))
        rig.now += 1
    events.flush()
    ((*about, message),) = api.sent
    assert about == ["Deployment", "web", "Warning", "UnknownDependency"]
    assert "paymnet" in message


def test_a_log_record_is_one_line():
    record = logging.makeLogRecord({"msg": "a\n\x1b[2J", "levelname": "INFO", "pod": "x\ny"})
    line = json.loads(logs._Formatter("json").format(record))
    assert (line["level"], line["message"], line["pod"]) == ("info", "a\n\x1b[2J", "x\ny")
    assert logs._Formatter("text").format(record).endswith(r'a\n\x1b[2J pod="x\ny"')
