"""The quick checks. `make test-install` runs the check_*.py files beside this one."""

import os
import shutil
import subprocess

import pytest
import yaml

from kindred import __version__
from tests.manual import ROOT


def instructions(word):
    text = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", " ")
    return [line.split()[1:] for line in text.splitlines() if line.startswith(f"{word} ")]


def test_the_build_context_is_what_the_dockerfile_copies():
    copies = [words for words in instructions("COPY") if "--from" not in words[0]]
    sources = {name for words in copies for name in words[:-1]}
    ignored = (ROOT / ".dockerignore").read_text().splitlines()
    assert sources == {line[1:] for line in ignored if line.startswith("!")}
    assert all((ROOT / name).exists() for name in sources)


def test_the_image_and_the_chart_agree_on_the_user():
    values = yaml.safe_load((ROOT / "charts/kindred/values.yaml").read_text())
    user = "{runAsUser}:{runAsGroup}".format(**values["podSecurityContext"])
    assert instructions("USER") == [[user]]


def make(*arguments):
    env = {"PATH": os.environ["PATH"]}
    command = ["make", "--silent", "-C", ROOT, "--old-file=.venv/.installed", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_make_gives_the_engine_its_settings():
    built = make("image", "ENGINE=echo", "IMAGE=r.test/k", "PLATFORM=linux/arm64", "EXTRAS=lab")
    expected = f"build --file docker/Dockerfile --tag r.test/k:{__version__}"
    assert built.stdout == f"{expected} --platform linux/arm64 --build-arg EXTRAS=lab .\n"


@pytest.mark.parametrize("image", [[], ["IMAGE=kindred"], ["IMAGE=r.test/kindred:1"]])
def test_a_push_with_no_registry_or_with_a_tag_is_refused_before_the_build(image):
    pushed = make("push", "ENGINE=echo", *image)
    assert (pushed.returncode, pushed.stdout) == (2, "")
    assert "IMAGE=REGISTRY/kindred" in pushed.stderr


def test_the_entry_point_hands_over_the_cache_and_the_arguments(tmp_path):
    (tmp_path / "compiled" / "kernel").mkdir(parents=True)
    (tmp_path / "compiled" / "kernel" / "index").write_text("whole")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "kindred").symlink_to(shutil.which("printf"))
    script = shutil.copy(ROOT / "docker" / "entrypoint.sh", tmp_path)

    def start(cache, *arguments):
        env = {"PATH": os.environ["PATH"], "NUMBA_CACHE_DIR": str(cache)}
        return subprocess.run([script, *arguments], env=env, capture_output=True, text=True)

    index = tmp_path / "cache" / "kernel" / "index"
    for _ in range(2):
        assert start(tmp_path / "cache", "<%s>", "a b", "").stdout == "<a b><>"
        assert index.read_text() == "whole"
        index.write_text("torn by a crash")
    refused = start(index / "no-folder")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "must be writable" in refused.stderr
    # The agent runs no planner, so it needs no folder to write to.
    assert start(index / "no-folder", "agent").stdout == "agent"
