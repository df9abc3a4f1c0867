import cocotb
import pytest
from amaranth.hdl import Fragment

from mrcnic_hw.lib.junctions import Merge
from tests.bench import Bench, simulate
from tests.hw.host.support import gaps, settle

COUNT = 3


async def start(dut, stall=0.0):
    bench = await Bench.start(dut)
    bench.set("allowed", (1 << COUNT) - 1)
    return bench, [bench.source(f"i{number}", stall) for number in range(COUNT)], bench.sink("o", stall)


def fill(sources, items):
    for number, source in enumerate(sources):
        source.send(*(COUNT * item + number for item in range(items)))


@cocotb.test()
async def serves_in_rotation_at_one_item_a_cycle(dut):
    bench, sources, sink = await start(dut)
    fill(sources, 5)
    await settle(bench, *sources)
    assert [item % COUNT for item in sink.items] == [1, 2, 0] * 5
    assert gaps(sink.cycles) == {1} and sink.cycles[0] == sources[1].cycles[0] + 1


@cocotb.test()
async def keeps_each_streams_order_and_its_tap_gives_the_whole(dut):
    bench, sources, sink = await start(dut, stall=0.5)
    tap = bench.tap("merged")
    fill(sources, 40)
    await settle(bench, *sources)
    assert sorted(sink.items, key=lambda item: item % COUNT) == sorted(
        range(120), key=lambda item: item % COUNT
    )
    assert [record["source"] for record in tap.items] == [item % COUNT for item in sink.items]


@cocotb.test()
async def a_stream_that_is_not_allowed_holds_up_no_other(dut):
    bench, sources, sink = await start(dut)
    bench.set("allowed", 0b101)
    fill(sources, 2)
    await settle(bench, sources[0], sources[2])
    assert sorted(sink.items) == [0, 2, 3, 5]


def test_merge():
    simulate(Merge("merged", 8, COUNT), __name__)


@pytest.mark.parametrize("count", [0, 1])
def test_a_merge_of_one_stream_or_none_has_no_register_and_no_tap(count):
    merge = Merge("merged", 8, count)
    assert set(Fragment.get(merge, None).statements) == {"comb"} and not merge.taps
