from dataclasses import replace
from itertools import takewhile

import cocotb

from mrcnic_hw.engine.requester.scoreboard import MERGE_CYCLES, WORD_BITS, Scoreboard
from mrcnic_hw.protocol import SACK_BITMAP_BITS
from tests.bench import Bench, simulate
from tests.hw.owners import CONFIG, hold, psn, pulse

MPR = 128


async def merge(bench, *, own, fresh, **inputs):
    """`fresh` has the wrong value until it is due. Returns the news, as places in the ring."""
    await pulse(bench, "merge", psn=psn(own), fresh=not fresh, **inputs)
    merging, news = [bench.get("merging")], []
    for cycle in range(1, MERGE_CYCLES):
        await hold(bench, 1, fresh=fresh if cycle >= 2 else not fresh)
        merging.append(bench.get("merging"))
        first, bits = WORD_BITS * bench.get("news_word"), bench.get("news")
        news += [first + bit for bit in range(WORD_BITS) if bits >> bit & 1]
    assert merging == [0, *[1] * (MERGE_CYCLES - 2), 0]
    return news


async def check(bench, number, sacked):
    await hold(bench, 3, psn=psn(number))
    assert bench.get("sacked") == (number in sacked)
    await bench.cycles(1)
    rest_of_word = range(number, number + WORD_BITS - psn(number) % WORD_BITS)
    assert bench.get("run") == len(list(takewhile(sacked.__contains__, rest_of_word)))


@cocotb.test()
async def keeps_the_bits_of_two_qps_round_the_ring(dut):
    bench = await Bench.start(dut)
    random, sent, sacked = bench.random, {1: 1, 2: 1}, {1: set(), 2: set()}
    for qp in sent:
        await pulse(bench, "clear", qp=qp, psn=psn(0))
    for _ in range(100):
        qp = random.choice(list(sent))
        bench.set("qp", qp)
        new = range(sent[qp], sent[qp] + random.randrange(50))
        for number in new:
            if psn(number) % WORD_BITS == 0:
                await pulse(bench, "clear", psn=psn(number))
        sent[qp] = end = new.stop
        outstanding = range(max(0, end - random.choice([MPR, random.randint(1, MPR)])), end)

        base, own = end + random.randrange(-3 * MPR, MPR) // random.choice([1, 3]), random.choice(outstanding)
        bitmap = random.choice([random.getrandbits(SACK_BITMAP_BITS), (1 << SACK_BITMAP_BITS) - 1])
        fresh, fill = random.random() < 0.7, random.random() < 0.5
        window = {"newest": psn(end - 1), "outstanding": len(outstanding)}
        news = await merge(bench, own=own, fresh=fresh, base=psn(base), bitmap=bitmap, fill=fill, **window)
        if fresh:
            sacked[qp].add(own)
        filled = range(base - fill * WORD_BITS, base)
        reported = {n for n in outstanding if n in filled or (n >= base and bitmap >> n - base & 1)}
        assert news == [psn(n) % (2 * MPR) for n in sorted(reported - sacked[qp])]
        sacked[qp] |= reported
        for number in (own, outstanding[0], outstanding[-1], *random.choices(outstanding, k=3)):
            await check(bench, number, sacked[qp])
    assert min(sent.values()) > 4 * MPR


def test_scoreboard():
    simulate(Scoreboard(replace(CONFIG, mpr=MPR)), __name__)
