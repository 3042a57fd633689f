import os
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from kindred.cli.main import app
from kindred.cli.scheduler_config import configuration
from kindred.model.errors import InputError
from kindred.sandbox import objects
from kindred.sandbox.observe import await_placement
from kindred.sandbox.processes import free_port

SHIPPED = Path(__file__).parents[2] / "scheduler-config" / "kindred.yaml"


def test_the_shipped_file_is_what_the_command_prints():
    printed = CliRunner().invoke(app, ["scheduler-config", "--in-cluster"])
    assert printed.output == SHIPPED.read_text()


def test_a_scheduler_outside_a_pod_starts_with_what_is_printed(cluster, tmp_path):
    def printed(*files):
        variables = {"KUBECONFIG": os.pathsep.join(map(str, files))}
        return CliRunner().invoke(app, ["scheduler-config"], env=variables)

    assert "several files" in str(printed(cluster.kubeconfig, __file__).exception)
    text = printed(tmp_path / "absent", cluster.kubeconfig).output
    (path := tmp_path / "scheduler.yaml").write_text(text)
    command = [cluster.program("kube-scheduler"), f"--config={path}", "--secure-port=0"]
    scheduler = cluster.start("kube-scheduler", command)
    scheduler.wait_until(
        lambda: cluster.api.list("Lease", fields="metadata.name=kindred-scheduler")
    )


def test_the_profile_takes_the_schedulers_name():
    def printed(name):
        return CliRunner().invoke(app, ["scheduler-config", "--scheduler-name", name])

    assert yaml.safe_load(printed("1.0").output)["profiles"] == [{"schedulerName": "1.0"}]
    lease = yaml.safe_load(printed("batch").output)["leaderElection"]["resourceName"]
    assert lease == "batch-scheduler"
    assert isinstance(printed('a"\nb: c').exception, InputError)


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("http://localhost:9000/", "http://localhost:9000"),
        (" https://kindred.kube-system.svc/{a}\n", "https://kindred.kube-system.svc/{a}"),
        ("http://[::1]:9000", "http://[::1]:9000"),
    ],
)
def test_the_url_is_written_as_the_scheduler_needs_it(given, written):
    assert configuration(given)["extenders"][0]["urlPrefix"] == written


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:9000",
        "ftp://localhost",
        "http://",
        "http://localhost:99999",
        "http://[::1",
        "http://localhost/?a=b",
        'http://localhost/"\n    ignorable: false',
        "http://user:hunter2@localhost",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="--extender-url") as error:
        configuration(url)
    assert "hunter2" not in str(error.value)


def test_a_real_scheduler_takes_its_own_lease_and_works_without_the_extender(cluster):
    cluster.start_scheduler(configuration(f"http://127.0.0.1:{free_port()}"), leader_elect=True)
    cluster.api.create_all([objects.node("a"), objects.pod("web")])
    assert await_placement(cluster.api, 1) == {"default/web": {"a": 1}}
    assert cluster.api.get("Lease", "kube-system/kindred-scheduler")["spec"]["holderIdentity"]
