"""Both lanes with UET's format, against frames from independent encoders and from the model's codec."""

from collections import Counter
from dataclasses import replace
from ipaddress import ip_address
from itertools import product

import cocotb
import pytest

from mrcnic_hw.abi.roce import ROCE_UDP_PORT
from mrcnic_hw.abi.uet import UET_PROTOCOL, NextHeader, PdsType
from mrcnic_hw.lanes.receive import ReceiveLane
from mrcnic_hw.lanes.transmit import TransmitLane
from mrcnic_hw.transports.mrc.headers import MrcFormat
from mrcnic_hw.transports.rc.headers import RcFormat
from mrcnic_hw.transports.uet.headers import UetFormat
from mrcnic_model import wire
from mrcnic_model.wire.envelope import PROTOCOL_UDP
from tests.bench import simulate
from tests.hw.lanes.support import CONTROL, DSCP, TIGHT, KnownOutputs
from tests.hw.lanes.test_receive import UDP_START, patched
from tests.hw.lanes.uet_bench import REQUESTS, UetReceiveRig, UetTransmitRig, mac_of
from tests.vectors import vectors

FORMATS = {"mrc": MrcFormat(), "rc": RcFormat(), "uet": UetFormat()}
OTHER_SETTINGS = {"udp_port": 7, "protocol": 200, "crc_low_first": 1}
CARRIERS = list(product((4, 6), (0, 1)))
"""The IP version, and whether the frame is without UDP."""
UNKNOWN_TYPES = (0, 1, PdsType.ACK_CCX, PdsType.NACK_CCX, 15, 31)
# fmt: off
SENT = {
    "ipv4_write_first_syn_4096", "ipv6_write_middle_syn_offset_wraps", "ipv6_write_only_header_data",
    "ipv4_write_empty_absolute", "ipv4_native_write_only", "ipv4_ack_default", "ipv4_ack_of_close_padded",
    "ipv6_native_ack_error_asks_clear", "ipv4_ack_cc_nscc_marked", "ipv6_ack_cc_nscc_wrap_negative",
    "ipv4_ack_cc_of_probe", "ipv4_nack_trimmed", "ipv6_nack_trimmed_last_hop", "ipv4_nack_rudi",
    "ipv4_control_ack_request", "ipv6_control_clear", "ipv4_control_clear_request",
    "ipv4_control_close_resent", "ipv4_native_control_close_request", "ipv4_control_probe",
    "ipv4_control_credit", "ipv6_control_credit_request",
}
"""The others have an operation or a field that no descriptor can ask for, or come from a switch."""
# fmt: on


def pds_start(version, native):
    return UDP_START[version] + (4 if native else 8)


def set_address(bench, fields, side):
    ip = int(ip_address(fields[f"ip_{side}"]))
    bench.set("address", {"mac": mac_of(fields[f"eth_{side}"]), f"ipv{fields['ip_version']}": ip})


def send_another_transport(rig, address):
    """Its frames have the same registers behind them."""
    if "mrc" in rig.config.transports:
        rig.deliver(rig.write(address, rig.random.randrange(9)))
    if "rc" in rig.config.transports and rig.random.getrandbits(1):
        packet = rig.ack()
        packet.bth.opcode, packet.envelope.udp_dport = 0x11, ROCE_UDP_PORT
        rig.deliver(packet)


@cocotb.test()
async def parses_the_vectors(dut):
    rig = await UetReceiveRig.start(dut, stall=0.2)
    KnownOutputs(rig.bench)
    for case in rig.vectors:
        set_address(rig.bench, case["fields"], "dst")
        rig.accept_uet(case["frame"], case["fields"])
        await rig.idle()
    await rig.check()
    assert len(rig.packets.items) == 42


@cocotb.test()
async def places_a_payload_that_ends_at_any_byte(dut):
    """Each also comes with a bit wrong, near its end or anywhere after the first word of its PDS header."""
    rig = await UetReceiveRig.start(dut, stall=0.1)
    rng, lengths = rig.random, range(max(rig.config.data_bytes, 16) + 4)
    for turn, settings in enumerate(({}, OTHER_SETTINGS)):
        rig.set_uet(**settings)
        for length in lengths:
            address = 0x100 * (2 * length + turn) + rng.randrange(64)
            write = rig.uet_write(
                address, length, pds_type=PdsType.RUD_REQUEST, version=4 + 2 * turn, native=0
            )
            frame = rig.encode(write)
            rig.accept_uet(frame + rng.randbytes(rng.choice([0, 0, 1, 3, 70])))
            wrong = len(frame) - rng.randint(1, rng.choice([8, length + 56]))
            rig.send(patched(frame, wrong, 1 << rng.randrange(8)))
            if length % 4 == turn:
                send_another_transport(rig, address + 0x10000)
                await rig.idle()
        await rig.idle()
    await rig.check(rx_bad_icrc=2 * len(lengths))


@cocotb.test()
async def describes_every_kind_of_packet(dut):
    rig = await UetReceiveRig.start(dut)
    rng, kinds = rig.random, [kind for kind in PdsType if kind not in UNKNOWN_TYPES]
    for turn, settings in enumerate(({}, OTHER_SETTINGS)):
        rig.set_uet(**settings)
        for number, kind in enumerate(kinds * 4):
            address, given = 0x100 * (2 * number + turn), {"cc_type": rng.choice([0, 0, 1, 9])}
            if kind != PdsType.CONTROL:
                given["next_hdr"] = rng.choice([0, 1, 3, 3, 3] if kind in REQUESTS else [0, 4, 4, 5])
            packet = rig.uet(rng.randrange(8, 20), pds_type=kind, buffer_offset=address, opcode=5, **given)
            rig.accept_uet(rig.encode(packet))
            if number % 3 == 0:
                send_another_transport(rig, address + 0x10000)
                await rig.idle()
        await rig.idle()
    await rig.check()


@cocotb.test()
async def drops_a_frame_cut_anywhere_unless_it_was_trimmed(dut):
    rig = await UetReceiveRig.start(dut)
    drops = Counter()
    for number, (version, native) in enumerate(CARRIERS):
        pds = pds_start(version, native)
        packet = rig.uet_write(0x100 * number, 4 + number, version=version, native=native)
        frame = rig.encode(packet)
        for length in (1, 20, *range(pds - 5, pds + 14), *range(len(frame) - 6, len(frame))):
            rig.send(frame[:length])
            drops["rx_foreign" if length < pds else "rx_malformed"] += 1
        rig.accept_uet(frame)
        packet.envelope.ip.dscp = DSCP[rig.random.choice(["trimmed", "trimmed_last_hop"])]
        frame = rig.encode(packet)
        rig.send(frame[: pds + 11])
        for length in (pds + 12, pds + 17, len(frame)):
            rig.accept_uet(frame[:length], rig.fields_of(frame))
        drops["rx_malformed"] += 1
    await rig.check(**drops)


@cocotb.test()
async def drops_what_is_malformed_or_foreign(dut):
    rig = await UetReceiveRig.start(dut)
    malformed, foreign = [], []
    for version, native in CARRIERS:
        form, udp = {"version": version, "native": native}, UDP_START[version]
        protocol = 23 if version == 4 else 20
        malformed += [rig.encode(rig.uet(60, pds_type=kind, next_hdr=0, **form)) for kind in UNKNOWN_TYPES]
        replies = product((PdsType.ACK, PdsType.ACK_CC), (NextHeader.NONE, NextHeader.RESPONSE))
        shapes = [
            (PdsType.NACK, 0),
            (PdsType.CONTROL, 0),
            *replies,
            *product(REQUESTS[:2], [NextHeader.REQUEST]),
        ]
        for kind, next_hdr in shapes:
            packet = rig.uet(pds_type=kind, next_hdr=next_hdr, opcode=1, **form)
            length = rig.fields_of(rig.encode(packet))["ip_length"] - rig.random.randint(1, 4)
            packet.envelope.ip.length = length
            packet.envelope.udp_length = length - (20 if version == 4 else 0)
            malformed.append(rig.encode(packet))
            if kind not in REQUESTS:
                packet.envelope.ip.length, packet.envelope.ip.dscp = None, DSCP["trimmed"]
                malformed.append(rig.encode(packet))
        frame = rig.encode(rig.uet_write(0, 6, **form))
        foreign += [patched(frame, protocol, 2), patched(frame, udp - 1, 1)]
        if not native:
            foreign.append(patched(frame, udp + 3, 1))
            malformed += [patched(frame, udp + 5, bit) for bit in (1, 2, 4)]
        if "mrc" in rig.config.transports:
            packet = rig.write(0, 8, version=version)
            rig.carry(packet.envelope, native=False)
            malformed.append(patched(wire.encode(packet), protocol, native * (PROTOCOL_UDP ^ UET_PROTOCOL)))
            malformed.append(wire.encode(rig.packet(wire.Opcode.ACK, wire.Invalid(bytes(5)), version)))
    for frame in (*malformed, *foreign):
        rig.send(frame)
    rig.accept_uet(rig.encode(rig.uet_write(0x100, 7)))
    rig.accept_uet(rig.encode(rig.uet_write(0, rig.config.pmtu + 1)))
    await rig.check(rx_malformed=len(malformed), rx_foreign=len(foreign))


@cocotb.test()
async def builds_the_vectors(dut):
    """But for the top four bits of the flow label, which the NIC sends as 0 and the CRC does not cover."""
    rig = await UetTransmitRig.start(dut, stall=0.2)
    cases = [case for case in vectors("uet") if case["name"] in SENT]
    assert len(cases) == len(SENT)
    for case in cases:
        fields, frame = case["fields"], bytearray(case["frame"])
        ipv6 = fields["ip_version"] == 6
        del frame[fields["ip_length"] + (54 if ipv6 else 14) :]
        frame[15] &= 0xF0 if ipv6 else 0xFF
        set_address(rig.bench, fields, "src")
        rig.bench.set("control", CONTROL | {"hop_limit": fields["hop_limit"]})
        rig.bench.set("dscp", dict.fromkeys(DSCP, fields["dscp"]))
        rig.set_uet(native=fields["ip_protocol"] != PROTOCOL_UDP)
        peer = {"remote_ip": int(ip_address(fields["ip_dst"])), "remote_mac": mac_of(fields["eth_dst"])}
        rig.set_qp(0, transport=rig.config.in_band, ipv6=ipv6, **peer)
        await rig.command.drained()
        rig.offer(fields, 0, lambda now, frame=frame: frame)
        await rig.idle()
    await rig.check()
    assert rig.counters["tx_frames"] == len(SENT)


@cocotb.test()
@cocotb.parametrize(native=[0, 1], other=[False, True])
async def sends_every_kind_of_packet_at_any_length(dut, native, other):
    rig = await UetTransmitRig.start(dut, stall=0.2 * (native != other))
    KnownOutputs(rig.bench)
    rng, qps = rig.random, range(8, 12)
    rig.set_uet(native=native, **OTHER_SETTINGS if other else {})
    for qp in qps:
        rig.set_qp(qp, transport=rig.config.in_band)
    await rig.command.drained()
    for length in range(max(rig.config.data_bytes, 16) + 4):
        rig.uet_write(qps[native ^ other] + 2 * rng.getrandbits(1), length)
        if length % 3 == 0:
            rig.uet_reply()
            rig.uet_control(rng.choice(qps))
        if length % 5 == 0 and "mrc" in rig.config.transports:
            rig.request(0x100000 + length, rng.randrange(9))
            rng.choice([rig.reply, rig.probe, rig.endpoint_packet])()
    rig.uet_write(qps[0], 9, epoch=2)
    rig.uet_control(qps[1], epoch=0)
    await rig.check()
    assert rig.counters["tx_stale"] == 2


RECEIVING = [
    "places_a_payload_that_ends_at_any_byte",
    "describes_every_kind_of_packet",
    "drops_a_frame_cut_anywhere_unless_it_was_trimmed",
    "drops_what_is_malformed_or_foreign",
]
SENDING = ["sends_every_kind_of_packet_at_any_length"]
ALONE = replace(TIGHT, mrc=0, uet=1, data_bits=32, pmtu=4096, lane_bytes=8192)
ALL_THREE = replace(ALONE, mrc=1, roce=1)
SLOW = [
    pytest.param(replace(config, data_bits=bits), marks=pytest.mark.signoff, id=f"{name}-{bits}")
    for name, config, widths in (("alone", ALONE, (32, 256)), ("all", ALL_THREE, (32, 64, 128, 512)))
    for bits in widths
]


def lane(kind, config):
    return kind(config, [FORMATS[name] for name in config.transports])


def test_a_lane_receives_it():
    simulate(lane(ReceiveLane, ALONE), __name__, tests=RECEIVING[:2], parameters=(ALONE, []))


def test_a_lane_sends_it():
    simulate(lane(TransmitLane, ALONE), __name__, tests=SENDING, parameters=ALONE)


@pytest.mark.parametrize("config", SLOW)
def test_receive_lane(config):
    tests = ["parses_the_vectors", *RECEIVING]
    simulate(lane(ReceiveLane, config), __name__, tests=tests, parameters=(config, vectors("uet")))


@pytest.mark.parametrize("config", SLOW)
def test_transmit_lane(config):
    vectors("uet")  # Skips the test where there are none.
    simulate(lane(TransmitLane, config), __name__, tests=["builds_the_vectors", *SENDING], parameters=config)
