import cocotb
import pytest

from mrcnic_hw.abi.cbfc import cbfc_block
from mrcnic_hw.link.cbfc import Credits
from mrcnic_model.wire import BadFrame
from mrcnic_model.wire.credits import COUNTS, CreditMessage, dscp_and_cost
from tests.bench import Bench, parameters, simulate
from tests.hw.host.support import Agent
from tests.hw.link.looped import Looped

BLOCK = cbfc_block(2, in_switch=False)
_, SETTINGS, *CHANNELS = BLOCK.registers
DSCPS, CREDITS = (24, 40), 12


class Core:
    """It holds what it is told to, which a test changes only while no message is due."""

    def __init__(self, bench):
        self._bench, self._held = bench, [0, 0]

    def hold(self, channel, cells):
        self._held[channel] = cells
        self._bench.set(f"held{channel}", cells)

    def held_cells(self, port, channel):
        return self._held[channel]

    def is_last_hop(self, port):
        return False

    def starve(self, port, channels):
        pass


async def start(dut, *, probes=15, **cable):
    bench = await Bench.start(dut, max_cycles=100_000)
    link = Looped(bench, BLOCK, delay_cycles=12, core=(core := Core(bench)), **cable)
    link.write(SETTINGS, report_credits=3, probe_ticks=8 + 1024 // parameters(), probes=probes)
    for number, dscp in enumerate(DSCPS):
        link.write(CHANNELS[number], f"channels{number}", credits=CREDITS, dscp=dscp)
    return link, core


def frame_of(dscp, length, *, ipv6=False, tag=b""):
    inner = length - 14 - len(tag)
    ip = b"\x08\x00\x45" + bytes([dscp << 2]) + inner.to_bytes(2)
    if ipv6:
        ip = b"\x86\xdd" + (6 << 28 | dscp << 22).to_bytes(4) + (inner - 40).to_bytes(2)
    return (bytes(12) + tag + ip).ljust(length, b"\x55")


def messages(link, dscp=DSCPS[0]):
    return [each for each in map(CreditMessage.unpack, link.wire) if each and each.dscp == dscp]


@cocotb.test()
async def counts_each_class_apart_in_cells_and_gets_all_back(dut):
    link, _ = await start(dut, stall=0.2, gaps=0.1)
    random = link.bench.random
    shapes = [(random.choice([*DSCPS, 25]), random.choice([60, 64, 65, 128, 129])) for _ in range(30)]
    tags = [b"", b"\x81\x00\x00\x01"]
    frames = [frame_of(*shape, ipv6=random.random() < 0.5, tag=random.choice(tags)) for shape in shapes]
    frames += [frame_of(DSCPS[0], 60)[:27], bytes(60)]
    assert await link.carry(frames) == frames
    for dscp in DSCPS:
        cells = sum(-(-length // 64) for each, length in shapes if each == dscp)
        assert messages(link, dscp)[-1][2:] == (cells, cells)
    assert not link.counts["cbfc_repairs"]


@cocotb.test()
async def a_channel_is_blocked_for_as_long_as_its_peer_holds_the_credits(dut):
    link, core = await start(dut)
    core.hold(1, CREDITS)
    link.core.send_frame(frame_of(DSCPS[1], 64 * CREDITS))
    blocked = []
    link.bench.add(Agent(lambda cycle: link.bench.get("blocked") and blocked.append(cycle)))
    await link.bench.until(lambda: len(messages(link, DSCPS[1])) == 6)
    await link.bench.cycles(40)
    assert link.bench.get("blocked") == 0b10 and link.counts["cbfc_stalls"] == 1
    assert blocked == list(range(link.core.cycles[27 * 8 // parameters()] + 3, blocked[-1] + 1))
    core.hold(1, 0)
    await link.rest()
    assert not link.bench.get("blocked")


@cocotb.test()
async def a_crowded_core_frees_nothing_but_still_answers(dut):
    link, _ = await start(dut, probes=2)
    link.bench.set("crowded", 1)
    link.core.send_frame(frame_of(DSCPS[0], 64 * CREDITS))
    await link.bench.until(lambda: len(messages(link)) == 10)
    assert {each.freed for each in messages(link)} == {0} and link.bench.get("blocked") == 1
    link.bench.set("crowded", 0)
    await link.rest()
    assert messages(link)[-1].freed == CREDITS and not link.counts["cbfc_silences"]


@cocotb.test()
async def lost_and_bad_frames_and_messages_leak_nothing(dut):
    link, _ = await start(dut)
    random, fates = link.bench.random, []

    def spoil(frame):
        fates.append((dscp_and_cost(frame) is None, fate := random.choice([0, 0, 0, 1, 2])))
        return [[frame], [], [BadFrame(frame)]][fate]

    link.spoil = spoil
    await link.carry([frame_of(DSCPS[0], 128)] * 40)
    assert len({*fates}) == 6 and link.counts["cbfc_repairs"] and not link.counts["cbfc_silences"]
    assert messages(link)[-1][2:] == (80, 80) and link.ends.credits[0].accounts[0].outstanding == 0


@cocotb.test()
async def a_silent_peer_is_given_up_until_it_is_heard_again(dut):
    link, _ = await start(dut, probes=2)
    link.spoil, frame = lambda frame: [], frame_of(DSCPS[0], 64 * CREDITS)
    await link.carry([frame])
    await link.carry([frame])
    assert len(messages(link)) >= 4 and link.counts["cbfc_stalls"] == link.counts["cbfc_silences"] == 1
    link.spoil = lambda frame: [frame]
    await link.carry([frame_of(DSCPS[0], 60)])
    stalls = link.counts["cbfc_stalls"]
    await link.carry([frame])
    assert link.counts["cbfc_stalls"] == stalls + 1 and messages(link)[-1].freed == 3 * CREDITS + 1


@cocotb.test()
async def nothing_is_blocked_without_carrier_and_the_counts_wrap(dut):
    link, _ = await start(dut)
    link.bench.set("carrier", 0)
    longest = frame_of(DSCPS[0], 60)[:16] + b"\xff\xff" + bytes(10)
    await link.carry([longest] * (1030 if parameters() == 512 else 2))
    assert not link.counts["cbfc_stalls"]
    assert messages(link)[-1].freed == link.wire.count(longest) * 1025 % COUNTS


@pytest.mark.parametrize("data_bits", [pytest.param(32, marks=pytest.mark.signoff), 512])
def test_credits(data_bits):
    simulate(Credits(data_bits, 2, 0), __name__, parameters=data_bits)
