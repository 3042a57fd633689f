from contextlib import closing
from threading import Timer

import pytest
from msgspec import json

from kindred.kube import watch
from kindred.kube.client import ApiError, Client
from kindred.kube.watch import ListWatch
from kindred.sandbox import objects


@pytest.fixture
def pods(cluster, monkeypatch):
    monkeypatch.setattr(watch, "PAGE_SIZE", 2)
    cluster.api.create_all([objects.pod(name) for name in "abc"])
    with closing(Client.connect(cluster.kubeconfig)) as client:
        yield ListWatch(client, "/api/v1/pods")


def test_a_change_that_was_not_handled_comes_again(cluster, pods):
    assert [len(page) for page in pods.list_pages()] == [2, 1]
    cluster.api.create(objects.pod("new"))
    for _ in range(2):
        with closing(pods.watch()) as batches:
            [event] = next(filter(None, batches))
        assert (event.type, json.decode(event.object)["metadata"]["name"]) == ("ADDED", "new")


def test_a_stopped_list_does_not_pass_for_a_whole_one(pods):
    pages = pods.list_pages()
    next(pages)
    pods.stop()
    with pytest.raises(ApiError, match="interrupted"):
        next(pages)
    assert not pods.version


def test_a_waiting_watch_can_be_interrupted(pods):
    list(pods.list_pages())
    batches = pods.watch()
    next(batches)
    Timer(0, pods.stop).start()
    # Left alone, it would end without an error.
    with pytest.raises(ApiError, match="no answer"):
        list(batches)
