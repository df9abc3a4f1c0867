import cocotb
import pytest

from mrcnic_hw.link.tags import Tagger, Untagger
from tests.bench import Bench, parameters, simulate


def tagged(frame, control, ethertype=0x8100):
    return frame[:12] + ethertype.to_bytes(2) + control.to_bytes(2) + frame[12:]


def plain_frames(bench, shortest):
    """Every length over three beats, in any order. Words that look like tags are all over the payload."""
    lengths = list(range(shortest, 16 + 3 * parameters() // 8))
    bench.random.shuffle(lengths)
    noise = (bench.random.randbytes(12) + b"\x86\xdd" + bench.random.randbytes(2) for _ in lengths)
    filler = (b"".join(b"\x81\x00" + bench.random.randbytes(2) for _ in range(60)) for _ in lengths)
    return [(a + b)[:length] for length, a, b in zip(lengths, noise, filler, strict=True)]


class Members(list):
    def __init__(self, bench):
        self._bench, self._port = bench, bench.port("o")
        bench.add(self)

    def tick(self, cycle):
        if self._port.fires() and self._port.item()["last"]:
            self.append(self._bench.get("member"))


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.4])
async def takes_one_tag_off(dut, stall):
    bench = await Bench.start(dut)
    source, sink, members = bench.source("i", stall), bench.sink("o"), Members(bench)
    cases = [(frame, frame) for frame in plain_frames(bench, 1)]
    cases += [(tagged(frame, bench.random.getrandbits(16)), frame) for frame in plain_frames(bench, 13)]
    other, twice = tagged(bytes(60), 5, 0x88A8), tagged(bytes(60), 5)
    cases += [(other, other), (tagged(twice, 6), twice), *((twice[:n], twice[:n]) for n in range(13, 17))]
    bench.random.shuffle(cases)
    for frame, _ in cases:
        source.send_frame(frame)
    for _, expected in cases:
        assert await sink.recv_frame() == expected
    await bench.cycles(2)
    assert members == [1] * len(cases)
    assert sink.cycles[-1] - source.cycles[-1] <= 1
    assert stall or source.cycles[-1] - source.cycles[0] == len(source.cycles) - 1
    assert not bench.get("busy")


@cocotb.test()
@cocotb.parametrize(own=[0, 0xA53])
async def knows_its_vlan(dut, own):
    bench = await Bench.start(dut)
    bench.set("vlan", {"id": own, "priority": 2, "enabled": 1})
    source, _, members = bench.source("i", 0.1), bench.sink("o"), Members(bench)
    controls = [control for bit in range(16) for control in (own ^ 1 << bit, own, None)] + [0, 0xE000]
    for control in controls:
        frame = bytes(12) + b"\x08\x00" + own.to_bytes(2) + bytes(bench.random.randrange(44, 54))
        source.send_frame(frame if control is None else tagged(frame, control))
    await bench.until(lambda: len(members) == len(controls))
    assert members == [(control or 0) & 0xFFF == own for control in controls]


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.4])
async def puts_a_tag_on(dut, stall):
    bench = await Bench.start(dut)
    source, sink = bench.source("i", stall), bench.sink("o", stall)
    for enabled in (1, 0):
        bench.set("vlan", {"id": 0xA53, "priority": 5, "enabled": enabled})
        await bench.cycles(2)
        frames, first = plain_frames(bench, 13), len(sink.cycles)
        for frame in frames:
            source.send_frame(frame)
        for frame in frames:
            assert await sink.recv_frame() == (tagged(frame, 0xAA53) if enabled else frame)
        assert stall or sink.cycles[first:] == list(range(sink.cycles[first], sink.cycles[-1] + 1))
    assert sink.cycles[-1] == source.cycles[-1]


@cocotb.test()
async def keeps_a_frame_whole_when_the_register_changes(dut):
    bench = await Bench.start(dut)
    source, sink = bench.source("i", 0.3), bench.sink("o", 0.3)

    async def flicker():
        while True:
            on = bench.random.getrandbits(1)
            bench.set("vlan", {"id": 7 * on, "enabled": on})
            await bench.cycles(1)

    cocotb.start_soon(flicker())
    frames = plain_frames(bench, 13)
    for frame in frames:
        source.send_frame(frame)
    assert {[frame, tagged(frame, 7)].index(await sink.recv_frame()) for frame in frames} == {0, 1}


TESTS = {
    Untagger: ["takes_one_tag_off", "knows_its_vlan"],
    Tagger: ["puts_a_tag_on", "keeps_a_frame_whole_when_the_register_changes"],
}


@pytest.mark.parametrize("data_bits", [32, 64, 128, pytest.param(256, marks=pytest.mark.signoff), 512])
@pytest.mark.parametrize("block", TESTS)
def test_tags(block, data_bits):
    simulate(block(data_bits), __name__, tests=TESTS[block], parameters=data_bits)
