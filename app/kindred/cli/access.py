"""The flags of `kindred serve` that say who may reach it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from kindred.api.ports import Port
    from kindred.cli.settings import Settings


def _flag(text: str, metavar: str | None = None) -> object:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Access")


StatusListenFlag = Annotated[
    str | None, _flag("A second port, with every route but the verbs.", "HOST:PORT")
]
DebugAccessFlag = Annotated[
    Literal["token", "kubernetes", "anyone"], _flag("Who sees the page and the debug routes.")
]
DebugTokenFlag = Annotated[
    str | None, _flag("A shared token for them; better set as KINDRED_DEBUG_TOKEN.", "TOKEN")
]
CertFlag = Annotated[Path | None, _flag("The certificate of --listen, as PEM.", "FILE")]
KeyFlag = Annotated[Path | None, _flag("Its key.", "FILE")]
ClientCaFlag = Annotated[
    Path | None, _flag("The authority of the scheduler's client certificate.", "FILE")
]
InsecureVerbsFlag = Annotated[bool, _flag("Allow --listen off loopback with no certificates.")]


@contextmanager
def ports_of(settings: "Settings") -> Iterator["list[Port]"]:
    """Opens none of them. Raises InputError."""
    from kindred.api.ports import ports
    from kindred.api.review import Reviewer
    from kindred.kube.client import Client

    with ExitStack() as stack:
        review = None
        if settings.debug_access == "kubernetes":
            review = stack.enter_context(closing(Reviewer(Client.connect(settings.kubeconfig))))
        yield ports(
            settings.address,
            settings.status_address,
            cert=settings.tls_cert_file,
            key=settings.tls_key_file,
            client_ca=settings.client_ca_file,
            insecure_verbs=settings.insecure_verbs,
            debug_access=settings.debug_access,
            debug_token=settings.debug_token or "",
            review=review,
        )
