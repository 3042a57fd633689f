"""`kindred agent`."""

from pathlib import Path
from typing import Annotated, Literal

from kindred.agent.protocol import MAX_INTERVAL, MIN_INTERVAL
from kindred.cli.flags import Flag, seconds
from kindred.model.errors import InputError


def agent(
    receivers: Annotated[
        Path,
        Flag("The ConfigMap kindred-agent, as files.", "FOLDER", "/etc/kindred-agent/receivers"),
    ],
    token_file: Annotated[
        Path,
        Flag(
            "A token of the ServiceAccount kindred-agent, for the audience kindred-agent.",
            "FILE",
            "/etc/kindred-agent/token/token",
        ),
    ],
    interval: Annotated[
        float, Flag("Between reports.", "SECONDS", "30", seconds(MIN_INTERVAL, MAX_INTERVAL))
    ],
    sysctls: Annotated[
        Path,
        Flag("Where nf_conntrack_acct can be written.", "FOLDER", "/proc/sys/net/netfilter"),
    ],
    log_format: Annotated[
        Literal["json", "text"], Flag("Of logs on standard error.", default="json")
    ],
) -> None:
    """Report this node's traffic to Kindred, from connection tracking.

    It needs the node's network and NET_ADMIN, and turns net.netfilter.nf_conntrack_acct on.
    """
    from kindred.agent.delivery import Delivery
    from kindred.agent.run import run
    from kindred.scheduler import logs

    if not receivers.is_dir():
        raise InputError(f"--receivers: {receivers} is not a folder")
    if not token_file.is_file():
        raise InputError(f"--token-file: {token_file} is not a file")
    logs.configure(level="info", form=log_format)
    run(Delivery(receivers, token_file), interval=interval, sysctls=sysctls)
