"""On a small file system that really fills up."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from kindred.model.errors import KindredError
from kindred.sandbox.processes import wait_for
from kindred.simulator.results import as_json
from tests.simulator.servers import create, ended, serving
from tests.simulator.support import collected, document, prepared_of, write


class Disk:
    """It is mounted only for programs that are started `inside`. Others reach it at `outside`."""

    def __init__(self, folder, pid):
        self.folder, self.outside = folder, Path(f"/proc/{pid}/root{folder}")
        self.inside = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]

    def fill(self, *, leave=0):
        with (self.outside / "filler").open("ab", buffering=0) as filler:
            with pytest.raises(OSError, match="No space left"):
                filler.writelines([b"x" * 4096] * 1000)
            filler.truncate(filler.tell() - leave)

    def free(self):
        (self.outside / "filler").unlink()


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=2m small "$0" && echo mounted && read _'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "allow user namespaces, or run this as root"
        yield Disk(folder, holder.pid)


def test_a_run_fails_keeps_what_it_has_and_goes_on_later(disk, environment):
    changes = "iterations: 80"
    with serving(disk.folder / "db", environment, inside=disk.inside) as server:
        server.post(f"{(old := create(server, 'iterations: 100'))}/run")
        ended(server, old)
        path = create(server, changes)
        disk.fill(leave=64 << 10)
        server.post(f"{path}/run")
        record = ended(server, path)
        assert record["error"] == "the server cannot use its database: database or disk is full"
        assert (record["state"], 0 < record["done"] < 80) == ("failed", True)
        disk.fill()
        for refused in (server.post(f"{path}/run"), server.post("/experiments", json=document())):
            assert (refused.status_code, refused.json()["detail"]) == (507, record["error"])
        assert server.get("/experiments?state=failed").json() == [record]
        kept = server.get(f"{path}/results").json()
        assert kept["topologies"][0]["iterations"] == record["done"]
        server.process.kill()

    with serving(disk.folder / "db", environment, inside=disk.inside) as server:
        assert server.get(f"{path}/results").json() == kept
        assert (server.delete(old).status_code, server.get(old).status_code) == (204, 404)
        disk.free()
        server.post(f"{path}/run")
        assert ended(server, path)["state"] == "completed"
        whole = json.loads(as_json(collected(prepared_of(changes)).results()))
        assert server.get(f"{path}/results").json() == whole

        # Now not even its last state fits.
        server.post(f"{(path := create(server, 'iterations: 10000'))}/run")
        wait_for(lambda: disk.fill() or server.get(path).json()["state"] == "failed", "its end")
        assert server.delete(path).status_code == 204


def test_saving_cuts_no_file_and_loses_no_result(disk, command, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder = disk.outside / "out"
    command("run", write(tmp_path), "--save", folder)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    disk.fill(leave=len(before["results.json"]) + 20_000)
    with pytest.raises(KindredError, match="No space left on device; its files are as") as failed:
        command("run", write(tmp_path, "seed: 7"), "--save", folder)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before
    elsewhere = Path(str(failed.value).rpartition("The results are in ")[2])
    assert json.loads((elsewhere / "results.json").read_text())["seed"] == 7
