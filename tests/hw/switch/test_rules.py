from dataclasses import replace

import cocotb
import pytest

from mrcnic.scenario.rules import FIELDS
from mrcnic_firmware.rules import Match, Rule, Span
from mrcnic_hw.switch import Switch
from tests.bench import simulate
from tests.campaign.switch_options import draw_rules
from tests.hw.switch.frames import any_frame, frame
from tests.hw.switch.sizes import small_switch
from tests.hw.switch.switch_bench import SwitchRig

TO_PORT_1, TO_EITHER = 0, 1


def with_fields(sent, **values):
    """Those of the BTH, or the byte `own` beyond it."""
    edited, spans = bytearray(sent), FIELDS | {"reserved": Span.in_udp(12, 1), "own": Span.in_udp(40, 1)}
    for name, value in values.items():
        span = spans[name]
        at = 14 + (span.ipv4_offset if sent[12] == 0x08 else span.ipv6_offset)
        edited[at : at + span.size] = value.to_bytes(span.size)
    return bytes(edited)


async def switch_with(dut, *rules):
    rig = await SwitchRig.start(dut, max_cycles=100_000)
    rig.driver.set_routes([range(1, 2), range(1, 3), range(0, 1)])
    rig.driver.set_rules(rules)
    await rig.written()
    return rig


@cocotb.test()
async def hashes_on_the_destination_qp_and_not_on_the_port(dut):
    rig = await switch_with(dut, Rule(hashed=(FIELDS["dest_qp"],)))
    sent = {
        (qp, sport): with_fields(frame(TO_EITHER, 80, sport=sport), reserved=0, dest_qp=qp)
        for qp in range(12)
        for sport in range(2)
    }
    for each in sent.values():
        rig.plugs[0].send(each)
    await rig.drained()
    ports = {key: 1 + (each in rig.plugs[2].received) for key, each in sent.items()}
    assert all(ports[qp, 0] == ports[qp, 1] for qp in range(12)) and set(ports.values()) == {1, 2}
    assert (await rig.counters())["frames_out"] == len(sent)


@cocotb.test()
async def drops_one_chosen_psn_but_not_its_resend(dut):
    rule = Rule(matches=(Match(FIELDS["psn"], 0x10002),), drop=True, once=True)
    rig = await switch_with(dut, rule)
    for ip in (4, 6):
        sent = [with_fields(frame(TO_PORT_1, 80, ip=ip), psn=psn) for psn in (2, 0x10002, 0x10002, 0x10003)]
        rig.plugs[1].received.clear()
        rig.plugs[0].send(*sent)
        await rig.drained()
        assert list(rig.plugs[1].received) == [sent[0], *sent[2:]]
        rig.driver.set_rules([rule])
        await rig.written()


@cocotb.test()
async def sets_a_class_by_a_byte_that_the_parser_does_not_read(dut):
    rig = await switch_with(dut, Rule(matches=(Match(Span.in_udp(40, 1), 0x50, 0xF0),), traffic_class=1))
    rig.plugs[0].send(*(with_fields(frame(TO_PORT_1), own=own) for own in (0x50, 0x5F, 0x60, 0x05, 0x51)))
    counters = await rig.counters()
    assert [counters[name] for name in ("rule0_hits", "class1_frames_out", "class0_frames_out")] == [3, 3, 2]


@cocotb.test()
async def equals_the_model_under_random_rules(dut):
    rig = await switch_with(dut)
    rng, config = rig.bench.random, rig.config
    for stall in (0, 0.3, 0):
        rig.driver.set_rules(draw_rules(rng, config, harmless=False))
        await rig.written()
        for plug in rig.plugs.values():
            plug.source.stall = stall
            plug.send(*(any_frame(rng, [0, 1, 1, 2], [0, 1], 200) for _ in range(20)))
        await rig.drained()
    counters = await rig.counters()
    assert counters["dropped_by_rule"] and all(counters[f"rule{at}_hits"] for at in range(config.rules))


@pytest.mark.signoff
@pytest.mark.parametrize("data_bits", [32, 512])
def test_rules(data_bits):
    config = replace(small_switch(data_bits), rules=4, extractors=3, classes=2, class_queue_bytes=2048)
    simulate(Switch(config), __name__, parameters=config, wall_s=900)
