import cocotb
import pytest

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.link.passthrough import OWN_BEATS_PER_HOST_BEAT, VERDICT_CYCLES, PassIn, PassOut
from tests.bench import Bench, parameters, simulate
from tests.hw.lanes.support import Counters

QUEUE_BYTES = 2048


class Lane:
    """Judges each frame as late as it may. It finds those foreign whose first byte is odd."""

    def __init__(self, bench, stall):
        self.frames, self.verdicts = bench.source("frames", stall), bench.source("foreign")
        self._bench, self._port, self._foreign, self._due = bench, bench.port("frames"), [], {}
        bench.add(self)

    def send(self, length, *, foreign):
        frame = bytes([foreign]) + self._bench.random.randbytes(length - 1)
        self._foreign.append(foreign)
        self.frames.send_frame(frame)
        return frame

    async def done(self):
        await self.frames.drained()
        await self._bench.cycles(VERDICT_CYCLES + 6)

    def tick(self, cycle):
        assert self._port.is_ready()
        if self._port.fires() and self._port.item()["last"]:
            self._due[cycle + VERDICT_CYCLES - 2] = self._foreign.pop(0)
        if cycle in self._due:
            self.verdicts.send(self._due.pop(cycle))


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.3])
async def passes_out_what_is_foreign(dut, stall):
    bench = await Bench.start(dut)
    lane, host, counters = Lane(bench, stall), bench.sink("host", stall), Counters(bench)
    lengths = [1] * 40 + [bench.random.choice([1, 60, bench.random.randint(1, 200)]) for _ in range(40)]
    frames = [lane.send(length, foreign=bench.random.getrandbits(1)) for length in lengths]
    foreign = [frame for frame in frames if frame[0]]
    assert [await host.recv_frame() for _ in foreign] == foreign
    await lane.done()
    last = lane.send(1, foreign=1)
    assert await host.recv_frame() == last
    assert lane.verdicts.cycles[-1] - lane.frames.cycles[-1] == VERDICT_CYCLES
    assert stall or host.cycles[-1] - lane.verdicts.cycles[-1] == 4
    assert counters == {"pass_received": len(foreign) + 1}


@cocotb.test()
async def drops_whole_frames_for_a_stalled_host(dut):
    """The NIC's own frames, however long, leave the room to the foreign ones."""
    bench = await Bench.start(dut)
    lane, host, counters = Lane(bench, 0.0), bench.sink("host", 1.0), Counters(bench)
    lane.send(QUEUE_BYTES + 1, foreign=1)
    kept = [lane.send(QUEUE_BYTES // 2, foreign=1)]
    lane.send(QUEUE_BYTES, foreign=0)
    lane.send(QUEUE_BYTES // 2 + parameters().data_bytes + 1, foreign=1)
    kept.append(lane.send(QUEUE_BYTES // 2 + parameters().data_bytes, foreign=1))
    lane.send(1, foreign=1)
    await lane.done()
    assert not bench.get("busy")
    host.stall = 0.2
    assert [await host.recv_frame() for _ in kept] == kept
    longest = lane.send(QUEUE_BYTES, foreign=1)
    assert await host.recv_frame() == longest
    assert counters == {"pass_received": 3, "pass_overflows": 3}


def marked(bench, mark, lengths):
    return [bytes([mark]) + bench.random.randbytes(length - 1) for length in lengths]


@cocotb.test()
async def merges_whole_frames(dut):
    bench = await Bench.start(dut)
    sources = bench.source("own", 0.6), bench.source("host", 0.1)
    port, counters = bench.sink("frames", 0.3), Counters(bench)
    sent = [marked(bench, mark, [bench.random.randint(1, 150) for _ in range(25)]) for mark in (0, 1)]
    sent[1][5:5] = marked(bench, 1, [QUEUE_BYTES, QUEUE_BYTES + 1, QUEUE_BYTES + 200])
    for source, frames in zip(sources, sent, strict=True):
        for frame in frames:
            source.send_frame(frame)
    del sent[1][6:8]
    merged = [await port.recv_frame() for frames in sent for _ in frames]
    assert [[frame for frame in merged if frame[0] == mark] for mark in (0, 1)] == sent
    assert merged != sorted(merged, key=lambda frame: frame[0])
    await bench.cycles(2)
    assert counters == {"pass_sent": len(sent[1]), "pass_too_long": 2}
    assert not bench.get("busy")


@cocotb.test()
async def shares_a_full_port_without_an_idle_cycle(dut):
    bench, size = await Bench.start(dut), parameters().data_bytes
    own, host, port = bench.source("own"), bench.source("host"), bench.sink("frames")
    for frame in marked(bench, 0, [3 * size] * 60):
        own.send_frame(frame)
    for frame in marked(bench, 1, [2 * size] * 10):
        host.send_frame(frame)
    marks = "".join([str((await port.recv_frame())[0]) for _ in range(70)])
    turn = "1" + "0" * (2 * OWN_BEATS_PER_HOST_BEAT // 3)
    assert marks.lstrip("0").startswith(5 * turn + "1")
    assert port.cycles[:180] == list(range(port.cycles[0], port.cycles[0] + 180))


@cocotb.test()
async def does_not_wait_for_a_host_that_stops_in_mid_frame(dut):
    bench = await Bench.start(dut)
    own, host, port = bench.source("own", 0.8), bench.source("host"), bench.sink("frames")
    host.send({"data": 1, "keep": (1 << parameters().data_bytes) - 1, "last": 0})
    await bench.cycles(10)
    frames = marked(bench, 0, [70] * 4)
    for frame in frames:
        own.send_frame(frame)
    assert [await port.recv_frame() for _ in frames] == frames
    assert port.cycles == own.cycles


TESTS = {
    PassOut: ["passes_out_what_is_foreign", "drops_whole_frames_for_a_stalled_host"],
    PassIn: [
        "merges_whole_frames",
        "shares_a_full_port_without_an_idle_cycle",
        "does_not_wait_for_a_host_that_stops_in_mid_frame",
    ],
}


@pytest.mark.parametrize("data_bits", [pytest.param(32, marks=pytest.mark.signoff), 128, 512])
@pytest.mark.parametrize("block", TESTS)
def test_passthrough(block, data_bits):
    config = NicConfig(data_bits=data_bits, passthrough_bytes=QUEUE_BYTES)
    simulate(block(config), __name__, tests=TESTS[block], parameters=config)
