"""The ports to open and the rule of each, worked out from the settings before any is opened."""

import ssl
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Literal, NamedTuple

from kindred.api import tls
from kindred.api.auth import Rule, is_token
from kindred.api.review import Reviewer
from kindred.model.errors import InputError

Address = tuple[str, int]
DebugAccess = Literal["token", "kubernetes", "anyone"]

MIN_TOKEN_LENGTH = 16
# Where they listen, or a client certificate, is what guards them.
_VERBS = frozenset({"/filter", "/prioritize", "/preempt", "/bind"})
_TLS_FLAGS = "--tls-cert-file, --tls-key-file and --client-ca-file"


class Port(NamedTuple):
    address: Address
    rule: Rule
    verbs: bool = False
    tls: ssl.SSLContext | None = None

    @property
    def warnings(self) -> list[str]:
        if self.tls or _is_loopback(self.address):
            return []
        risks = {
            "bind pods with Kindred's rights": self.verbs,
            "see the cluster's layout": self.rule.admits == "anyone",
        }
        return [f"whoever reaches this port can {risk}" for risk, real in risks.items() if real]


def ports(
    *,
    listen: Address,
    status_listen: Address | None,
    tls_cert_file: Path | None,
    tls_key_file: Path | None,
    client_ca_file: Path | None,
    insecure_verbs: bool,
    debug_access: DebugAccess,
    debug_token: str,
    review: Reviewer | None,
) -> list[Port]:
    """The extender's port, then the status port if there is one. Raises InputError."""
    if debug_token and (len(debug_token) < MIN_TOKEN_LENGTH or not is_token(debug_token)):
        raise InputError(
            f"--debug-token: expected {MIN_TOKEN_LENGTH} or more ASCII characters and no space; "
            "`openssl rand -hex 16` makes one"
        )
    if debug_token and debug_access == "anyone":
        raise InputError("--debug-token has no effect with --debug-access anyone; drop one")

    context = None
    if tls_cert_file and tls_key_file and client_ca_file:
        if insecure_verbs:
            raise InputError("--insecure-verbs has no effect with --client-ca-file; drop one")
        context = tls.server_context(tls.Files(tls_cert_file, tls_key_file, client_ca_file))
    elif tls_cert_file or tls_key_file or client_ca_file:
        raise InputError(f"{_TLS_FLAGS} go together")
    elif not (_is_loopback(listen) or insecure_verbs):
        raise InputError(
            "--listen: off loopback, anyone could bind pods with Kindred's rights. "
            f"Ask for client certificates with {_TLS_FLAGS}, or allow it with --insecure-verbs. "
            "For probes and metrics, use --status-listen"
        )

    def rule(address: Address, *, in_the_clear: bool) -> Rule:
        if debug_access == "anyone":
            return Rule("anyone")
        if debug_token or review:
            reviewed = partial(review, in_the_clear=in_the_clear) if review else None
            return Rule("token holders", debug_token, reviewed)
        return Rule("this machine" if _is_loopback(address) else "nobody")

    own = rule(listen, in_the_clear=not _is_loopback(listen))
    if context:
        # Whoever has a client certificate can bind pods already.
        own = Rule("anyone")
    elif status_listen and _is_loopback(listen):
        # The credentials are for the status port, and this one is for `kubectl port-forward`.
        own = Rule("this machine")
    found = [Port(listen, own._replace(public=own.public | _VERBS), verbs=True, tls=context)]
    if status_listen:
        # Even on loopback, where a proxy would bring the network's callers.
        found.append(Port(status_listen, rule(status_listen, in_the_clear=True)))
    return found


def experiment_port(listen: Address, token: str | None) -> Port:
    if not token and not _is_loopback(listen):
        raise InputError("--listen: an address other than loopback needs a token (--token-file)")
    # They hold no data, and a browser must load the page before it can ask for the token.
    public = frozenset({"/", "/healthz"} if token else ())
    rule = Rule("token holders", token) if token else Rule("this machine")
    return Port(listen, rule._replace(public=public, page_writes=True))


def _is_loopback(address: Address) -> bool:
    try:
        return ip_address(address[0]).is_loopback
    except ValueError:
        return address[0].lower() == "localhost"
