"""A transport with another UDP port, no BTH and another CRC needs nothing new of the lanes."""

import struct
from dataclasses import replace

import cocotb
import pytest
from amaranth.hdl import Mux

from mrcnic_hw.lanes.format import Format
from mrcnic_hw.lanes.receive import ReceiveLane
from mrcnic_hw.lanes.transmit import TransmitLane
from mrcnic_hw.lanes.wire.headers import header
from mrcnic_hw.protocol import Operation
from mrcnic_model import wire
from mrcnic_model.wire.envelope import pack_inner, pack_outer
from tests.bench import simulate
from tests.hw.lanes.receive_bench import ReceiveRig
from tests.hw.lanes.support import ADDRESSES, CONTROL, MAC, MRC, TIGHT
from tests.hw.lanes.transmit_bench import IPV4_QP, TransmitRig

PORT, CASTAGNOLI = 4793, 0x82F63B78
TYPE = wire.Opcode.SACK
"""The first byte of a write, so that only the port tells it from one of MRC's packets."""


class Toy(Format):
    operations = (Operation.WRITE_ONLY,)
    headers = {"toy": header(type=8, _1=6, pad=2, _2=24, psn=24), "target": header(va=64, r_key=32)}  # noqa: RUF012
    pad, polynomial, variant_fields = ("toy", "pad"), CASTAGNOLI, {"ipv4": ["checksum"]}

    def stack(self, operation, optional):
        return ["toy", "target"] if operation == Operation.WRITE_ONLY else ["toy"]

    def identify(self, word):
        return word[24:] != 0, Mux(word[24:] == TYPE, Operation.WRITE_ONLY, Operation.OTHER_REQUEST)

    def udp_port(self, lane):
        return PORT

    def copies(self, packet):
        return self.namesakes(packet, "toy") | self.namesakes(packet.body.write, "target")

    def compose(self, lane):
        return {
            "envelope": {"dscp": 5, "ecn": 0, "other_udp_length": 0},
            "toy": {"type": TYPE, "pad": -lane.length[:2], "psn": lane.chosen.psn},
            **self.namesakes(lane.request.write, "target"),
        }


def crc32c(octets):
    state = 0xFFFFFFFF
    for octet in octets:
        state ^= octet
        for _ in range(8):
            state = state >> 1 ^ CASTAGNOLI * (state & 1)
    return state ^ 0xFFFFFFFF


def toy_frame(mac, ip, psn, va, payload, *, source_port=7, first=TYPE):
    envelope = wire.Envelope(
        mac, MAC, wire.Ip(ADDRESSES[4], ip, 5, 0, CONTROL["hop_limit"]), source_port, PORT
    )
    body = struct.pack(">BB2xIQI", first, -len(payload) % 4, psn, va, 1) + payload + bytes(-len(payload) % 4)
    packet = pack_inner(envelope, len(body) + 4) + body
    crc = crc32c(b"\xff" * 8 + packet[:10] + b"\xff\xff" + packet[12:])
    return pack_outer(envelope, 0) + packet + crc.to_bytes(4, "little")


@cocotb.test()
async def sends_it(dut):
    rig = await TransmitRig.start(dut)
    rig.set_qp(IPV4_QP, transport=1)
    await rig.command.drained()
    context = rig.sent["command"][-1][1]
    peer = context["remote_mac"].to_bytes(6), context["remote_ip"].to_bytes(16)[-4:]
    for length in (0, 1, 6, 71):
        fields = {"qp": IPV4_QP, "psn": length, "entropy": 7, "write": {"va": 99, "r_key": 1}}
        rig.request(length, length, operation=Operation.WRITE_ONLY, **fields)
        expected = toy_frame(*peer, length, 99, rig.memory.read(length, length))
        assert (await rig.frames.recv_frame()).hex() == expected.hex()


@cocotb.test()
async def receives_it_between_frames_of_mrc(dut):
    rig = await ReceiveRig.start(dut)
    payloads = {0x100 * number + 3: rig.random.randbytes(length) for number, length in enumerate((1, 6, 71))}
    for va, payload in payloads.items():
        rig.send(toy_frame(MAC, ADDRESSES[4], va + 1, va, payload))
        rig.send(wire.encode(rig.ack()))
    rig.send(toy_frame(MAC, ADDRESSES[4], 0, 0, b"", first=0))
    rig.send(toy_frame(MAC, ADDRESSES[4], 0, 0, b"spoiled!").replace(b"!", b"?"))
    await rig.idle()
    assert dict(rig.counters) == {"rx_frames": 8, "rx_malformed": 1, "rx_bad_icrc": 1}
    seen = [(packet["transport"], packet["operation"]) for packet in rig.packets.items]
    assert seen == [(1, Operation.WRITE_ONLY), (0, Operation.ACK)] * 3
    assert [packet["psn"] for packet in rig.packets.items[::2]] == [va + 1 for va in payloads]
    assert rig.memory.contents == {
        at: b for va, payload in payloads.items() for at, b in enumerate(payload, va)
    }


def test_the_crc_of_these_tests_is_crc32c():
    assert crc32c(b"123456789") == 0xE3069283


def test_a_lane_sends_another_format():
    simulate(TransmitLane(TIGHT, (*MRC, Toy())), __name__, "icarus", tests="sends_it", parameters=TIGHT)


@pytest.mark.parametrize("data_bits", [32, 512])
def test_a_lane_receives_another_format(data_bits):
    config = replace(TIGHT, data_bits=data_bits)
    lane, tests = ReceiveLane(config, (*MRC, Toy())), "receives_it_between_frames_of_mrc"
    simulate(lane, __name__, "icarus", tests=tests, parameters=(config, []))
