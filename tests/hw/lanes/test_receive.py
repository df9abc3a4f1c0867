"""The receive lane against frames from the model's codec and from independent encoders."""

from dataclasses import replace
from ipaddress import ip_address

import cocotb
import pytest

from mrcnic_hw.lanes.receive import ReceiveLane, packet_depth
from mrcnic_hw.lanes.writer import narrow_depth
from mrcnic_model import wire
from mrcnic_model.wire import Opcode
from tests.bench import simulate
from tests.hw.lanes.receive_bench import UNWANTED_KEY, ReceiveRig
from tests.hw.lanes.support import (
    CONTROL,
    DSCP,
    MICROSECOND_CYCLES,
    MRC,
    NARROW,
    TIGHT,
    WIDE,
    KnownOutputs,
    awkward_extents,
)
from tests.vectors import vectors

UDP_START = {4: 34, 6: 54}


def patched(frame, position, mask):
    return frame[:position] + bytes([frame[position] ^ mask]) + frame[position + 1 :]


def trimmed(packet, dscp="trimmed"):
    packet.envelope.outermost.dscp = DSCP[dscp]
    return wire.encode(packet)


@cocotb.test()
async def parses_the_vectors(dut):
    rig = await ReceiveRig.start(dut, stall=0.2)
    KnownOutputs(rig.bench)
    for case in rig.vectors:
        fields = case["fields"]
        mac, ip = int(fields["eth_dst"].replace(":", ""), 16), int(ip_address(fields["ip_dst"]))
        rig.bench.set("address", {"mac": mac, f"ipv{fields['ip_version']}": ip})
        rig.bench.set("control", CONTROL | {"udp_port": fields["udp_dport"]})
        rig.accepted.append(fields)
        rig.send(case["frame"])
        await rig.idle()
    await rig.check()


@cocotb.test()
async def places_at_any_alignment(dut):
    rig = await ReceiveRig.start(dut, stall=0.2)
    for number, (address, length) in enumerate(awkward_extents(rig.config)):
        rig.deliver(rig.write(address, length), trailer=rig.random.choice([0, 0, 1, 2, 70]))
        if number % 5 == 0:
            rig.deliver(rig.write(address + 1, length % 90, r_key=UNWANTED_KEY))
            rig.deliver(rig.ack())
        if length == rig.config.pmtu or number % 4 == 0:
            await rig.idle()
    await rig.check()


@cocotb.test()
async def drops_a_frame_cut_anywhere(dut):
    rig = await ReceiveRig.start(dut)
    foreign = malformed = 0
    for version in (4, 6):
        frame = wire.encode(rig.write(0x100, 5, version=version))
        for length in range(1, len(frame)):
            rig.send(frame[:length])
            if length % 16 == 0:
                rig.deliver(rig.write(length * 100, 70))
        foreign += UDP_START[version] + 7
        malformed += len(frame) - UDP_START[version] - 8
    await rig.check(rx_foreign=foreign, rx_malformed=malformed)


@cocotb.test()
async def unwraps_outer_headers(dut):
    rig = await ReceiveRig.start(dut)
    foreign = malformed = 0
    for srh_length in (None, 2, 3, 5, 6):
        inner = 54 if srh_length is None else 62 + 8 * srh_length
        for length in range(0, 64, 4):
            rig.deliver(rig.wrap(rig.write(0x1000 * inner + 100 * length, length, version=6), srh_length))
        frame = wire.encode(rig.wrap(rig.write(0, 5, version=6), srh_length))
        rig.accept(trimmed(rig.wrap(rig.write(0, 9, version=6, ts=1), srh_length))[: inner + 68])
        cuts = {*range(1, len(frame), 7), inner + 47, inner + 48, len(frame) - 1}
        for length in sorted(cuts):
            rig.send(frame[:length])
        foreign += sum(length < inner + 48 for length in cuts)
        malformed += sum(length >= inner + 48 for length in cuts)
        damage = [(14, 0x20), (20, 0x04), (inner, 0x20), (inner + 6, 17 ^ 41)]
        if srh_length is not None:
            damage += [(54, 0x01), (55, srh_length ^ 7), (55, 0x08), (56, 0x01)]
        for change in damage:
            rig.send(patched(frame, *change))
        foreign += len(damage)
    await rig.check(rx_foreign=foreign, rx_malformed=malformed)


@cocotb.test()
async def reads_nothing_else_of_outer_headers(dut):
    rig = await ReceiveRig.start(dut)
    for srh_length in (0, 1, 4):
        plain = wire.encode(rig.write(0x100 * srh_length, 21, version=6))
        outer = bytearray(plain[14:16] + rig.random.randbytes(38 + 8 + 8 * srh_length))
        outer[4:7], outer[40:43] = (0, 0, 43), (41, srh_length, 4)
        rig.accepted.append(wire.describe(wire.decode(plain)))
        rig.send(plain[:14] + outer + plain[14:])
    await rig.check()


@cocotb.test()
async def leaves_nothing_of_one_packet_in_the_next(dut):
    rig = await ReceiveRig.start(dut)
    for version, srh_length in ((4, None), (6, None), (6, 0), (6, 2), (6, 5)):
        for opcode, body in (
            (Opcode.ENDPOINT_REQUEST, wire.EndpointRequest(0, 0xA5, wire.Timestamp(0x1234, 1))),
            (Opcode.ENDPOINT_RESPONSE, wire.EndpointResponse(1, 0x4321)),
        ):
            packet = rig.packet(opcode, body, version)
            rig.deliver(packet if srh_length is None else rig.wrap(packet, srh_length or None))
        rig.deliver(rig.write(0, 0, version=6))
    await rig.check()


@cocotb.test()
async def says_when_it_is_crowded(dut):
    rig = await ReceiveRig.start(dut)
    rig.judging = False
    rig.bench.set("flow_control", {"crowded_bytes": 400})
    for index in range(3):
        rig.deliver(rig.write(0x1000 * index, 256))
    await rig.arrived()
    rig.judging = True
    await rig.idle()
    rig.deliver(rig.ack())
    await rig.check()
    for records in (rig.tap.items, rig.packets.items):
        assert [record["crowded"] for record in records] == [0, 0, 1, 0]


@cocotb.test()
async def drops_what_is_not_ours(dut):
    rig = await ReceiveRig.start(dut)
    ethernet = [(position, 0x10) for position in (*range(6), 12, 13)]
    damage = {
        4: [
            (14, 0x10),
            (14, 0x03),
            (20, 0x20),
            (20, 0x10),
            (21, 1),
            (23, 1),
            (30, 1),
            (33, 1),
            (36, 1),
            (37, 1),
        ],
        6: [(14, 0x20), (20, 1), *((position, 4) for position in range(38, 54)), (56, 1), (57, 1)],
    }
    for version, changes in damage.items():
        for change in ethernet + changes:
            rig.send(patched(wire.encode(rig.write(0, 9, version=version)), *change))
        rig.deliver(rig.write(version * 100, 9, version=version))
    await rig.arrived()
    rig.bench.set("control", CONTROL | {"enabled": 0})
    rig.send(wire.encode(rig.write(0, 9)))
    await rig.check(rx_foreign=2 * len(ethernet) + len(damage[4]) + len(damage[6]) + 1)


@cocotb.test()
async def drops_malformed_packets(dut):
    rig = await ReceiveRig.start(dut)
    bad = []
    for version, udp in UDP_START.items():
        frame, bth = wire.encode(rig.write(0, 8, version=version)), udp + 8
        bad += [patched(frame, bth, 0x20), patched(frame, bth, 0x80), patched(frame, bth + 1, 0x01)]
        bad.append(patched(frame, udp + 5, 0x04))
        bad.append(patched(wire.encode(rig.write(0, 0, version=version)), bth + 1, 0x10))
        bodies = {Opcode.ACK: 4, Opcode.SACK: 36, Opcode.NACK: 20, Opcode.PROBE: 16, Opcode.WRITE_ONLY: 20}
        for opcode, size in (*bodies.items(), (Opcode.WRITE_ONLY_IMM, 24)):
            bad.append(wire.encode(rig.packet(opcode, wire.Invalid(bytes(size - 4)), version)) + bytes(8))
        bad.append(wire.encode(rig.packet(Opcode.ACK, wire.Invalid(bytes(5)), version)))
        for ip_length in (0, 20, 0xFFFC):
            packet = rig.packet(0xC0, wire.Invalid(b""), version)
            packet.envelope.ip.length = ip_length
            bad.append(wire.encode(packet))
        bad.append(trimmed(rig.ack(version)))
        for ts in (0, 1):
            stub = trimmed(rig.write(0, 8, version=version, ts=ts), "trimmed_last_hop")[: bth + 16 + 4 * ts]
            bad.append(stub[: bth + 11])
            rig.accept(stub)
            for cut in (stub[: bth + 12], stub[:-1]):
                rig.accept(cut)
                rig.accepted[-1] |= {"tx_timestamp": 0, "tsr": 1, "ftype": 1}
        rig.accept(trimmed(rig.write(0, 8, version=version)))
        rig.deliver(rig.packet(0xC0, wire.Invalid(b""), version))
    for frame in bad:
        rig.send(frame)
    rig.deliver(rig.write(0x100, 50))
    await rig.check(rx_malformed=len(bad))


@cocotb.test()
async def places_nothing_with_a_wrong_icrc(dut):
    rig = await ReceiveRig.start(dut, stall=0.1)
    for length in range(1, 70, 4):
        frame = wire.encode(rig.write(0, length))
        rig.send(patched(frame, len(frame) - rig.random.randint(1, 4), 0x80))
        rig.send(patched(frame, len(frame) - 5, 0x01))
        rig.deliver(rig.write(100 * length, length))
    await rig.check(rx_bad_icrc=36)


@cocotb.test()
async def describes_giants_and_holds_nothing_of_them(dut):
    rig = await ReceiveRig.start(dut)
    rig.deliver(rig.write(0, rig.config.pmtu + 1))
    rig.deliver(rig.write(0, rig.config.lane_bytes + 8192))
    rig.deliver(rig.write(0x10, 30), trailer=rig.config.data_bytes * 4200)
    rig.deliver(rig.write(0x100, 30))
    await rig.check()


@cocotb.test()
async def reports_refused_writes_to_a_slow_engine(dut):
    rig = await ReceiveRig.start(dut, stall=0.2)
    rig.written.stall = 1.0
    count = narrow_depth(rig.config) + 4
    for index in range(count):
        address = 0x2000 * index + 4093
        if index % 3:
            rig.memory.refused.add(address + 8 * (index % 3 - 1))
        rig.deliver(rig.write(address, 9))
    await rig.arrived()
    await rig.bench.cycles(6 * count)
    assert rig.memory.b.idle, "the lane holds up the memory"
    rig.written.stall = 0.5
    await rig.check()
    assert sum(rig.written.items) == count - len(range(0, count, 3))


@cocotb.test()
async def says_when_the_buffer_is_full(dut):
    rig = await ReceiveRig.start(dut)
    config = rig.config
    rig.judging = False
    # Payloads that fill whole rows, but for the one that they start in the middle of.
    fitting = config.lane_bytes // (config.pmtu + config.data_bytes * (config.data_bits > 32))
    for index in range(fitting + 2):
        rig.deliver(rig.write(0x2000 * index, config.pmtu, version=4, opcode=Opcode.WRITE_FIRST, ts=1))
    rig.deliver(rig.write(0, 0))
    await rig.arrived()
    rig.judging = True
    await rig.idle()
    rig.deliver(rig.write(0x100001, config.pmtu))
    await rig.check(unbuffered=(fitting, fitting + 1))
    assert [record["no_buffer"] for record in rig.tap.items] == [0] * fitting + [1, 1, 0, 0]


@cocotb.test()
async def says_when_it_holds_too_many_payloads(dut):
    rig = await ReceiveRig.start(dut)
    rig.judging = False
    fitting = narrow_depth(rig.config) + 1
    for index in range(fitting + 1):
        rig.deliver(rig.write(4 * index, 3))
    await rig.arrived()
    rig.judging = True
    await rig.check(unbuffered=(fitting,))


@cocotb.test()
async def counts_overruns(dut):
    rig = await ReceiveRig.start(dut)
    rig.packets.stall = 1.0
    fitting = packet_depth(rig.config) + (rig.config.lane_packets > 2)
    for index in range(fitting):
        rig.deliver(rig.write(8 * index, 7))
    rig.send(wire.encode(rig.write(0x8000, 100)))
    rig.send(wire.encode(rig.ack()))
    await rig.arrived()
    rig.packets.stall = 0.0
    await rig.idle()
    rig.deliver(rig.write(0x9000, 100))
    await rig.check(rx_overrun=2)
    assert [record["overrun"] for record in rig.tap.items] == [0] * fitting + [1, 1, 0]


@cocotb.test()
async def keeps_its_latency(dut):
    rig = await ReceiveRig.start(dut)
    rig.deliver(rig.write(60, 4, version=4, opcode=Opcode.WRITE_ONLY, ts=1))
    await rig.check()
    assert rig.tap.cycles[0] - rig.frames.cycles[-1] == 6
    assert rig.packets.cycles[0] - rig.frames.cycles[-1] == (7 if packet_depth(rig.config) == 1 else 8)
    assert rig.memory.aw.cycles[0] - rig.verdicts.cycles[0] == 4
    assert rig.memory.w.cycles[0] - rig.verdicts.cycles[0] == 6
    assert rig.written.cycles[0] - rig.memory.b.cycles[0] == 2


@cocotb.test()
@cocotb.parametrize(length=[64, 1024, 4096])
async def takes_frames_back_to_back_with_slow_memory(dut, length):
    rig = await ReceiveRig.start(dut, latency=MICROSECOND_CYCLES)
    for index in range(min(400, 0x18000 // length)):
        rig.deliver(rig.write(index * (length + 1), length, version=4, opcode=Opcode.WRITE_ONLY, ts=1))
    await rig.check()
    assert rig.memory.w.cycles[-1] - rig.frames.cycles[-1] <= 24 + length // 64


@cocotb.test()
async def takes_a_frame_in_every_cycle(dut):
    rig = await ReceiveRig.start(dut)
    for index in range(30):
        rig.deliver(rig.ack(4))
        rig.send(bytes(1))
        rig.deliver(rig.ack(4))
        rig.deliver(rig.write(index * 8, 5))
    await rig.check(rx_foreign=30)


AT_ANY_WIDTH = [
    "places_at_any_alignment",
    "drops_a_frame_cut_anywhere",
    "unwraps_outer_headers",
    "reads_nothing_else_of_outer_headers",
    "says_when_it_is_crowded",
    "drops_what_is_not_ours",
    "drops_malformed_packets",
    "places_nothing_with_a_wrong_icrc",
    "describes_giants_and_holds_nothing_of_them",
    "reports_refused_writes_to_a_slow_engine",
    "says_when_the_buffer_is_full",
    "says_when_it_holds_too_many_payloads",
    "counts_overruns",
    "keeps_its_latency",
    "takes_a_frame_in_every_cycle",
    "leaves_nothing_of_one_packet_in_the_next",
]
BRIEFLY = ["reads_nothing_else_of_outer_headers", "places_nothing_with_a_wrong_icrc", AT_ANY_WIDTH[-1]]
AT_LINE_RATE = ["takes_frames_back_to_back_with_slow_memory"]


@pytest.mark.parametrize(
    ("config", "simulator", "tests"),
    [
        pytest.param(NARROW, "verilator", AT_ANY_WIDTH, id="32-verilator"),
        pytest.param(TIGHT, "icarus", AT_ANY_WIDTH[:1] + AT_ANY_WIDTH[-5:], id="128-icarus"),
        pytest.param(replace(TIGHT, data_bits=64), "icarus", BRIEFLY, id="64-icarus"),
        pytest.param(replace(TIGHT, data_bits=256), "icarus", BRIEFLY, id="256-icarus"),
        pytest.param(WIDE, "verilator", AT_ANY_WIDTH + AT_LINE_RATE, id="512-verilator"),
    ],
)
def test_receive_lane(config, simulator, tests):
    simulate(ReceiveLane(config, MRC), __name__, simulator, tests=tests, parameters=(config, []))


@pytest.mark.parametrize(
    ("config", "simulator"), [(NARROW, "icarus"), (WIDE, "verilator")], ids=["32", "512"]
)
def test_parses_the_vectors(config, simulator):
    cases = vectors("mrc")
    kinds = {case["fields"]["kind"].split("_")[0] for case in cases}
    assert kinds >= {"write", "ack", "sack", "nack", "probe", "endpoint"}
    simulate(
        ReceiveLane(config, MRC), __name__, simulator, tests="parses_the_vectors", parameters=(config, cases)
    )
