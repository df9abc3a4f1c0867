import cocotb

from mrcnic_hw.engine.segmenter import Segmenter
from mrcnic_hw.protocol import Operation
from tests.bench import Bench, parameters, simulate
from tests.hw.host.support import counter, each_config, gaps, part, settle, sources_of

PSN_WRAP = 1 << 24


class Rig:
    def __init__(self, bench, stall=0.0):
        self.bench, self.config = bench, parameters()
        self.stores, self.packets = bench.source("store"), bench.source("packets", stall)
        self.lanes = [bench.sink(f"requests{port}", stall) for port in range(self.config.ports)]
        self.tap, self.cancelled = bench.tap("segmenter"), counter(bench, "resends_cancelled")

    async def store(self, wqe):
        self.stores.send(wqe)
        await self.stores.drained()

    async def settle(self):
        await settle(self.bench, self.packets)


def draw_wqe(random, config, qp, msn):
    pmtu_log = random.randrange((config.pmtu // 256).bit_length())
    pmtu = 256 << pmtu_log
    lengths = [0, 1, pmtu - 1, pmtu, pmtu + 1, 2 * pmtu, 3 * pmtu + 7, 1 << 31, random.getrandbits(31)]
    widths = {"with_immediate": 1, "write.rqmsn": 16, "write.r_key": 32, "write.immediate": 32}
    return {
        "qp": qp,
        "msn": msn,
        "pmtu_log": pmtu_log,
        "first_psn": random.choice([PSN_WRAP - 1, random.getrandbits(24)]),
        "address": random.getrandbits(config.address_bits),
        "write.va": random.choice([(1 << 63) - 1, random.getrandbits(64)]),
        "write.dma_len": random.choice(lengths),
        **{name: random.getrandbits(bits) for name, bits in widths.items()},
    }


def packets_of(random, config, wqe):
    """The first two and the last two packets of a message, each with the request that it should become."""
    pmtu, length = 256 << wqe["pmtu_log"], wqe["write.dma_len"]
    count = max(1, -(-length // pmtu))
    for number in sorted({0, 1, count - 2, count - 1} - {-1, count}):
        packet = {"qp": wqe["qp"], "msn": wqe["msn"], "psn": (wqe["first_psn"] + number) % PSN_WRAP}
        packet |= {
            name: random.getrandbits(bits)
            for name, bits in {
                "epoch": 2,
                "ack_request": 1,
                "rtx": 1,
                "entropy": 32,
                "lap": 2,
                "phase": 1,
            }.items()
        }
        if number < count - 1:
            name = "MIDDLE" if number else "FIRST"
        else:
            name = ("LAST" if number else "ONLY") + "_IMMEDIATE" * wqe["with_immediate"]
        request = {
            **packet,
            **{field: value for field, value in wqe.items() if field.startswith("write.")},
            "operation": Operation[f"WRITE_{name}"],
            "write.va": (wqe["write.va"] + number * pmtu) % (1 << 64),
            "address": (wqe["address"] + number * pmtu) % (1 << config.address_bits),
            "length": min(pmtu, length - number * pmtu),
        }
        yield packet, request


@cocotb.test()
async def passes_a_probe_through_an_empty_table(dut):
    rig = Rig(await Bench.start(dut))
    probe = {"qp": 3, "epoch": 2, "psn": 0xBEEF, "entropy": 0x1234_5678}
    rig.packets.send({**probe, "probe": 1, "msn": 5, "port": len(rig.lanes) - 1})
    await rig.settle()
    expected = {**probe, "operation": Operation.PROBE, "length": 0}
    assert [part(request, expected) for request in rig.lanes[-1].items] == [expected]


@cocotb.test()
async def cuts_messages_while_others_are_stored(dut):
    rig = Rig(await Bench.start(dut), stall=0.4)
    random, expected = rig.bench.random, [[] for _ in rig.lanes]
    for msn in range(-16, 16):
        for qp in (0, 1, rig.config.qps - 1):
            wqe = draw_wqe(random, rig.config, qp, msn % (1 << 16))
            await rig.store(wqe)
            for packet, request in packets_of(random, rig.config, wqe):
                port = random.randrange(len(rig.lanes))
                rig.packets.send({**packet, "port": port})
                expected[port].append({**request, "port": port % rig.config.lane_ports})
        await rig.packets.drained()
    await rig.settle()
    assert [lane.items for lane in rig.lanes] == expected
    assert len({request["operation"] for lane in expected for request in lane}) == 6
    taken = [(cycle, "store") for cycle in rig.stores.cycles] + [
        (cycle, "packet") for cycle in rig.packets.cycles
    ]
    assert list(zip(rig.tap.cycles, sources_of("segmenter", rig.tap), strict=True)) == sorted(taken)
    assert not rig.cancelled


@cocotb.test()
async def cancels_a_resend_whose_place_has_been_given_away(dut):
    rig = Rig(await Bench.start(dut))
    old, new = 3, 3 + rig.config.wqes
    await rig.store({"msn": old})
    rig.packets.send({"msn": old})
    await rig.packets.drained()
    await rig.store({"msn": new})
    rig.packets.send({"msn": old, "rtx": 1}, {"msn": old, "probe": 1}, {"msn": new})
    await rig.settle()
    built = [(request["operation"], request["msn"]) for request in rig.lanes[0].items]
    assert built == [(Operation.WRITE_ONLY, old), (Operation.PROBE, old), (Operation.WRITE_ONLY, new)]
    assert len(rig.cancelled) == 1


@cocotb.test()
async def keeps_its_latency_and_rate_between_stores(dut):
    rig = Rig(await Bench.start(dut))
    await rig.store({"msn": 0})
    rig.packets.send(*[{"msn": 0}] * 10)
    for _ in range(10):
        await rig.store({"msn": 1})
    await rig.settle()
    assert gaps(rig.stores.cycles) == {2}
    assert rig.lanes[0].cycles == [cycle + 3 for cycle in rig.packets.cycles]
    assert gaps(rig.lanes[0].cycles) == {2}


@each_config
def test_segmenter(config):
    simulate(Segmenter(config), __name__, parameters=config)
