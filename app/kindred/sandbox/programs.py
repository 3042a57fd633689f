"""Programs from conda-forge, installed once into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from kindred.model.errors import InputError, KindredError

KUBERNETES_VERSION = "1.34"

# Any other program comes from the package of its own name.
_PACKAGES = {
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kube-proxy": "kubernetes-node",
    "kubectl": "kubernetes-client",
    "helm": "kubernetes-helm",
    "redis-cli": "redis-server",
}
_FOLLOW_KUBERNETES = {"kubernetes-server", "kubernetes-client", "kubernetes-node"}


def cache_directory() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "kindred"


def program(name: str, *, kubernetes_version: str = KUBERNETES_VERSION) -> Path:
    """The path of a program, fetched first if need be. Processes may call this concurrently."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise InputError(f"{name!r} is not the name of a program")
    if not re.fullmatch(r"[0-9]+\.[0-9]+(\.[0-9]+)?", kubernetes_version):
        raise InputError(f"{kubernetes_version!r} is not a Kubernetes version such as 1.34")
    package = _PACKAGES.get(name, name)
    spec, folder = package, package
    if package in _FOLLOW_KUBERNETES:
        spec, folder = f"{package}={kubernetes_version}", f"{package}-{kubernetes_version}"
    prefix = cache_directory() / "programs" / folder
    path = prefix / "bin" / name
    try:
        _ensure(spec, prefix)
    except OSError as error:
        raise KindredError(f"cannot install {spec} in {prefix}: {error}") from error
    if not path.exists():
        raise KindredError(f"{path} is missing; remove {prefix} to fetch {package} again")
    return path


def _ensure(spec: str, prefix: Path) -> None:
    # Packages embed their prefix, so a finished install is marked instead of renamed into place.
    complete = prefix / ".complete"
    if complete.exists():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return
        shutil.rmtree(prefix, ignore_errors=True)
        # A child can be interrupted at once, and keeps rattler's threads out of this process.
        # It shares the lock, so it still excludes others if this process is killed.
        result = subprocess.run(
            [sys.executable, "-m", __name__, spec, str(prefix)],
            capture_output=True,
            text=True,
            pass_fds=[lock.fileno()],
        )
        if not complete.exists():
            cause = " ".join(result.stderr.split()) or f"exit status {result.returncode}"
            raise KindredError(f"cannot fetch {spec} from conda-forge: {cause}")


async def _install(spec: str, prefix: Path) -> None:
    import rattler

    downloads = cache_directory() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    (prefix / ".complete").touch()


if __name__ == "__main__":
    try:
        asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
    except Exception as failure:  # Rattler's errors share no base class.
        sys.exit(str(failure))
