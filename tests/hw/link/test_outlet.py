import cocotb
import pytest

from mrcnic_hw.abi.nic import DARK_STALL_LOG
from mrcnic_hw.link.outlet import Outlet
from tests.bench import Bench, parameters, simulate
from tests.hw.host.support import counter


class Ticks:
    """One tick in each cycle."""

    def __init__(self, bench):
        self._bench = bench

    def tick(self, cycle):
        self._bench.set("time_in", cycle)


async def start(dut, *, carrier, ticks_log):
    bench = await Bench.start(dut, max_cycles=40_000)
    bench.add(Ticks(bench))
    bench.set("carrier", carrier)
    bench.set("stall", ticks_log)
    return bench, bench.source("i"), bench.sink("o"), counter(bench, "tx_discarded")


@cocotb.test()
async def passes_a_beat_in_every_cycle_one_cycle_later(dut):
    bench, lane, port, discarded = await start(dut, carrier=0, ticks_log=1)
    frames = [bench.random.randbytes(length) for length in (1, 200, 64, 65)]
    for frame in frames:
        lane.send_frame(frame)
    assert [await port.recv_frame() for _ in frames] == frames and not discarded
    assert port.cycles == [lane.cycles[0] + 1 + beat for beat in range(len(lane.cycles))]


@cocotb.test()
@cocotb.parametrize(
    (("carrier", "ticks_log", "ticks"), [(0, 0, 1 << DARK_STALL_LOG), (0, 2, 4), (1, 7, 128)])
)
async def gives_up_at_its_limit(dut, carrier, ticks_log, ticks):
    bench, lane, port, _ = await start(dut, carrier=carrier, ticks_log=ticks_log)
    port.stall = 1.0
    await bench.cycles(300)
    lane.send_frame(bytes(1))
    await bench.until(lambda: bench.get("stalled"))
    assert bench.cycle - lane.cycles[0] == ticks + 4 and not bench.get("busy")


@cocotb.test()
async def each_frame_leaves_whole_or_is_counted_whenever_the_port_returns(dut):
    """The bench's monitor sees to it that no beat on offer is withdrawn or changed."""
    bench, lane, port, discarded = await start(dut, carrier=1, ticks_log=2)
    size, random = parameters() // 8, bench.random
    frames = [bytes([n]) + random.randbytes(random.choice([1, 2, 5, 20]) * size - 2) for n in range(250)]
    for frame in frames:
        lane.send_frame(frame)
    while not lane.idle:
        port.stall = float(not port.stall)
        await bench.cycles(random.randint(1, 14))
    port.stall = 0.0
    await bench.cycles(5)
    left = [await port.recv_frame() for _ in range(sum(beat["last"] for beat in port.items))]
    cut = [frame for frame in left if frame != frames[frame[0]]]
    assert all(len(frame) % size == 1 and frames[frame[0]].startswith(frame[:-1]) for frame in cut)
    numbers = [frame[0] for frame in left]
    assert numbers == sorted(set(numbers)) and port.items[-1]["last"]
    assert len(discarded) == len(frames) - len(left) + len(cut)
    assert min(len(cut), len(left) - len(cut), len(frames) - len(left)) > 10


@pytest.mark.parametrize("data_bits", [32, 512])
def test_outlet(data_bits):
    simulate(Outlet(data_bits), __name__, parameters=data_bits)
