import asyncio
import threading

from kindred.kube.events import EventRecorder
from kindred.scheduler.extender.binder import Binder
from tests.scheduler.rig import pod


class StuckApi:
    def __init__(self):
        self.asked, self.answers = [], threading.Event()

    def bind(self, *, name, **_):
        self.asked.append(name)
        self.answers.wait(60)


def test_binds_run_side_by_side_and_stale_ones_are_not_sent(rig):
    api, names = StuckApi(), [f"web-{number}" for number in range(40)]
    binder = Binder(api, rig.cache, rig.decisions, EventRecorder(api))
    rig.load(*map(pod, names))

    async def burst():
        binds = asyncio.gather(
            *(binder.bind(namespace="default", name=name, uid=name, node="n1") for name in names)
        )
        while len(api.asked) < 32:
            await asyncio.sleep(0.01)
        pause = asyncio.ensure_future(binder.catch_up())
        await asyncio.sleep(0)
        assert not pause.done()
        # The pause ends although no bind does.
        await pause
        rig.now += 6
        api.answers.set()
        return await binds

    problems = asyncio.run(burst())
    binder.close()
    assert [name for name, problem in zip(names, problems, strict=True) if problem] == names[32:]
    assert sorted(api.asked) == sorted(names[:32])
    assert rig.placement("web") == {"n1": 40}
    # The places of pods that are known to be bound outlast the others.
    rig.now += 60
    assert (rig.cache.expire(), rig.placement("web")) == (8, {"n1": 32})
