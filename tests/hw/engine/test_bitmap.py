from dataclasses import replace

import cocotb

from mrcnic_hw.engine.bitmap import WORD_BITS, Bitmap
from mrcnic_hw.protocol import SACK_BITMAP_BITS
from tests.bench import Bench, simulate
from tests.hw.owners import CONFIG, pulse

MPR = 128


async def run(bench, operation, **inputs):
    """How many cycles later `done` is high."""
    start = bench.cycle
    await pulse(bench, operation, **inputs)
    bench.set("psn", bench.random.randrange(MPR))
    await bench.until(lambda: bench.get("done"))
    return bench.cycle - 1 - start


# `ring` maps each place that has arrived to whether it ends a message.


async def mark(bench, ring, place):
    await pulse(bench, "peek", psn=place)
    await bench.cycles(2)
    assert bench.get("arrived") == (place in ring)
    if place not in ring:
        ring[place] = bench.random.random() < 0.5
        await pulse(bench, "mark", ends=ring[place])


async def collect(bench, ring, place):
    assert await run(bench, "collect", psn=place) == 4
    ends, left = [], WORD_BITS - place % WORD_BITS
    while len(ends) < left and place + len(ends) in ring:
        ends.append(ring.pop(place + len(ends)))
    assert [bench.get(name) for name in ("packets", "messages", "more")] == [
        len(ends),
        sum(ends),
        len(ends) == left,
    ]


async def gather(bench, ring, place):
    assert await run(bench, "gather", psn=place) == 4
    assert bench.get("bits") == sum(((place + bit) % MPR in ring) << bit for bit in range(SACK_BITMAP_BITS))


@cocotb.test()
async def keeps_the_bits_of_two_qps_round_the_ring(dut):
    bench = await Bench.start(dut)
    random, rings = bench.random, {1: {}, 2: {}}
    for qp in rings:
        assert await run(bench, "erase", qp=qp) == MPR // WORD_BITS + 1
    for _ in range(50):
        qp, first = random.choice(list(rings)), random.randrange(MPR)
        bench.set("qp", qp)
        for place in range(first, first + random.randrange(20)):
            await mark(bench, rings[qp], place % MPR)
        await collect(bench, rings[qp], (first + random.randrange(8)) % MPR)
        await gather(bench, rings[qp], random.randrange(MPR))


@cocotb.test()
async def collects_a_whole_word_and_erases_one_qp_only(dut):
    bench = await Bench.start(dut)
    ring = {}
    await run(bench, "erase", qp=3)
    for place in range(MPR - WORD_BITS - 1, MPR):
        await mark(bench, ring, place)
    await run(bench, "erase", qp=2)
    bench.set("qp", 3)
    await collect(bench, ring, MPR - WORD_BITS)
    await gather(bench, ring, MPR // 2)
    await run(bench, "erase")
    await gather(bench, {}, MPR // 2)


def test_bitmap():
    simulate(Bitmap(replace(CONFIG, mpr=MPR)), __name__)
