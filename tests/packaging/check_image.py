"""The image, built by `make image` with Buildah, run as its own user, and pushed to a registry.

The base is $BASE, or else a Debian that is made once and kept in the user's cache, as root.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from kindred import __version__
from kindred.sandbox.processes import ProcessGroup, free_port, wait_for
from kindred.sandbox.programs import cache_directory, program
from tests.manual import ROOT

pytestmark = pytest.mark.timeout(1800)

MAX_MB_ABOVE_BASE = 305
SHOP = "\n---\n".join(path.read_text() for path in (ROOT / "examples/shop").glob("*.yaml"))


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success


class Image:
    """In a storage of its own, with the settings under which Buildah needs no engine."""

    def __init__(self, folder):
        self.folder, self.registry = folder, f"127.0.0.1:{free_port()}"
        self.name = f"{self.registry}/team/kindred"
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/images"\nrunroot = "{folder}/run"\n'
        )
        self.env = os.environ | {
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "BUILDAH_ISOLATION": "chroot",
        }
        self.base = os.environ.get("BASE") or self._make_base()
        self.make("image")
        reference = f"{self.name}:{__version__}"
        self.inspected = json.loads(self.run("buildah", "inspect", "--type", "image", reference))
        self.config = self.inspected["OCIv1"]["config"]
        self.container = self.run("buildah", "from", "--pull-never", reference).strip()

    def run(self, *command):
        return subprocess.check_output(command, env=self.env, text=True)

    def make(self, *arguments):
        settings = ["ENGINE=buildah", f"IMAGE={self.name}", f"BASE={self.base}"]
        return self.run("make", "-C", ROOT, "--old-file=.venv/.installed", *settings, *arguments)

    def command(self, *arguments, options=(), entrypoint=None):
        """`buildah run` takes the user and the variables from the image, but not the command."""
        start = [*(entrypoint or self.config["Entrypoint"]), *(arguments or self.config["Cmd"])]
        return ["buildah", "run", *options, self.container, "--", *start]

    def kindred(self, *arguments, given="", **options):
        command = self.command(*arguments, **options)
        return subprocess.run(command, env=self.env, input=given, capture_output=True, text=True)

    def _make_base(self):
        archive = cache_directory() / "image-base.tar"
        if not archive.exists():
            assert os.geteuid() == 0, "run as root, or set BASE to an image such as python:3.13"
            archive.parent.mkdir(parents=True, exist_ok=True)
            self.run(ROOT / "docker/base.sh", archive)
        container = self.run("buildah", "from", "scratch").strip()
        self.run("buildah", "add", "--quiet", container, archive, "/")
        self.run("buildah", "config", "--env", "PATH=/usr/sbin:/usr/bin", container)
        self.run("buildah", "commit", "--quiet", "--rm", container, "localhost/base")
        return "localhost/base"


@pytest.fixture(scope="module")
def image():
    for needed in ("buildah", "docker-registry"):
        assert shutil.which(needed), f"install the Debian package {needed}"
    # Not pytest's folder, which other users cannot enter.
    with tempfile.TemporaryDirectory(prefix="kindred-image-") as name:
        Path(name).chmod(0o755)
        built = Image(Path(name))
        yield built
        built.run("buildah", "rm", "--all")


def test_the_size_above_the_base(image):
    size = json.loads(image.inspected["Manifest"])["layers"][-1]["size"] / 1e6
    print(f"{size:.0f} MB above the base")
    # The compiler alone is larger than this, so the layer is the right one, and not compressed.
    assert 150 < size <= MAX_MB_ABOVE_BASE


def test_its_user_can_change_nothing_of_it(image):
    shell = "id -u; find /opt/kindred -writable"
    assert image.kindred("-c", shell, entrypoint=["sh"]).stdout == "65532\n"


def test_plan_runs_on_the_compiled_planner(image):
    options = ["--env", "NUMBA_DEBUG_CACHE=1"]
    plan = image.kindred("plan", "-", "--steps", "20000", given=SHOP, options=options)
    assert plan.returncode == 0, plan.stderr
    assert "storefront" in plan.stdout
    assert "[cache] data loaded" in plan.stdout
    assert "[cache] data saved" not in plan.stdout
    other = "find /opt/kindred/compiled -name '*.nbi' | xargs grep -L generic"
    assert image.kindred("-c", other, entrypoint=["sh"]).stdout == ""


@pytest.mark.parametrize("strategy", ["hungarian", "partition-k"])
def test_the_strategies_that_use_scipy_run(image, strategy):
    plan = image.kindred("plan", "-", "--strategy", strategy, "-o", "json", given=SHOP)
    assert plan.returncode == 0, plan.stderr
    assert json.loads(plan.stdout)["placement"]


def test_an_experiment_names_the_image_that_can_run_it(image):
    workload = {"families": [{"name": "a", "generate": {"cpu": [1], "memory": ["1Gi"]}}]}
    topologies = [{"nodes": [{"name": "n", "count": 1, "cpu": 2, "memory": "4Gi"}]}]
    experiment = {"name": "x", "topologies": topologies, "workload": workload, "iterations": 2}
    experiment |= {"strategies": ["spread"], "stop": "first-refusal"}
    run = image.kindred("experiment", "run", "-", given=json.dumps(experiment))
    assert (run.returncode, "EXTRAS=lab" in run.stderr) == (1, True), run.stderr


def test_serve_gets_ready_as_its_own_user_and_ends_on_sigterm(image, cluster):
    shared = image.folder / "shared"
    shared.mkdir(mode=0o755)
    shutil.copyfile(cluster.ca_file, shared / "ca.crt")
    text = cluster.kubeconfig.read_text().replace(str(cluster.ca_file), "ca.crt")
    (shared / "kubeconfig").write_text(text)
    address = f"127.0.0.1:{free_port()}"
    options = ["--volume", f"{shared}:/mnt:ro", "--env", "KINDRED_KUBECONFIG=/mnt/kubeconfig"]
    command = image.command(options=[*options, "--env", f"KINDRED_LISTEN={address}"])
    with subprocess.Popen(command, env=image.env, stderr=subprocess.PIPE, text=True) as buildah:
        try:
            wait_for(
                lambda: buildah.poll() is not None or answers(f"http://{address}/readyz"),
                "Kindred to be ready",
                timeout=120,
            )
            serve = psutil.Process(buildah.pid).children(recursive=True)[-1]
            assert (serve.cmdline()[-1], serve.uids().real) == ("serve", 65532)
        finally:
            for process in psutil.Process(buildah.pid).children(recursive=True)[-1:]:
                process.terminate()
            log = buildah.communicate(timeout=60)[1]
            print(log)
    assert buildah.returncode == 0
    assert {json.loads(line)["level"] for line in log.splitlines()} == {"info"}


def test_the_charts_containers_run_as_their_pods_say(image):
    # Nothing can be fetched in there.
    for name in ("etcd", "kube-apiserver", "kubectl", "helm"):
        program(name)
    alone = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
    script = [sys.executable, "-m", "tests.packaging.chart_in_image", image.container]
    command = [*alone, *script, *image.config["Entrypoint"]]
    subprocess.run(command, cwd=ROOT, env=image.env, check=True)


def test_one_command_pushes_the_image_its_bill_of_materials_and_the_chart(image):
    storage = {"filesystem": {"rootdirectory": str(image.folder / "registry")}}
    settings = {"version": 0.1, "storage": storage, "http": {"addr": image.registry}}
    (image.folder / "registry.yaml").write_text(yaml.safe_dump(settings))
    with ProcessGroup() as group:
        command = ["docker-registry", "serve", image.folder / "registry.yaml"]
        group.start("registry", command).wait_until(lambda: answers(f"http://{image.registry}/v2/"))
        # The image is built already.
        printed = image.make("--old-file=image", "push", "PLAIN_HTTP=1")

        chart, reference = (
            f"oci://{image.registry}/team/charts/kindred",
            f"{image.name}:{__version__}",
        )
        assert f"helm install kindred {chart} " in printed
        helm = [program("helm"), "template", "kindred", chart, "--plain-http", "-n", "kindred"]
        assert reference in image.run(*helm, "--kube-version", "1.34.0")

        oras = program("oras")
        found = json.loads(image.run(oras, "discover", "--plain-http", "--format=json", reference))
        (attached,) = found.get("referrers") or found["manifests"]
        image.run(oras, "pull", "--plain-http", "--output", image.folder, attached["reference"])
    bill = json.loads((image.folder / "sbom.cdx.json").read_text())
    names = {one["name"].lower() for one in bill["components"]}
    assert {"kindred", "numba", "scipy", "fastapi", "libc6"} <= names
    assert not {"kubernetes", "py-rattler", "binutils"} & names
