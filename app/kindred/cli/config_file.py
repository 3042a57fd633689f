"""Reads the file that `--config` names."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from kindred.formats import yaml_stream
from kindred.formats.text_file import name_of, quoted, read_text
from kindred.model.errors import InputError


def read_config(path: Path, kinds: Mapping[str, type]) -> dict[str, object]:
    """Keys may be written max-share, max_share or maxShare. Paths start at the file's folder."""
    where = name_of(path)
    # Text pasted from a web page has no-break spaces.
    text = read_text(path, max_mib=1).replace("\xa0", " ")
    document = yaml_stream.single(text, name=where, as_text=True)
    if not isinstance(given := {} if document.value is None else document.value, dict):
        raise InputError(f"{where}: expected one mapping, with lines such as `max-share: 0.5`")
    keys = {name.replace("_", ""): name for name in kinds}
    values: dict[str, object] = {}
    for written, number in document.keys:
        line, value = f"{where}, line {number}", given.get(written)
        plain = re.sub("[-_]", "", written).lower()
        if (name := keys.get(plain)) is None:
            close = difflib.get_close_matches(plain[:60], keys, n=1)
            hint = f"; did you mean {keys[close[0]].replace('_', '-')}?" if close else ""
            raise InputError(f"{line}: no setting is called {quoted(written)}{hint}")
        if name in values:
            raise InputError(f"{line}: {written} is set twice")
        if not isinstance(value, str | None):
            raise InputError(f"{line}: {written} takes a single value")
        # Left as text, so that it is read just as a variable is.
        if value:
            is_path = kinds[name] is Path
            values[name] = path.parent / os.path.expanduser(value) if is_path else value  # noqa: PTH111
    return values
