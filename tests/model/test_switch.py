from collections import Counter

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from mrcnic_hw.abi.switch import (
    HASH,
    HOP_FIELD,
    OUTCOME_COUNTERS,
    QUEUEING,
    ROUTE,
    ROUTE_ROWS,
    SRV6,
    SwitchConfig,
    port_register,
    port_usid,
    switch_registers,
)
from mrcnic_model import wire
from mrcnic_model.switch import SwitchModel
from mrcnic_model.wire.describe import decode_any
from tests.model.packets import write_packet
from tests.vectors import vectors

FRAME_CELLS = 6


def frame(**fields):
    return wire.encode(write_packet(**fields))


def write(switch, register, **fields):
    for word, address in enumerate(register.addresses):
        switch.write_register(address, register.pack(**fields) >> 32 * word & 0xFFFFFFFF)


def make_switch(**port_fields):
    """Row 1 leads to port 1, row 2 to ports 4 to 7, and row 3 to a port that does not exist."""
    switch = SwitchModel(SwitchConfig(routes=1 << 16))
    for row, first, count in ((0, 0, 0), (1, 1, 1), (2, 4, 4), (3, 8, 1), (4, 1, 1)):
        write(switch, ROUTE, row=row, first=first, count=count)
    write(switch, ROUTE_ROWS, rows=4)
    write(switch, port_register(1), **port_fields)
    return switch


def offer(switch, *frames):
    for each in frames:
        if queued := switch.admit(0, each):
            queued.charge()
            queued.store()


def drain(switch, port=1):
    frames = []
    while queued := switch.depart(port):
        queued.release()
        frames.append(queued.frame)
    return frames


def test_a_frame_is_forwarded_without_its_trailer():
    switch = make_switch()
    offer(switch, frame() + b"trailer", frame()[:100])
    assert drain(switch) == [frame(), frame()[:100]]
    assert switch.outputs[1].data.depth == 0


@pytest.mark.parametrize(
    ("outcome", "offered", "port_fields"),
    [
        ("dropped_runt", frame()[:59], {}),
        ("dropped_not_ip", bytes(60), {}),
        ("dropped_giant", frame(payload=bytes(4300)), {}),
        *(("dropped_unroutable", frame(dst=row), {}) for row in (0, 3, 4)),
        ("forwarded", frame(), dict(data_limit_cells=FRAME_CELLS)),
        ("trimmed", frame(dscp=34), dict(data_limit_cells=FRAME_CELLS - 1, control_limit_cells=2)),
        ("dropped_data_full", frame(), dict(data_limit_cells=0, trim=0)),
        ("dropped_data_full", frame(dscp=12), dict(data_limit_cells=0)),
        ("dropped_control_full", frame(), dict(data_limit_cells=0, control_limit_cells=1)),
        ("dropped_control_full", frame(dscp=48), dict(control_limit_cells=FRAME_CELLS - 1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_outcome_steps_its_counter(outcome, offered, port_fields):
    switch = make_switch(**port_fields)
    offer(switch, offered)
    assert [name for name in OUTCOME_COUNTERS if switch.counters[name]] == [outcome]
    assert switch.read_register(switch_registers(switch.config).counter_address(outcome)) == 1
    assert len(drain(switch)) == (not outcome.startswith("dropped"))


@pytest.mark.parametrize("transport", ["mrc", "uet"])
def test_trimming_gives_the_frames_of_the_vectors(transport):
    entries = [
        entry for entry in vectors(transport) if "untrimmed_frame" in entry and "stale" not in entry["name"]
    ]
    # A frame that is padded was cut shorter than this switch cuts.
    entries = [entry for entry in entries if len(entry["frame"]) > 60]
    assert entries
    for entry in entries:
        fields = entry["fields"]
        switch = make_switch(data_limit_cells=0, last_hop=fields.get("outer_dscp", fields["dscp"]) == 51)
        write(switch, QUEUEING, trim_bytes=len(entry["frame"]))
        write(switch, ROUTE_ROWS, rows=1 << 16)
        destination = decode_any(entry["frame"]).envelope.outermost.dst
        write(switch, ROUTE, row=int.from_bytes(destination[-2:]), first=1, count=1)
        offer(switch, entry["untrimmed_frame"])
        assert drain(switch) == [entry["frame"]]


@pytest.mark.parametrize("ip_version", [4, 6])
def test_marking_looks_behind_the_frame_and_keeps_both_checks_valid(ip_version):
    switch = make_switch(ecn_min_cells=FRAME_CELLS)
    offer(switch, *(frame(ip_version=ip_version, ecn=ecn) for ecn in (0, 1, 2, 3, 2, 2)))
    frames = drain(switch)
    assert frames == [frame(ip_version=ip_version, ecn=ecn) for ecn in (0, 3, 3, 3, 2, 2)]
    assert switch.counters["ecn_marked"] == 2


def test_a_wrong_ipv4_checksum_stays_wrong():
    switch = make_switch(data_limit_cells=0)
    damaged = Ether(frame(ip_version=4))
    damaged[IP].chksum ^= 1
    offer(switch, frame(ip_version=4), bytes(damaged))
    assert [wire.decode(each).envelope.ip.checksum_ok for each in drain(switch)] == [True, False]


def test_the_marking_probability_is_linear():
    switch = make_switch(ecn_min_cells=10 * FRAME_CELLS, ecn_span_cells=40 * FRAME_CELLS)
    offer(switch, *[frame()] * 20)
    for _ in range(2000):
        offer(switch, frame())
        switch.depart(1).release()
    assert switch.counters["ecn_marked"] == pytest.approx(500, rel=0.12)


def test_the_dither_turns_away_a_share_near_the_limit():
    switch = make_switch(data_limit_cells=FRAME_CELLS + 15, dither_mask=63)
    for _ in range(2000):
        offer(switch, frame())
        drain(switch)
    assert switch.counters["forwarded"] == pytest.approx(500, rel=0.12)


def test_control_goes_first_without_starving_data():
    switch = make_switch()
    write(switch, QUEUEING, control_burst_cells=2 * FRAME_CELLS)
    offer(switch, *[frame()] * 2, *[frame(dscp=48)] * 7)
    assert "".join("d" if each == frame() else "c" for each in drain(switch)) == "ccdccdccc"


@pytest.mark.parametrize("ip_version", [4, 6])
def test_ecmp_spreads_entropies_and_salts_choose_independently(ip_version):
    frames = [frame(ip_version=ip_version, dst=2, sport=0xC000 + ev) for ev in range(1024)]
    choices = []
    for salt in (0x1234ABCD, 0x9E3779B9):
        switch = make_switch()
        write(switch, HASH, salt=salt)
        choices.append([switch.admit(0, each).output for each in frames])
    pairs = Counter(zip(*choices, strict=True))
    assert len(pairs) == 16 and min(pairs.values()) > 35


@pytest.mark.parametrize(("ip_version", "protocol_at", "reserved_at"), [(4, 23, 36), (6, 20, 56)])
def test_ecmp_spreads_uet_without_udp_by_its_entropy_alone(ip_version, protocol_at, reserved_at):
    def outputs(protocol, reserved):
        switch = make_switch()
        for entropy in range(64):
            sent = bytearray(frame(ip_version=ip_version, dst=2, sport=entropy))
            sent[protocol_at], sent[reserved_at] = protocol, reserved
            yield switch.admit(0, bytes(sent)).output

    assert set(outputs(253, 0)) == {4, 5, 6, 7}
    assert list(outputs(253, 0)) == list(outputs(253, 0xA5))
    assert len(set(outputs(254, 0))) == 1


@pytest.mark.parametrize(("ip_version", "offset"), [(4, 3), (6, 3), (6, 14), (6, 29)])
def test_a_hop_field_names_the_port_within_the_group(ip_version, offset):
    plain, switch = make_switch(), make_switch()
    write(switch, HOP_FIELD, offset=offset, width=3)
    for hop in range(8):
        packet = write_packet(ip_version, dst=2)
        packet.envelope.ip.flow_label, packet.envelope.udp_sport = divmod(
            0xF00000001 | hop << offset, 1 << 16
        )
        hashed = plain.admit(0, wire.encode(packet)).output
        assert switch.admit(0, wire.encode(packet)).output == (4 + hop if hop < 4 else hashed)
    assert switch.admit(0, frame(dst=1, sport=0xFFFF)).output == 1


def container(*ports):
    usids = b"".join(port_usid(port).to_bytes(2) for port in ports)
    return SRV6.fields["locator"].reset.to_bytes(4) + usids.ljust(12, b"\0")


def source_routed(ports, srh_ports=None, segments_left=1):
    packet = write_packet(dst=2)
    packet.envelope.outer = wire.Ip(packet.envelope.ip.src, container(*ports), dscp=26, ecn=2)
    if srh_ports:
        packet.envelope.srh = wire.Srh((container(*srh_ports),), segments_left)
    return wire.encode(packet)


@pytest.mark.parametrize(
    ("ports", "srh_ports", "segments_left", "taken"),
    [
        ([3, 0, 7, 1, 1, 5], None, 0, [3, 0, 7, 1, 1, 5]),
        ([3, 0, 7, 1, 1, 5], [2, 6], 1, [3, 0, 7, 1, 1, 5, 2, 6]),
        ([3, 0], [3, 0], 0, [3, 0]),
        ([3, 0], [4], 2, [3, 0]),
        ([3, 8, 1], None, 0, [3]),
    ],
    ids=["stack", "srh", "copy", "two left", "no such port"],
)
def test_each_switch_takes_one_usid_until_none_names_a_port(ports, srh_ports, segments_left, taken):
    switch, current, outputs = make_switch(), source_routed(ports, srh_ports, segments_left), []
    write(switch, SRV6, enable=1)
    while queued := switch.admit(0, current):
        current = queued.frame
        outputs.append(queued.output)
    assert (outputs, switch.counters["dropped_unknown_usid"]) == (taken, 1)
    assert wire.decode(current).icrc_ok


def test_a_stack_is_routed_like_any_address_unless_srv6_is_on_for_its_locator():
    for fields in ({"enable": 0}, {"enable": 1, "locator": 0xFCBBBB01}):
        switch = make_switch()
        write(switch, SRV6, **fields)
        offer(switch, source_routed([1]))
        assert switch.counters["dropped_unroutable"] == 1


def test_a_trimmed_frame_has_lost_its_usid_too():
    switch = make_switch(data_limit_cells=0)
    write(switch, SRV6, enable=1)
    write(switch, QUEUEING, trim_bytes=146)
    offer(switch, source_routed([1], [2]))
    (packet,) = map(wire.decode, drain(switch))
    envelope = packet.envelope
    assert (envelope.outer.dst, envelope.srh.segments_left) == (container(2), 0)
    assert (envelope.outer.dscp, envelope.ip.dscp, packet.body.timestamp.tx_timestamp) == (49, 26, 9)


def test_registers_read_back_without_their_reserved_bits():
    switch = make_switch()
    assert switch.read_register(QUEUEING.offset) == QUEUEING.pack()
    switch.write_register(QUEUEING.offset, 0xFFFFFFFF)
    assert switch.read_register(QUEUEING.offset) == 0x0FFF00FF
    assert switch.read_register(0xFFC) == switch.read_register(0x7FC) == 0


def test_flows_of_dead_ports_spread_evenly_and_the_others_stay():
    switch = make_switch()

    def ports():
        return [switch.admit(0, frame(dst=2, sport=port)).output for port in range(0xC000, 0xC000 + 2400)]

    before = ports()
    switch.links_up &= ~(1 << 5)
    moves = Counter((old, new) for old, new in zip(before, ports(), strict=True) if old != new)
    assert set(moves) == {(5, 4), (5, 6), (5, 7)}
    assert max(moves.values()) < 1.3 * min(moves.values())
