import cocotb

from mrcnic_hw.abi.rings import Status
from mrcnic_hw.host.completer import Completer
from tests.bench import Bench, simulate
from tests.hw.host.support import CONFIGS, settle

CONFIG = CONFIGS["least"]
WRAP = 1 << 16


@cocotb.test()
async def completes_what_is_signaled_or_failed(dut):
    bench = await Bench.start(dut)
    random, summaries, retires = bench.random, bench.source("summary"), bench.source("retire", 0.2)
    completions, freed = bench.sink("completions", 0.5), bench.sink("freed", 0.5)
    expected, ends, first = [], [], WRAP - 30
    for _ in range(40):
        count, ranges = random.randint(1, CONFIG.wqes), []
        for qp in range(CONFIG.qps):
            status = random.choice([Status.OK, Status.OK, Status.FLUSHED, Status.RETRY_EXCEEDED])
            for n in range(count):
                index, signaled = (first + n) % WRAP, random.getrandbits(1)
                summaries.send({"qp": qp, "slot": index % CONFIG.wqes, "signaled": signaled})
                own = Status.FLUSHED if n and status else status
                if signaled or own:
                    expected.append({"qp": qp, "cq": qp % 2, "index": index, "status": own})
            ranges.append(
                {"qp": qp, "cq": qp % 2, "first": first, "end": (first + count) % WRAP, "status": status}
            )
            ends.append({"qp": qp, "index": ranges[-1]["end"]})
        first = (first + count) % WRAP
        await summaries.drained()
        retires.send(*ranges)
        await settle(bench, retires)
    assert completions.items == [{**item, "length": 0, "immediate": 0, "event": 0} for item in expected]
    assert freed.items == ends


@cocotb.test()
async def keeps_its_latency_and_rate(dut):
    bench = await Bench.start(dut)
    summaries, retires = bench.source("summary"), bench.source("retire")
    completions, freed = bench.sink("completions"), bench.sink("freed")
    summaries.send(*({"slot": slot, "signaled": 1} for slot in range(5)))
    await summaries.drained()
    retires.send({"first": 0, "end": 1}, {"first": 1, "end": 4}, {"first": 4, "end": 5})
    await settle(bench, retires)
    start = retires.cycles[0]
    assert [cycle - start for cycle in completions.cycles] == [3, 5, 6, 7, 9]
    assert [cycle - start for cycle in freed.cycles] == [3, 7, 9]


def test_completer():
    simulate(Completer(CONFIG), __name__)
