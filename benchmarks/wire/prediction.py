"""What Kindred's model says of the running pods. It is told no figure of the run."""

from kindred.cli.inputs import read_inputs
from kindred.placement.figures import measure
from kindred.placement.policy import Policy
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.observe import placement_of
from testing.wire.app import App
from testing.wire.network import Bytes


def predict(cluster: ControlPlane, app: App, bytes_per_call: float) -> Bytes:
    """The cluster is read as `kindred plan --traffic` reads it, so the routing is the Services'."""
    traffic = cluster.directory / "traffic.csv"
    rows = (f"{a},{b},{rate * bytes_per_call:.3f}\n" for (a, b), rate in app.calls.items())
    traffic.write_text("source,target,bytes_per_second\n" + "".join(rows))
    snapshot, _ = read_inputs([], kubeconfig=cluster.kubeconfig, context=None, traffic=traffic)
    figures = measure(snapshot, Policy(), placement_of(cluster.api.list("Pod")), unplaced=0)
    return Bytes(figures.cross_node_bytes_per_second, figures.cross_zone_bytes_per_second)
