"""The zone of each subnet, from a CSV file."""

from ipaddress import ip_network
from pathlib import Path

from kindred.formats.text_file import name_of, quoted, read_text
from kindred.model.outside import Subnet, Zone
from kindred.sources.files.table import Table

MAX_MIB = 1

_COLUMNS = {
    "subnet": ("cidr", "cidr_block", "ipv4_cidr", "range", "ip_range", "address"),
    "zone": ("availability_zone", "az"),
    "region": (),
}


def read_subnets(path: Path) -> tuple[Subnet, ...]:
    """Raises InputError, naming the line."""
    text = read_text(path, max_mib=MAX_MIB)
    table = Table(text, name=name_of(path), columns=_COLUMNS, required=("subnet", "zone"))
    zones: dict[str, Zone] = {}
    for row, written, name in zip(table.rows, *map(table.texts, ("subnet", "zone")), strict=True):
        try:
            network = str(ip_network(written, strict=False))
        except ValueError:
            cause = f"subnet {quoted(written)} is not a range such as 10.0.1.0/24"
            raise table.error(row.line, cause) from None
        zone = Zone.parse(name)
        zone = zone._replace(region=row.cells.get("region") or zone.region)
        if not zone.name:
            raise table.error(row.line, f"zone {quoted(name)} is not ZONE or REGION/ZONE")
        if zones.setdefault(network, zone) != zone:
            raise table.error(row.line, f"{network} has another zone on an earlier line")
    return tuple(Subnet(*each) for each in zones.items())
