"""Whether the agents see the traffic. Only the running Kindred has their reports."""

from kindred.doctor.findings import Finding, Outcome
from kindred.doctor.setup import Setup
from kindred.model.errors import KindredError
from kindred.report.wording import count
from kindred.sources.agents.remote import fetch_traffic

_IN_ITS_POD = (
    "Run this where Kindred's --listen is on loopback. For the chart:\n"
    "kubectl -n NAMESPACE exec deploy/kindred -c kindred -- kindred doctor"
)


def check_agents(setup: Setup) -> Outcome:
    if not setup.agents_at:
        return Outcome("no --agent-listen is set", skipped=True)
    host, port = setup.agents_at
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    try:
        traffic = fetch_traffic(f"[{host}]:{port}" if ":" in host else f"{host}:{port}").measured
    except KindredError as error:
        message = f"The agents cannot be checked: {str(error).partition('; ')[0]}."
        return Outcome("unknown", [Finding("warning", message, _IN_ITS_POD)])
    if traffic is None:
        message = "The running Kindred has no --agent-listen."
        return Outcome("unknown", [Finding("warning", message, "Restart it with these settings.")])
    blind = ("unlisted", "no_accounting", "bypassed")
    findings = [
        Finding("problem" if each.reason in blind else "warning", each.message, each.fix)
        for each in traffic.problems
    ]
    return Outcome(f"{traffic.nodes_measured:,} of {count(traffic.nodes, 'node')} report", findings)
