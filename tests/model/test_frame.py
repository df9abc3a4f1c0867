"""A frame whose tail is not built must be treated, everywhere, as its bytes would be."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.backends.model.memory import pattern
from mrcnic_hw.abi.switch import QUEUEING, SRV6
from mrcnic_hw.abi.uet import UET_PROTOCOL, UET_UDP_PORT, NextHeader, PdsType
from mrcnic_model import wire
from mrcnic_model.wire import uet
from mrcnic_model.wire.codec import to_frame
from tests.model.nic.rig import Host, write_frame
from tests.model.packets import envelopes, write_packet, writes
from tests.model.test_switch import container, make_switch, write

excerpts = st.builds(
    wire.Excerpt, st.just(pattern), st.integers(0, 9), st.integers(0, 99), st.integers(1, 70)
)
rc_writes = st.builds(
    wire.Packet,
    envelopes,
    st.just(wire.Bth(wire.RcOpcode.WRITE_MIDDLE, 5, 7)),
    st.just(wire.RcWrite(None, None, b"")),
)


def carrying(packet, payload):
    return replace(packet, body=replace(packet.body, payload=payload))


def with_each_bit_flipped(frame, bits=range(8)):
    for at, byte in enumerate(frame.head):
        for bit in bits:
            yield wire.Frame(frame.head[:at] + bytes([byte ^ 1 << bit]) + frame.head[at + 1 :], frame.tail)


def read(*arguments, **tail):
    packet = wire.decode(*arguments, **tail)
    if isinstance(getattr(packet, "body", None), wire.Write | wire.RcWrite):
        return replace(carrying(packet, bytes(packet.body.payload)), icrc=None)
    return packet


@given(writes | rc_writes, excerpts, st.integers(0, 200))
def test_it_has_the_bytes_and_the_packet_of_the_frame_built_at_once(packet, excerpt, count):
    frame, built = to_frame(carrying(packet, excerpt)), wire.encode(carrying(packet, bytes(excerpt)))
    assert (bytes(frame), frame.size, frame.first(count)) == (built, len(built), built[:count])
    assert wire.decode(frame.head, tail=frame.tail).body.payload is excerpt
    assert read(frame.head, tail=frame.tail) == read(built)


@settings(max_examples=20, deadline=None)
@given(writes | rc_writes, excerpts, st.integers(0, 7))
def test_damage_to_its_headers_is_found_as_it_is_in_bytes(packet, excerpt, bit):
    verdicts = set()
    for frame in with_each_bit_flipped(to_frame(carrying(packet, excerpt)), [bit]):
        found = read(frame.head, tail=frame.tail)
        assert found == read(bytes(frame))
        verdicts.add(getattr(found, "icrc_ok", None))
    assert verdicts == {True, False, None}


@settings(max_examples=20, deadline=None)
@given(envelopes, st.booleans(), st.sampled_from(["big", "little"]), excerpts, st.integers(0, 7))
def test_the_same_holds_for_ultra_ethernet(envelope, native, order, excerpt, bit):
    def read(*arguments, **options):
        found = uet.decode(*arguments, **options)
        return (
            found
            if isinstance(found, wire.Reject)
            else replace(found, payload=bytes(found.payload), crc=None)
        )

    envelope = replace(envelope, udp_dport=UET_UDP_PORT, protocol=UET_PROTOCOL if native else 17)
    headers = uet.Headers(pds_type=PdsType.RUD_REQUEST, next_hdr=NextHeader.REQUEST, opcode=1, psn=7)
    sent = uet.to_frame(uet.UetPacket(envelope, headers, excerpt), order)
    assert bytes(sent) == uet.encode(uet.UetPacket(envelope, headers, bytes(excerpt)), order)
    assert uet.decode(sent.head, crc_order=order, tail=sent.tail).payload is excerpt
    assert uet.decode(sent.head, tail=sent.tail).crc_ok == (order == "big")
    for frame in with_each_bit_flipped(sent, [bit]):
        assert read(frame.head, crc_order=order, tail=frame.tail) == read(bytes(frame), crc_order=order)


def test_a_nic_answers_and_counts_alike():
    sent = to_frame(carrying(wire.decode(write_frame(0, 21)), wire.Excerpt(pattern, 1, 2, 21)))
    late, early = Host(), Host()
    for frame in with_each_bit_flipped(sent, [0, 5]):
        assert late.take(frame) == early.take(bytes(frame))
    assert late.nic.counters == early.nic.counters and late.memory == early.memory
    assert late.payload_writes == 1 and late.nic.counters["rx_bad_icrc"] and late.nic.counters["rx_foreign"]


@pytest.mark.parametrize("source_routed", [False, True])
@pytest.mark.parametrize(("limit_cells", "trim_bytes"), [(0, 80), (0, 200), (99, 80)])
def test_a_switch_forwards_marks_and_trims_alike(source_routed, limit_cells, trim_bytes):
    packet = write_packet(payload=wire.Excerpt(pattern, 1, 2, 301))
    if source_routed:
        packet.envelope.outer = wire.Ip(packet.envelope.ip.src, container(1), dscp=26, ecn=2)

    def through(form):
        switch = make_switch(data_limit_cells=limit_cells, ecn_min_cells=0, ecn_span_cells=20)
        write(switch, SRV6, enable=1)
        write(switch, QUEUEING, trim_bytes=trim_bytes)
        left = []
        for frame in with_each_bit_flipped(to_frame(packet), [0, 5]):
            for _ in range(3):
                if queued := switch.take(0, form(frame)):
                    queued.charge()
                    queued.store()
            for port in range(8):
                while queued := switch.depart(port):
                    queued.release()
                    left.append((port, queued.frame))
        return left, switch.counters

    left, counters = through(lambda frame: frame)
    assert (left, counters) == through(lambda frame: wire.Frame(bytes(frame)))
    assert counters["ecn_marked" if limit_cells else "trimmed"] > 100
