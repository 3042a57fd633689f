"""A user and a network namespace of our own. They need no root, and have no way out."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from kindred.model.errors import KindredError
from kindred.sandbox.programs import program

_TOOLS = {"ip": "iproute2", "nft": "nftables", "unshare": "util-linux", "nsenter": "util-linux"}
_UNSHARE = ("unshare", "--user", "--map-root-user", "--net")


def isolate(*programs: str) -> None:
    """Starts this program again inside them, and returns there. Call it before all else.

    Nothing can be fetched inside, so name the programs that are needed besides Kubernetes.
    """
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    if missing := sorted({package for tool, package in _TOOLS.items() if not shutil.which(tool)}):
        raise KindredError(f"running kube-proxy needs the packages {' and '.join(missing)}")
    if is_untouched():
        return
    for name in ("etcd", "kube-apiserver", "kube-proxy", *programs):
        program(name)
    try:
        run(*_UNSHARE, "ip", "link", "set", "lo", "up")
    except KindredError as error:
        raise KindredError(f"{error}; allow user namespaces, or run this as root") from None
    os.execvp(_UNSHARE[0], [*_UNSHARE, sys.executable, *sys.orig_argv[1:]])


def is_untouched() -> bool:
    """Only in a new network namespace is no interface up, not even loopback."""
    return not run("ip", "-oneline", "link", "show", "up")


def inside(pid: int) -> list[str]:
    """Put before a command, to run it in the network namespace of that process."""
    return ["nsenter", f"--net=/proc/{pid}/ns/net"]


def run(*command: str, script: str = "") -> str:
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    if done.returncode:
        raise KindredError(f"{' '.join(command)}: {done.stderr.strip()}")
    return done.stdout
