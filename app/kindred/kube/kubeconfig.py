"""Kubeconfig files, merged as kubectl merges them."""

import os
from pathlib import Path
from typing import Any

from kindred.formats import yaml_stream
from kindred.formats.text_file import name_of, read_text
from kindred.model.errors import InputError

MAX_MIB = 64
# The library puts a node's name in its errors, and by default names it by its secret content.
NODE_NAME = "the kubeconfig"


def merge(paths: str) -> Any:
    """The first file to set a key, or to name an entry, wins. Missing and empty ones set none."""
    from kubernetes.config.kube_config import ConfigNode

    files = [Path(path).expanduser().absolute() for path in paths.split(os.pathsep) if path]
    configs = {path: _read(path) for path in files if path.exists()}
    if not any(configs.values()):
        raise InputError("the file is empty" if configs else "no such file")
    merged: dict[str, Any] = {}
    for section in ("clusters", "contexts", "users"):
        entries: dict[str, Any] = {}
        for path, config in configs.items():
            for entry in config.get(section) or ():
                entries.setdefault(entry["name"], ConfigNode(NODE_NAME, entry, str(path)))
        merged[section] = list(entries.values())
    contexts = (config.get("current-context") for config in configs.values())
    merged["current-context"] = next(filter(None, contexts), None)
    return ConfigNode(NODE_NAME, merged)


def _read(path: Path) -> Any:
    documents = yaml_stream.documents(read_text(path, max_mib=MAX_MIB), name=name_of(path))
    return next((document.value for document in documents if document.value), {})
