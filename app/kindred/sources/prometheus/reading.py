"""One reading of everything, for a command that then ends."""

import time

from kindred.model.errors import KindredError
from kindred.model.snapshot import Snapshot
from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.prometheus.collector import Collector
from kindred.sources.prometheus.measurements import Measurements
from kindred.sources.prometheus.owners import Owners
from kindred.sources.prometheus.peaks import read_needs
from kindred.sources.prometheus.sizing import Need


class Reading:
    def __init__(self, collector: Collector, *, with_needs: bool = False) -> None:
        """A day's needs are costly to query, so they are read only when asked for."""
        self._collector, self._with_needs = collector, with_needs
        self.measured = Measurements()
        self.needs: dict[str, Need] = {}
        self.warnings: list[str] = []
        # Unix time at which the reading ended.
        self.at = 0.0

    def take(self, snapshot: Snapshot, names: Names) -> Measurements:
        """What fails becomes a warning."""
        collector = self._collector
        self.measured = measured = collector.once(snapshot, names)
        self.warnings, self.at = measured.problems, time.time()
        if self._with_needs and collector.client and collector.scope and measured.load.workloads:
            owners = Owners(snapshot, names)
            try:
                self.needs = read_needs(collector.client, collector.scope, owners, now=self.at)
            except KindredError as error:
                self.warnings.append(str(error))
        return measured
