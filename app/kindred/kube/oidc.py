"""A kubeconfig's `auth-provider`. kubectl has only one left, which is OIDC."""

import fcntl
import json
import logging
import time
from base64 import b64decode, urlsafe_b64decode
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

from kindred.formats import yaml_edit
from kindred.formats.text_file import name_of, quoted, read_text
from kindred.kube import kubeconfig, tls
from kindred.kube.kubeconfig import AuthProvider, Config
from kindred.model.errors import InputError

log = logging.getLogger(__name__)

_TIMEOUT = 30.0


def check(provider: AuthProvider) -> None:
    if provider.name != "oidc":
        raise InputError(
            f"kubectl has no auth-provider {quoted(provider.name)}; "
            "use a credential plugin, such as gke-gcloud-auth-plugin or kubelogin"
        )
    if not (provider.config.get("idp-issuer-url") and provider.config.get("client-id")):
        raise InputError("the auth-provider needs idp-issuer-url and client-id")


class Tokens:
    """Gives a user's ID token, refreshed if it ends within `margin` seconds."""

    def __init__(self, margin: float) -> None:
        self._margin = margin
        # By the refresh token in a file that cannot be written: the tokens that replaced it.
        self._unsaved: dict[str, dict[str, str]] = {}

    def current(self, config: Config, settings: Mapping[str, str]) -> tuple[str, float]:
        """The token and the Unix time of its end. Raises InputError and OSError."""
        if not self._is_good(self._latest(settings)):
            # A refresh token may work only once, so two commands must not both spend it.
            with config.user_file.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                settings = self._renew(config)
        token = self._latest(settings)["id-token"]
        return token, _expiry(token)

    def _latest(self, settings: Mapping[str, str]) -> dict[str, str]:
        return {**settings, **self._unsaved.get(settings.get("refresh-token", ""), {})}

    def _is_good(self, settings: Mapping[str, str]) -> bool:
        token = settings.get("id-token")
        margin = self._margin if settings.get("refresh-token") else 0
        return bool(token and _expiry(token) > time.time() + margin)

    def _renew(self, config: Config) -> Mapping[str, str]:
        settings = _settings(kubeconfig.read(config.user_file), config.user_name)
        if self._is_good(self._latest(settings)):
            return settings
        fresh = _refresh(self._latest(settings))
        try:
            # Read again, so as to undo nothing that was saved while the issuer answered.
            text = read_text(config.user_file, max_mib=kubeconfig.MAX_MIB)
            path = ("users", config.user_name, "user", "auth-provider", "config")
            for key, value in fresh.items():
                text = yaml_edit.with_value(text, path, key, value)
            # In place, as by kubectl, so that links, mounts, the owner and the mode stay.
            with config.user_file.open("r+b") as file:
                file.truncate(file.write(text.encode()))
        except OSError as error:
            where = name_of(config.user_file)
            log.warning("Cannot save the new token in %s: %s", where, error.strerror)
            self._unsaved[settings["refresh-token"]] = fresh
            return settings
        return {**settings, **fresh}


def _settings(document: Any, user: str) -> dict[str, str]:
    try:
        entry = next(one for one in document["users"] if one["name"] == user)
        settings: dict[str, str] = entry["user"]["auth-provider"]["config"]
    except (LookupError, StopIteration, TypeError):
        raise InputError("the file changed while it was read") from None
    return settings


def _expiry(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        return float(json.loads(urlsafe_b64decode(claims + "==")).get("exp", 0))
    except (AttributeError, TypeError, ValueError):
        raise InputError("the auth-provider's id-token is not a JWT") from None


def _refresh(settings: Mapping[str, str]) -> dict[str, str]:
    # Imported here because it is slow, and few kubeconfigs need it.
    import httpx

    if not (refresh_token := settings.get("refresh-token")):
        raise InputError("the auth-provider has no valid id-token, and no refresh-token")
    client, secret = settings["client-id"], settings.get("client-secret") or ""
    form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
    discovery = settings["idp-issuer-url"].removesuffix("/") + "/.well-known/openid-configuration"
    try:
        data = b64decode(settings.get("idp-certificate-authority-data") or "")
        file = None if data else settings.get("idp-certificate-authority") or None
        trust = tls.trusting(data or (Path(file).read_bytes() if file else b""))
        with httpx.Client(verify=trust, timeout=_TIMEOUT) as http:
            found = http.get(discovery, follow_redirects=True).raise_for_status()
            url = found.json()["token_endpoint"]
            # As in Go: issuers take the client's name in a header, or else in the form.
            reply = http.post(url, data=form, auth=(quote_plus(client), quote_plus(secret)))
            if not reply.is_success:
                login = {"client_id": client} | ({"client_secret": secret} if secret else {})
                reply = http.post(url, data=form | login)
            tokens = reply.raise_for_status().json()
        return {
            "id-token": str(tokens["id_token"]),
            "refresh-token": str(tokens.get("refresh_token") or refresh_token),
        }
    except httpx.HTTPStatusError as error:
        cause = f"its issuer answered {error.response.status_code}; sign in again"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        unknown = "CERTIFICATE_VERIFY_FAILED" in str(error)
        cause = "its issuer's certificate is not trusted" if unknown else type(error).__name__
    except (LookupError, TypeError, ValueError):
        cause = "its issuer gave no id_token"
    raise InputError(f"its auth-provider did not refresh the token ({cause})")
