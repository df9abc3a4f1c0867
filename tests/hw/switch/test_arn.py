from dataclasses import replace

import cocotb
import pytest

from mrcnic_firmware.switch import Detour
from mrcnic_hw.abi.arn import NOTICE_SOURCE, PERIODS_PER_AGE
from mrcnic_hw.switch import Switch
from mrcnic_model.wire.notice import Notice
from tests.bench import simulate
from tests.campaign.switch_options import draw_notice
from tests.hw.switch.frames import any_frame, frame
from tests.hw.switch.sizes import small_switch
from tests.hw.switch.switch_bench import SwitchRig
from tests.hw.switch.test_adaptive import received

PERIOD_CYCLES, NEIGHBOURS = 300, (1, 2)
NEAR, BEYOND_1, BEYOND_EITHER = 0, 1, 40


async def notifying_switch(dut):
    rig = await SwitchRig.start(dut, max_cycles=100_000)
    rig.routes = [range(1), range(1, 2), *[()] * (BEYOND_EITHER - 2), range(1, 3)]
    rig.driver.set_routes(rig.routes)
    rig.driver.set_arn(NEIGHBOURS, period_cycles=PERIOD_CYCLES)
    await rig.written()
    await rig.drained()
    return rig


def losing(host):
    first_row, place = divmod(host + 1, 32)
    return Notice(NOTICE_SOURCE, 32 * first_row, 1 << place).pack()


async def spread(rig):
    """Where some flows go, once all that was sent before has taken effect."""
    await rig.bench.cycles(2 * rig.config.routes + 40)
    before = carried(rig)
    rig.plugs[0].send(*(frame(BEYOND_EITHER, 60, sport=port) for port in range(8)))
    await rig.sent()
    await rig.bench.cycles(60)
    return [now - then for now, then in zip(carried(rig), before, strict=True)]


def carried(rig):
    return [sum(not Notice.unpack(each) for each in rig.plugs[port].received) for port in NEIGHBOURS]


@cocotb.test()
async def tells_of_a_lost_host_again_and_again_until_it_is_back(dut):
    rig = await notifying_switch(dut)
    rig.bench.set("link_up", 0b100)  # The host's own port is dark too, which no other path could help.
    await rig.bench.cycles(rig.config.routes + 30)
    assert list(rig.plugs[2].received) == [losing(BEYOND_1)]
    await rig.bench.cycles(2 * PERIOD_CYCLES)
    rig.bench.set("link_up", 0b111)
    await rig.drained()
    assert list(rig.plugs[2].received) == 3 * [losing(BEYOND_1)] and received(rig) == [0, 0, 3]


@cocotb.test()
async def avoids_a_port_until_its_notice_lapses_but_never_the_last(dut):
    rig = await notifying_switch(dut)
    rig.plugs[0].send(losing(BEYOND_EITHER))  # A host is not believed.
    assert all(usual := await spread(rig))
    rig.plugs[1].send(losing(BEYOND_EITHER))
    assert await spread(rig) == [0, 8]
    rig.plugs[2].send(losing(BEYOND_EITHER))
    assert await spread(rig) == usual
    await rig.bench.cycles(PERIOD_CYCLES)
    assert losing(BEYOND_EITHER) in rig.plugs[1].received  # It has lost the host itself, and passes that on.
    await rig.drained()
    rig.plugs[1].send(losing(BEYOND_EITHER))
    await rig.bench.cycles(2 * PERIODS_PER_AGE * (PERIOD_CYCLES + 2))
    assert await spread(rig) == usual
    counters = await rig.counters()
    assert (counters["arn_frames_in"], counters["dropped_not_ip"]) == (3, 1)


@cocotb.test()
async def equals_the_model_while_notices_carrier_and_routes_change(dut):
    rig = await notifying_switch(dut)
    rng, config = rig.bench.random, rig.config
    rig.driver.set_arn(NEIGHBOURS, period_cycles=20)
    for plug in rig.plugs.values():
        plug.sink.stall, plug.source.stall = 0.3, rng.choice([0, 0.7])
        for _ in range(40 + config.data_bytes * 4):
            traffic = any_frame(rng, [NEAR, BEYOND_1, *[BEYOND_EITHER] * 4], [0], 100)
            plug.send(draw_notice(rng, config) if rng.random() < 0.1 else traffic)
    while not all(plug.source.idle for plug in rig.plugs.values()):
        withdrawn = frozenset(rng.sample(NEIGHBOURS, rng.random() < 0.3))
        rig.driver.set_detour(BEYOND_EITHER, range(1, 3), Detour(withdrawn=withdrawn))
        rig.bench.set("link_up", rng.getrandbits(3) | rng.getrandbits(3))
        await rig.bench.cycles(rng.choice([1, 2, 5, 40]))
    rig.driver.set_arn(NEIGHBOURS, period_cycles=0)
    await rig.written()
    counters = await rig.counters()
    assert counters["arn_frames_in"] and counters["arn_frames_out"] and counters["forwarded"]


@pytest.mark.signoff
@pytest.mark.parametrize("data_bits", [64, 512])
def test_arn(data_bits):
    config = replace(small_switch(data_bits), routes=64, arn=1)
    simulate(Switch(config), __name__, parameters=config, wall_s=900)
