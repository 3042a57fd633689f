"""Takes what Kindred never runs out of the environment that runs this. The Dockerfile calls it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("purelib"))
# Placement uses four functions of SciPy. The packages that export them import nearly all the rest.
SCIPY_EXPORTS = {
    "optimize": {"_lsap": "linear_sum_assignment"},
    "sparse/csgraph": {
        "_traversal": "connected_components",
        "_min_spanning_tree": "minimum_spanning_tree",
    },
}
SCIPY_KEPT = ("_lib", "_external", "optimize", "sparse")
SCIPY_FOR_EXPERIMENTS = ("special", "stats")
UNUSED = ("num*/**/tests", "scipy/**/tests", "**/*.pyi", "**/*.pyx", "**/*.pxd", "**/*.[ach]")
# These keep no bytecode. Only a cluster with devices, or a partitioning strategy, loads them.
SELDOM_LOADED = ("prompt_toolkit", "wcwidth", "scipy/sparse", "scipy/_external", "numpy/f2py")
REFUSAL = """from kindred.model.errors import KindredError

raise KindredError("this image runs no experiments; build one with: make image EXTRAS=lab")
"""
# Fails the build if a part that was taken out is needed. It also leaves bytecode for just the
# modules that a start loads, since the image's user cannot write any.
CHECK = """
import importlib, pkgutil
import cel, charset_normalizer, httpcore, kindred
for module in pkgutil.walk_packages(kindred.__path__, "kindred."):
    if not module.name.endswith("dask_pool"):
        importlib.import_module(module.name)
from numba.core.registry import cpu_target
cpu_target.target_context.refresh()
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
assert linear_sum_assignment([[2, 1], [1, 2]])[1].tolist() == [1, 0]
tree = minimum_spanning_tree(coo_array(([1.0], ([0], [1])), shape=(3, 3)))
assert connected_components(tree, directed=False)[0] == 2
"""


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_bytecode(folder: Path) -> None:
    for path in list(folder.rglob("__pycache__")):
        remove(path)


def cut_scipy() -> None:
    scipy = PACKAGES / "scipy"
    unused = [one for one in scipy.iterdir() if one.is_dir() and one.name not in SCIPY_KEPT]
    unused += [one for one in (scipy / "optimize").iterdir() if not one.name.startswith("_lsap.")]
    for path in (*unused, scipy / "sparse/linalg", PACKAGES / "scipy.libs"):
        remove(path)
    for package, exports in SCIPY_EXPORTS.items():
        lines = (f"from .{module} import {name}\n" for module, name in exports.items())
        (scipy / package / "__init__.py").write_text("".join(lines))
    for package in SCIPY_FOR_EXPERIMENTS:
        (scipy / f"{package}.py").write_text(REFUSAL)


def strip_symbols() -> None:
    # `strip` can damage what auditwheel has patched, which is how NumPy and SciPy are built.
    patched = tuple(folder.stem.lower() for folder in PACKAGES.glob("*.libs"))
    libraries = [
        path
        for path in PACKAGES.rglob("*.so")
        if not path.relative_to(PACKAGES).parts[0].lower().startswith(patched)
    ]
    if strip := shutil.which("strip"):
        subprocess.run([strip, "--strip-unneeded", *libraries], check=True)


def main() -> None:
    if "--keep-scipy" not in sys.argv:
        cut_scipy()
    for pattern in UNUSED:
        for path in list(PACKAGES.glob(pattern)):
            remove(path)
    strip_symbols()
    # Numba's cache is valid only for a source's exact time, and image layers keep whole seconds.
    now = int(time.time())
    for path in PACKAGES.rglob("*.py"):
        os.utime(path, (now, now))
    remove_bytecode(PACKAGES)
    subprocess.run([sys.executable, "-I", "-X", "no_debug_ranges", "-c", CHECK], check=True)
    for package in SELDOM_LOADED:
        remove_bytecode(PACKAGES / package)


if __name__ == "__main__":
    main()
