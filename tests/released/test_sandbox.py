"""The sandbox, as the manual uses it in a test."""

import inspect

from kindred.cli.scheduler_config import configuration
from kindred.sandbox import objects
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.observe import await_placement
from tests.released.support import has


def test_a_pod_is_placed(cluster):
    kindred = cluster.start_kindred("--max-share", "1")
    cluster.start_scheduler(configuration(kindred.url))
    cluster.api.create_all([objects.node("a"), objects.pod("web")])
    assert await_placement(cluster.api, 1) == {"default/web": {"a": 1}}

    has(dir(kindred), "pause resume kill terminate log url")
    has(dir(cluster.api), "create create_all apply get patch list watch delete")
    has(dir(cluster.api_server), "kill")
    has(
        dir(cluster),
        """start_scheduler start_controller_manager start_kubelet start_kindred start clear reset
        start_api_server restart_api_server write_kubeconfig""",
    )
    has(inspect.signature(ControlPlane).parameters, "kubernetes_version")
    assert kindred.terminate() == 0
