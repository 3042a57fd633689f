import ast
import inspect
import subprocess
import sys
import tomllib
from pathlib import Path

import kindred_cache

ROOT = Path(__file__).parents[2]


def test_exports():
    exported = "AccessError AsyncCache AsyncWatch Cache CacheError Change Collector InputError"
    exported += " MAX_VALUE_BYTES UnavailableError Versioned Watch"
    public = [name for name in dir(kindred_cache) if not name.startswith("_")]
    assert public == sorted(kindred_cache.__all__) == exported.split()


def test_both_clients_take_the_same_arguments():
    def methods(client):
        return {
            name.replace("aclose", "close"): inspect.signature(member).parameters
            for name, member in vars(client).items()
            if not name.startswith("_")
        }

    assert methods(kindred_cache.Cache) == methods(kindred_cache.AsyncCache)


def test_it_imports_only_what_it_declares_and_never_pickle():
    project = tomllib.loads((ROOT / "clients/python/pyproject.toml").read_text())["project"]
    declared = {requirement.partition(">")[0] for requirement in project["dependencies"]}
    imported = set()
    for file in Path(kindred_cache.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names - {"kindred_cache", "prometheus_client"} == declared
    assert declared == {"msgspec", "redis", "zstandard"}
    assert not imported & {"pickle", "marshal", "shelve"}


def test_the_example_runs(server):
    command = [sys.executable, ROOT / "examples/cache/booking.py", server.url]
    output = subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout
    assert "100 guests were quoted 240.00; it was computed 1 time" in output
    assert "at the new rate, 300.00" in output
    assert output.count("got [200, 409, 409]") == output.count("booking: confirmed") == 3
