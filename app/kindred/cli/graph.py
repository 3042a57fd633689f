"""`kindred graph`."""

from kindred.cli import options
from kindred.cli.inputs import PathsArgument, read_inputs
from kindred.cli.measuring import Readings


def graph(
    paths: PathsArgument = None,
    *,
    kubeconfig: options.Kubeconfig,
    context: options.Context,
    traffic: options.Traffic,
    subnets: options.Subnets,
    output: options.Output,
    sources: Readings,
) -> None:
    """Show who talks to whom, and how each edge is known."""
    from kindred.report.document import as_json, graph_document
    from kindred.report.terminal import print_graph
    from kindred.sources.files.subnets import read_subnets

    reading = sources.reading()
    snapshot, warnings = read_inputs(
        paths or [],
        kubeconfig=kubeconfig,
        context=context,
        traffic=traffic,
        reading=reading,
        subnets=read_subnets(subnets) if subnets else (),
    )
    document = graph_document(snapshot, warnings, now=reading.at if reading else 0.0)
    if output == "json":
        print(as_json(document))
    else:
        print_graph(document)
