"""The `kindred-cache` command, which prints the Redis ACLs that keep namespaces apart."""

import argparse
import codecs
import hashlib
import os
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path

from kindred_cache._errors import InputError
from kindred_cache._names import Names
from kindred_cache._scripts import COMMANDS

_MAX_PASSWORD_BYTES = 4096


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="kindred-cache", description="Tools for the cache.")
    acl = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "acl",
        help="print the Redis ACLs that keep namespaces apart",
        description="Print a Redis ACL file: the user kindred-NAMESPACE for each namespace, and a "
        "password for the administrator, `default`. It holds only hashes of the passwords.",
    )
    acl.add_argument("namespaces", nargs="+", metavar="NAMESPACE")
    acl.add_argument(
        "--passwords",
        required=True,
        type=Path,
        metavar="FOLDER",
        help="holds one password file per user; a missing one is created with a random password",
    )
    acl.add_argument(
        "--commands", action="store_true", help="print ACL SETUSER commands for redis-cli instead"
    )
    options = parser.parse_args(argv)
    try:
        users = {names.user: _rules(names) for names in map(Names, options.namespaces)}
        # Redis gives an unlisted default user every right and no password.
        users["default"] = "~* &* +@all"
        verb = "ACL SETUSER" if options.commands else "user"
        owners: dict[str, str] = {}
        lines = []
        for user, rules in users.items():
            digest = _password_hash(path := options.passwords / user)
            # User names are no secret, so whoever has the password could log in as either.
            if (owner := owners.setdefault(digest, user)) != user:
                raise InputError(f"{path}: has the same password as {owner}; give each its own")
            lines.append(f"{verb} {user} reset on #{digest} {rules}")
    except InputError as error:
        parser.exit(2, f"kindred-cache: {error}\n")
    print(*lines, sep="\n")


def _rules(names: Names) -> str:
    # Key patterns do not restrain SCAN, KEYS or FLUSHALL, so the commands are listed one by one.
    commands = " ".join(f"+{command}" for command in COMMANDS)
    channels = f"&{names.changes.decode()} &{names.notices.decode()}"
    return f"~{names.prefix}* resetchannels {channels} -@all {commands}"


def _password_hash(path: Path) -> str:
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as new:
                new.write(secrets.token_hex(32))
            print(f"Created {path}", file=sys.stderr)
        with path.open("rb") as file:
            data = file.read(_MAX_PASSWORD_BYTES + 1)
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        password = data.decode("utf-16" if utf16 else "utf-8-sig").strip()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: the password is not UTF-8 text") from None
    if not password or not password.isprintable() or len(data) > _MAX_PASSWORD_BYTES:
        raise InputError(f"{path}: must hold one line, of 1 to {_MAX_PASSWORD_BYTES} bytes")
    return hashlib.sha256(password.encode()).hexdigest()
