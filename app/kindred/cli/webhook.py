"""The settings of the mutating webhook."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from kindred.cli.flags import Flag, address
from kindred.model.errors import InputError

_flag = partial(Flag, panel="Webhook")


def _url(text: str) -> str:
    # A manifest cannot know its pod's address family, so it brackets both. A URL may not.
    text = re.sub(r"//\[([\d.]+)\]", r"//\1", text, count=1)
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL, such as https://127.0.0.1:10259/readyz")
    return text


class WebhookSettings(NamedTuple):
    webhook_listen: Annotated[
        tuple[str, int] | None,
        _flag("Where the API server asks who schedules a new pod.", "HOST:PORT", parse=address),
    ]
    webhook_cert_dir: Annotated[
        Path | None,
        _flag("A folder with tls.crt and tls.key.", "FOLDER", otherwise="it makes its own"),
    ]
    scheduler_probe: Annotated[
        str | None, _flag("The readiness URL of the scheduler beside Kindred.", "URL", parse=_url)
    ]

    @property
    def makes_certificate(self) -> bool:
        return bool(self.webhook_listen) and not self.webhook_cert_dir

    def check(self, *, lease: str) -> None:
        """Raises InputError."""
        if self.webhook_listen and not (lease and self.scheduler_probe):
            raise InputError(
                "--webhook-listen needs --lease and --scheduler-probe, "
                "by which it knows that a scheduler is at work"
            )
        if not self.webhook_listen and (self.webhook_cert_dir or self.scheduler_probe):
            raise InputError("--webhook-cert-dir and --scheduler-probe need --webhook-listen")
