"""Each byte once, in whatever order dumps and events come."""

import random
from ipaddress import ip_address

import pytest

from kindred.agent.meter import Meter
from kindred.agent.protocol import MAX_FLOWS

CALLER, SERVICE, ENDPOINT = (ip_address(f"10.0.0.{n}").packed for n in (1, 2, 3))


def connection(number, sent, received=1, *, caller=CALLER, protocol=6, port=80):
    return caller, SERVICE, ENDPOINT, protocol, number, port, number, sent, received


def dump(meter, *connections):
    meter.begin_dump()
    meter.seen(list(connections))
    meter.end_dump()


def total(meter):
    return sum(flow[3] for flow in meter.take()[0])


@pytest.mark.parametrize("seed", range(30))
def test_each_byte_is_counted_once(seed):
    """Ports and ids recur, dumps lag behind events, and they miss or repeat entries."""
    chance, meter = random.Random(seed), Meter(max_connections=5 if seed % 2 else 100)
    table, missed, carried, counted = {}, set(), 0, 0

    def change():
        nonlocal carried
        for _ in range(chance.randrange(6)):
            number, size = chance.randrange(20), chance.randrange(1, 1000)
            carried += size + (number not in table)
            table[number] = table.get(number, 0) + size
            if chance.random() < 0.3:
                meter.ended([connection(number, table.pop(number))])

    for _ in range(50):
        change()
        meter.begin_dump()
        missed = {n for n in table if n not in missed and chance.random() < 0.1}
        for number in [*range(20), chance.randrange(20)]:
            entry = [connection(number, table[number])] if number in table else []
            change()
            meter.seen([] if number in missed else entry)
        meter.end_dump()
        counted += total(meter)
    meter.ended(connection(*each) for each in table.items())
    assert counted + total(meter) == carried


def test_a_full_table_counts_what_it_turns_away_and_has_room_for_large_connections():
    meter = Meter(max_connections=10)
    dump(meter, *(connection(n, 9) for n in range(15)), connection(99, 5 << 20, 0, protocol=17))
    flows, dropped = meter.take()
    assert (flows[0][3], dropped.connections) == (100 + (5 << 20), 5)


def test_connections_whose_end_was_missed_make_room_again():
    meter = Meter(max_connections=10)
    dump(meter, *(connection(n, 9) for n in range(10)))
    dump(meter)
    dump(meter)
    meter.take()
    dump(meter, *(connection(n, 9) for n in range(10, 20)))
    assert total(meter) == 100


def test_a_flood_of_callers_pushes_out_only_small_flows_and_their_bytes_are_counted():
    meter = Meter()
    meter.ended([connection(0, 999_999)])
    meter.ended(connection(n, 9, caller=(n + (11 << 24)).to_bytes(4)) for n in range(50_000))
    flows, dropped = meter.take()
    assert len(flows) <= MAX_FLOWS
    assert ("10.0.0.1", "10.0.0.3", "10.0.0.2", 1_000_000) in flows
    assert sum(flow[3] for flow in flows) + dropped.bytes == 1_500_000


def test_counters_that_another_program_zeroes():
    meter = Meter()
    dump(meter, connection(1, 999))
    dump(meter, connection(1, 49))
    assert total(meter) == 1050


def test_tunnels_and_unanswered_calls_are_no_traffic_but_one_way_datagrams_are():
    meter = Meter()
    dump(meter, connection(1, 5000, 0, protocol=17, port=8472), connection(2, 60, 0))
    assert meter.take()[0] == []
    dump(meter, connection(3, 70, 0, protocol=17, port=8125))
    assert total(meter) == 70
