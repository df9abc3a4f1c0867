from dataclasses import replace

import cocotb
import pytest

from mrcnic_hw.engine.replies import Replies
from tests.bench import Bench, parameters, simulate
from tests.hw.host.support import counter, gaps, settle
from tests.hw.owners import CONFIG, hold

PORTS = range(CONFIG.ports)


async def start(dut):
    bench = await Bench.start(dut)
    return bench, bench.source("responder"), [bench.sink(f"lanes{port}") for port in PORTS]


def psns(lane):
    return [reply["psn"] for reply in lane.items]


@cocotb.test()
async def the_sources_alternate_every_two_cycles_with_two_of_latency(dut):
    bench, responder, lanes = await start(dut)
    ledger = bench.source("ledger")
    ledger.send(*({"reply.psn": psn} for psn in (0, 2, 4)))
    responder.send(*({"reply.psn": psn} for psn in (1, 3, 5, 6, 7)))
    await settle(bench, responder, ledger)
    assert psns(lanes[0]) == list(range(8))
    assert lanes[0].cycles[0] == ledger.cycles[0] + 2
    assert gaps(lanes[0].cycles) == {2}


@cocotb.test()
async def a_reply_for_an_unusable_port_takes_the_lowest_usable_one(dut):
    bench, responder, lanes = await start(dut)
    for up in range(1 << CONFIG.ports):
        await hold(bench, 1, up=up)
        usable = [port for port in PORTS if up >> port & 1]
        for port in PORTS:
            responder.send({"port": port, "reply.psn": 8 * up + port})
            await settle(bench, responder)
            taken = [number for number in PORTS if 8 * up + port in psns(lanes[number])]
            assert taken == [usable[0] if usable and port not in usable else port]


@cocotb.test()
async def a_full_lane_drops_its_replies_and_delays_no_other(dut):
    bench, responder, lanes = await start(dut)
    dropped = counter(bench, "replies_dropped")
    lanes[1].stall = 1
    responder.send(*({"port": psn % 3, "reply.psn": psn} for psn in range(6)))
    await settle(bench, responder)
    assert ([psns(lane) for lane in lanes], len(dropped)) == ([[0, 3], [], [2, 5]], 2)
    assert max(gaps(responder.cycles)) == 2


@cocotb.test()
async def a_crowded_lane_drops_only_the_replies_of_the_qp_that_overfilled_it(dut):
    bench, responder, lanes = await start(dut)
    lanes[1].stall = 1
    responder.send({"port": 1, "reply.qp": 2})
    await settle(bench, responder)
    lanes[1].stall = 0
    await hold(bench, 1, crowded=0b10)
    responder.send(*({"port": port, "reply.qp": qp, "reply.psn": qp} for port in (0, 1) for qp in (1, 2, 3)))
    await settle(bench, responder)
    assert [psns(lane) for lane in lanes[:2]] == [[1, 2, 3], [1, 3]]


@cocotb.test()
async def a_pipeline_passes_one_in_each_cycle_to_different_lanes(dut):
    bench, responder, lanes = await start(dut)
    await hold(bench, 2, up=0b111)
    responder.send(*({"port": port, "reply.psn": psn} for psn, port in enumerate([0, 1, 2, 2, 0])))
    await settle(bench, responder)
    assert [psns(lane) for lane in lanes] == [[0, 4], [1], [2, 3]]
    cycles = sorted(cycle - lanes[0].cycles[0] for lane in lanes for cycle in lane.cycles)
    assert cycles == ([0, 1, 2, 4, 5] if parameters().pipelined else [0, 2, 4, 6, 8])


@cocotb.test()
async def a_nack_for_an_overrun_is_never_in_band_whatever_the_idle_responder_shows(dut):
    bench, responder, lanes = await start(dut)
    dispatch = bench.source("dispatch")
    for source, item in [(responder, {"reply.psn": 1}), (dispatch, {"psn": 2})] * 16:
        source.send(item)
        await settle(bench, source)
    assert psns(lanes[0]) == [1, 2] * 16
    assert parameters().in_band is None or not any(reply["band.present"] for reply in lanes[0].items)


@pytest.mark.parametrize(("lane_packets", "uet"), [(2, 0), (4, 1)])
def test_replies(lane_packets, uet):
    config = replace(CONFIG, lane_packets=lane_packets, uet=uet)
    simulate(Replies(config), __name__, parameters=config)
