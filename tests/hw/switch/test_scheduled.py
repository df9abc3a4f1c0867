"""Hosts 0 and 1 are on edges. The test stands for host 2's edge, behind the third port."""

from dataclasses import replace

import cocotb
import pytest

from mrcnic_firmware.switch import Lossless, Schedule
from mrcnic_hw.abi.classes import PFC
from mrcnic_hw.abi.pfc import RC_DSCP
from mrcnic_hw.abi.scheduled import SCHEDULED_COUNTERS, Kind
from mrcnic_hw.switch import Switch
from mrcnic_model import wire
from mrcnic_model.wire.scheduled import Tag, with_source
from tests.bench import simulate
from tests.campaign.switch_options import draw_tagged
from tests.hw.switch.frames import CONTROL, any_frame, frame
from tests.hw.switch.sizes import small_switch
from tests.hw.switch.switch_bench import SwitchRig

FAR = 2
SCHEDULE = Schedule(dscp=RC_DSCP, visit_cycles=30, patience_visits=5, timeout_cycles=300)
SOURCE = PFC.fields["source_mac"].reset.to_bytes(6)


async def leaf(dut, schedule=SCHEDULE):
    rig = await SwitchRig.start(dut, max_cycles=100_000)
    rig.route_hosts_to_their_own_ports()
    rig.driver.set_dscp_classes({RC_DSCP: 1})
    lossless = Lossless(
        priority=3, xoff_bytes=2048, headroom_bytes=2048, gbps=100, delay_ns=10, clock_mhz=250
    )
    for port in rig.plugs:
        rig.driver.set_class(port, 1, lossless=lossless)
    rig.driver.set_edges({0: 0, 1: 1}, schedule)
    await rig.written()
    await rig.drained()
    return rig


def data(host, size=200):
    return frame(host, size, dscp=RC_DSCP)


def tell(rig, kind, **fields):
    rig.plugs[FAR].send(Tag(kind, **fields).note(FAR + 1, 1, CONTROL))


async def tags(rig, count):
    await rig.bench.until(lambda: len(rig.plugs[FAR].received) >= count)
    return [Tag.of(each) for each in rig.plugs[FAR].received]


def delivered(rig, port):
    return [each for each in rig.plugs[port].received if not wire.Pause.unpack(each)]


async def moved(rig):
    await rig.bench.finish()
    counters = await super(SwitchRig, rig).counters()
    assert counters == dict(rig.checks.model.counters)
    return {name: counters[name] for name in SCHEDULED_COUNTERS if counters[name]}


@cocotb.test()
async def restores_the_order_and_outlasts_a_lost_container(dut):
    rig = await leaf(dut)
    for number in range(4):
        tell(rig, Kind.REQUEST, number=number)
    assert await tags(rig, 4) == [Tag(Kind.GRANT, slot=at, number=at) for at in range(4)]
    sent = [data(0, 128) for _ in range(4)]
    for at, slot, left in ((3, 3, 2), (1, 1, 4), (0, 0, 2), (2, 1, 2)):
        rig.plugs[FAR].send(Tag(Kind.DATA, 0, slot, left).put_on(sent[at]))
    await rig.bench.cycles(SCHEDULE.timeout_cycles - 50)
    assert len(delivered(rig, 0)) == 3
    await rig.drained()
    rig.plugs[FAR].send(Tag(Kind.DATA, 0, 2, 2).put_on(data(0, 128)))
    assert await moved(rig) == {"grants_out": 4, "slots_expired": 1, "dropped_late": 1}
    assert delivered(rig, 0) == [with_source(each, SOURCE) for each in sent]


@cocotb.test()
async def asks_again_for_a_lost_grant_and_keeps_the_order(dut):
    rig = await leaf(dut)
    rig.plugs[0].send(*(sent := [data(FAR, 448) for _ in range(4)]))
    assert [tag.number for tag in await tags(rig, 2)] == [1, 2]
    tell(rig, Kind.GRANT, slot=8, number=2)  # The gap shows that the first was lost.
    tell(rig, Kind.GRANT, slot=7, number=1)  # Too late.
    await tags(rig, 6)  # The answer to the third is lost too, and a visit asks again.
    tell(rig, Kind.GRANT, slot=10, number=4)
    assert (await moved(rig)) == {"requests_out": 4, "requests_repeated": 1, "containers_out": 2}
    carried = [each for each in rig.plugs[FAR].received if each[6] == Kind.DATA]
    assert [Tag.of(each).slot for each in carried] == [8, 8, 10, 10]
    assert [each[12:] for each in carried] == [each[12:] for each in sent]


@cocotb.test()
async def pauses_its_host_and_gives_up_a_silent_destination(dut):
    rig = await leaf(dut)
    rig.plugs[0].send(*(data(FAR, 448) for _ in range(8)), last := data(1))
    rig.plugs[1].send(data(-1))  # Row 0 is nobody's, so this is not queued for.
    assert (await moved(rig))["containers_flushed"] == 4
    pauses = [wire.Pause.unpack(each).quanta[3] for each in rig.plugs[0].received]
    assert pauses[0] and not pauses[-1] and delivered(rig, 1) == [with_source(last, SOURCE)]


@cocotb.test()
async def equals_the_model_under_any_frames(dut):
    rig = await leaf(dut, replace(SCHEDULE, visit_cycles=3, timeout_cycles=40))
    rng, config = rig.bench.random, rig.config
    for stall in (0, 0.6):
        for port, plug in rig.plugs.items():
            plug.sink.stall, plug.source.stall = stall, stall / 2
            for _ in range(80):
                choices = [any_frame(rng, [0, 1, 2, 5], [0], 448), draw_tagged(rng, config, 3)]
                choices += [data(rng.randrange(3), rng.randint(60, 448))] * 3 * (port != FAR)
                choices += [wire.Pause(SOURCE, 8, (rng.randrange(40),) * 8).pack()] * (rng.random() < 0.2)
                plug.send(rng.choice(choices))
        for number in range(4 * config.requests):
            tell(rig, Kind.REQUEST, number=number)
        await rig.drained()
    assert set(await moved(rig)) == set(SCHEDULED_COUNTERS)


@pytest.mark.signoff
def test_scheduled():
    sizes = {"containers": 4, "container_bytes": 1024, "requests": 4, "intake_bytes": 2048}
    config = replace(
        small_switch(512), classes=2, lossless_classes=1, class_queue_bytes=8192, edge_ports=2, **sizes
    )
    simulate(Switch(config), __name__, parameters=config, wall_s=900)
