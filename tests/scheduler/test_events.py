import json
import logging

from kindred.kube.client import ApiError, Subject
from kindred.kube.events import Event, Events
from kindred.sandbox import objects
from kindred.scheduler import logs
from kindred.scheduler.housekeeping import Notices


class Recorder:
    def __init__(self):
        self.sent = []

    def create_event(self, subject, *, reason, message, type):
        if message == "refused":
            raise ApiError("no", status=403)
        self.sent.append((subject.kind, subject.name, type, reason, message))


def drain(events):
    events.stop()
    events.run()


def test_a_full_queue_drops_the_oldest_and_faults_stop_nothing(rig):
    events = Events(api := Recorder(), rig.metrics, limit=3)
    for message in (lambda: "old", lambda: "refused", lambda: 1 / 0, lambda: "new"):
        events.add(Event(Subject("shop", "web"), "Placed", message))
    drain(events)
    assert api.sent == [("Pod", "web", "Normal", "Placed", "new")]
    assert {rig.metric("events_total", result=r) for r in ("sent", "failed", "dropped")} == {1}
    assert rig.metric("errors_total", part="events") == 1


def test_only_a_lasting_mistake_is_reported_and_only_once(rig):
    events = Events(api := Recorder(), rig.metrics)
    notices = Notices(rig.view, events)
    rig.load(objects.deployment("web", annotations={"kindred/depends-on": "cart, paymnet"}))
    for _ in range(10):
        rig.view.refresh_graph()
        notices.report()
        rig.load(objects.deployment("cart"))
        rig.now += 1
    drain(events)
    ((*about, message),) = api.sent
    assert about == ["Deployment", "web", "Warning", "UnknownDependency"]
    assert "paymnet" in message


def test_a_log_record_is_one_line():
    record = logging.makeLogRecord({"msg": "a\n\x1b[2J", "levelname": "INFO", "pod": "x\ny"})
    line = json.loads(logs._Formatter("json").format(record))
    assert (line["level"], line["message"], line["pod"]) == ("info", "a\n\x1b[2J", "x\ny")
    assert logs._Formatter("text").format(record).endswith(r'a\n\x1b[2J pod="x\ny"')
