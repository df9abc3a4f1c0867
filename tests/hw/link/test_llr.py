import cocotb
import pytest

from mrcnic_hw.abi.llr import LLR, LLR_BLOCK, Kind
from mrcnic_hw.link.llr import Retry
from mrcnic_model.wire import BadFrame
from mrcnic_model.wire.retry import NUMBERS, Tag, tag_of, tagged, untagged
from tests.bench import Bench, parameters, simulate
from tests.hw.link.looped import Looped

LONGEST_BYTES = 200


async def start(dut, *, retries=15, delay_cycles=12, **cable):
    link = Looped(await Bench.start(dut, max_cycles=200_000), LLR_BLOCK, delay_cycles=delay_cycles, **cable)
    beats = 8 * LONGEST_BYTES // parameters()
    link.write(LLR, enabled=1, retries=retries, ack_ticks=1, timeout_ticks=delay_cycles // 4 + beats + 6)
    return link


def some_frames(link, count):
    random = link.bench.random
    lengths = (random.choice([13, 60, 61, 64, LONGEST_BYTES, random.randint(13, 130)]) for _ in range(count))
    return [random.randbytes(12) + b"\x08" + random.randbytes(length - 13) for length in lengths]


def kinds(link):
    return [tag and tag.kind for tag in map(tag_of, link.wire)]


@cocotb.test()
async def adds_no_latency_and_no_gap_to_new_frames(dut):
    link = await start(dut, delay_cycles=200)
    frames = [bytes([n]) * length for n, length in enumerate((60, 124, 60, 60))]
    assert await link.carry(frames) == frames
    assert link.wire[:4] == [tagged(frame, Tag(Kind.DATA, n)) for n, frame in enumerate(frames)]
    beats = sum(map(len, link.wire[:4])) * 8 // parameters()
    assert link.sink.cycles[:beats] == list(range(link.core.cycles[0], link.core.cycles[0] + beats))
    assert {len(frame) for frame in link.wire[4:]} == {60} and not +link.counts


@cocotb.test()
async def delivers_each_frame_once_and_in_order_over_a_bad_cable(dut):
    link = await start(dut, stall=0.2, gaps=0.1)
    random = link.bench.random
    link.spoil = lambda frame: random.choices([[frame], [], [BadFrame(frame)], [frame] * 2], [20, 1, 1, 1])[0]
    frames = some_frames(link, parameters() // 8 + 40)
    assert await link.carry(frames) == frames
    assert set(+link.counts) - {"llr_timeouts"} == {"llr_replayed", "llr_nacks", "llr_discarded"}


@cocotb.test()
async def the_timer_makes_good_a_last_frame_and_a_last_ack(dut):
    link = await start(dut)
    link.spoil = lambda frame: [frame] * (len(link.wire) not in (1, 3))
    assert await link.carry([bytes(60)]) == [bytes(60)]
    assert kinds(link) == [Kind.DATA, Kind.DATA, Kind.ACK, Kind.DATA, Kind.ACK]
    assert link.counts["llr_timeouts"] == 2


@cocotb.test()
@cocotb.parametrize(length=[16, LONGEST_BYTES])
async def a_full_buffer_or_list_holds_new_frames_back(dut, length):
    link = await start(dut, delay_cycles=20)
    frames = [bytes([n]) * length for n in range(20)]
    link.spoil = lambda frame: [frame] * (link.counts["llr_timeouts"] > 0)
    link.write(LLR, enabled=1, retries=3, ack_ticks=1, timeout_ticks=60)
    assert await link.carry(frames) == frames
    assert 3 <= [tag_of(frame).number for frame in link.wire].index(0, 1) < 16


@cocotb.test()
@cocotb.parametrize(carrier=[0, 1])
async def a_dead_link_is_flushed_and_then_found_again(dut, carrier):
    link = await start(dut, retries=2)
    link.bench.set("carrier", carrier)
    link.spoil = lambda frame: []
    assert await link.carry(some_frames(link, 1)) == await link.carry(some_frames(link, 1)) == []
    assert kinds(link) == [Kind.DATA] * (1 + 2 * carrier) + [Kind.INIT, None, Kind.INIT]
    assert (link.counts["llr_flushes"], link.counts["llr_unprotected"]) == (1, 1)
    link.bench.set("carrier", 1)
    link.spoil = lambda frame: [frame]
    for frames in (some_frames(link, 1), some_frames(link, 1)):
        assert await link.carry(frames) == frames
    assert kinds(link)[-5:] == [None, Kind.INIT, Kind.ACK, Kind.DATA, Kind.ACK]


@cocotb.test()
async def recovers_from_any_tags(dut):
    link = await start(dut, retries=1, stall=0.1)
    random = link.bench.random

    def forge(frame):
        if not (tag := tag_of(frame)) or random.random() < 0.8:
            return [frame]
        number = tag.number + random.choice([-2, -1, 0, 1, 2, NUMBERS // 2, -NUMBERS // 2 - 1])
        return [tagged(untagged(frame), Tag(random.choice([tag.kind, *Kind]), number % NUMBERS))]

    link.spoil = forge
    await link.carry(some_frames(link, parameters() // 8 + 40))
    link.spoil = lambda frame: [frame]
    for _ in range(4):
        await link.carry(some_frames(link, 1))
    link.spoil = lambda frame: [frame] * (len(link.wire) != first + 1)
    first, frames = len(link.wire), some_frames(link, 3)
    assert await link.carry(frames) == frames


@cocotb.test()
async def while_it_is_not_enabled_frames_pass_as_they_are(dut):
    link = await start(dut, gaps=0.3)
    link.write(LLR, enabled=0)
    frames = [*some_frames(link, 5), b"\x01", tagged(bytes(12), Tag(Kind.ACK, 0)), bytes(12)]
    assert await link.carry(frames) == frames == link.wire


@pytest.mark.parametrize(
    "data_bits", [*(pytest.param(bits, marks=pytest.mark.signoff) for bits in (32, 512)), 64]
)
def test_retry(data_bits):
    simulate(Retry(data_bits, 1024, LONGEST_BYTES, 0), __name__, parameters=data_bits)
