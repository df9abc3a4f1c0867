from dataclasses import replace

import cocotb
import pytest

from mrcnic_hw.abi.csig import FULL_LOAD, MOST_LOAD
from mrcnic_hw.switch import Switch
from mrcnic_model.wire.csig import Csig, with_tag, without_tag
from tests.bench import simulate
from tests.campaign.telemetry import often_tagged, set_csig_port
from tests.hw.switch.frames import TRIMMED, any_frame, frame, traffic_class
from tests.hw.switch.sizes import small_switch
from tests.hw.switch.switch_bench import SwitchRig

CLOCK_MHZ, LOCATOR, SIZE = 250, 41, 256


async def started(dut, interval_cycles):
    """Port 1 is told the rate of its datapath, and the others remove tags."""
    rig = await SwitchRig.start(dut, max_cycles=100_000)
    rig.route_hosts_to_their_own_ports()
    rig.gbps = rig.config.data_bits * CLOCK_MHZ / 1000
    rig.driver.set_csig(interval_ns=interval_cycles * 1000 / CLOCK_MHZ, clock_mhz=CLOCK_MHZ)
    rig.driver.set_csig_port(1, gbps=rig.gbps, locator=LOCATOR)
    await rig.written()
    return rig


def tags(plug):
    return [without_tag(each)[1] for each in plug.received]


@cocotb.test()
async def reports_a_busy_link_and_then_forgets_it(dut):
    rig = await started(dut, 8 * SIZE * 8 // len(dut.m_axis0_tdata))
    rig.plugs[0].send(*(with_tag(frame(1, SIZE - 4), Csig()) for _ in range(24)))
    await rig.drained()
    rig.plugs[0].send(with_tag(frame(1), Csig()))
    await rig.drained()
    first, *_, busy, later = tags(rig.plugs[1])
    assert busy.locator == LOCATOR and abs(busy.value - FULL_LOAD) <= 2
    assert first.value <= 1 and later == Csig()  # The first has one frame behind it.


@cocotb.test()
async def writes_only_a_load_that_is_lower_and_not_frozen(dut):
    rig = await started(dut, 500)
    rig.driver.set_csig_port(1, gbps=rig.gbps / 1000, locator=LOCATOR)
    await rig.written()
    kept = [Csig(type=3), Csig(frozen=1), Csig(value=MOST_LOAD, locator=5)]
    rig.plugs[0].send(*(frame(1) for _ in range(4)))
    await rig.bench.cycles(700)
    rig.plugs[0].send(*(with_tag(frame(1), tag) for tag in (*kept, Csig(value=3))))
    rig.plugs[0].send(with_tag(plain := frame(2), Csig()))
    counters = await rig.counters()
    assert tags(rig.plugs[1]) == [*[None] * 4, *kept, Csig(value=MOST_LOAD, locator=LOCATOR)]
    assert list(rig.plugs[2].received) == [plain]
    assert (counters["csig_frames"], counters["csig_written"]) == (4, 1)


@cocotb.test()
async def freezes_the_tag_of_a_frame_that_it_trims(dut):
    rig = await started(dut, 100)
    for port in (0, 2):
        rig.plugs[port].send(*(with_tag(frame(1, 448), Csig()) for _ in range(8)))
    assert (await rig.counters())["trimmed"] > 0
    for plain, tag in map(without_tag, rig.plugs[1].received):
        assert tag.frozen == (traffic_class(plain)[0] == TRIMMED)


@cocotb.test()
async def equals_the_model_under_any_frames_and_tags(dut):
    rig = await started(dut, 40)
    rng = rig.bench.random
    for stall in (0, 0.3, 0):
        for plug in rig.plugs.values():
            plug.source.stall = plug.sink.stall = stall
            plug.send(*(often_tagged(rng, any_frame(rng, [0, 1, 1, 2], [0, 1], 448)) for _ in range(25)))
        for _ in range(12):
            set_csig_port(rng, rig.driver, rng.randrange(3), rig.gbps)
            await rig.written()
        await rig.drained()
    counters = await rig.counters()
    assert counters["csig_frames"] > counters["csig_written"] > 0 and counters["dropped_runt"]


@pytest.mark.signoff
@pytest.mark.parametrize("data_bits, rules", [(32, 0), (512, 1)])
def test_csig(data_bits, rules):
    config = replace(small_switch(data_bits), csig=1, rules=rules)
    simulate(Switch(config), __name__, parameters=config, wall_s=900)
