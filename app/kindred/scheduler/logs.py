"""Structured logs on standard error: one line for each record."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _Formatter(logging.Formatter):
    def __init__(self, form: Literal["json", "text"]) -> None:
        super().__init__()
        self._form = form

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if self._form == "json":
            head = {"time": time, "level": level, "logger": record.name, "message": message}
            return json.dumps(head | fields, default=str)
        pairs = (f"{name}={json.dumps(value, default=str)}" for name, value in fields.items())
        # Messages quote users' text, which must not start a line of its own.
        safe = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
        return " ".join((time, f"{level:7}", safe, *pairs))


def configure(*, level: str, form: Literal["json", "text"]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form))
    # Libraries stay at warnings: below that, HTTP clients log headers and bodies.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("kindred").setLevel(level.upper())
    logging.captureWarnings(True)
