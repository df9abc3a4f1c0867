"""`[[rule]]`, from its text to what the switches do."""

from random import Random

import pytest

from mrcnic.report.switch_options import option_figures
from mrcnic.run import run_plan
from mrcnic.scenario.load import plan_from
from mrcnic_firmware.rules import Match, Rule, Span
from mrcnic_firmware.switch import SwitchDriver
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_model.switch import SwitchModel
from tests.hw.switch.frames import frame
from tests.sim.scenario.helpers import plan_of, refusal


def run(*rules, fabric=(), **tables):
    document = {"fabric": {"hosts": 4, "leaves": 2, **dict(fabric)}, "rule": list(rules), **tables}
    return run_plan(plan_from(document | {"flow": [{"dst": 2, "bytes": "100 KB"}]}, "rules"), backend="model")


@pytest.mark.parametrize(
    ("nic", "fabric"),
    [({"transport": "rc", "ip": 4}, {}), ({"ip": 6}, {}), ({"ip": 6}, {"routing": "srv6", "srh": "copy"})],
)
def test_a_chosen_psn_is_dropped_once_under_any_header(nic, fabric):
    rule = {"at": "leaf0", "match": "src=0, dst=2, psn=7", "drop": True, "once": True}
    results = run(rule, nic=nic, fabric=fabric)
    assert results.ok and results.totals["dropped"] == 1 and results.totals["retransmits"]
    assert dict(option_figures(results)) == {"Rules": "rule 1 took 1 frame; 1 dropped"}


def test_a_rule_that_gets_no_frame_is_warned_of():
    assert [text[:12] for text in run({}, {"match": ["psn=7"]}).warnings] == ["rule 2 never"]


def test_only_switches_with_a_rule_have_the_stage():
    plan = plan_of("rule.0.at=Spine", "rule.1.at=leaf1")
    names = {
        each.name for each, own in zip(plan.network.switches, plan.switches, strict=True) if own.config.rules
    }
    assert names == {"leaf1", *(each.name for each in plan.network.switches if "spine" in each.name)}


def test_any_field_matches_its_own_bytes_and_no_others():
    random, config = Random(1), SwitchConfig(ports=2, routes=4, rules=1, extractors=4)
    model = SwitchModel(config)
    driver = SwitchDriver(model, config)
    for _ in range(60):
        ip, size = random.choice([4, 6]), random.randint(1, 6)
        offset, sent = random.randint(0, 88 - size), frame(0, 160, ip=ip)
        start = {4: 34, 6: 54}[ip] + offset
        driver.set_rules(
            [Rule(matches=(Match(Span.in_udp(offset, size), int.from_bytes(sent[start:][:size])),))]
        )
        for flipped in range(start - 1, start + size + 1):
            before = model.counters["rule0_hits"]
            model.admit(
                0, sent[:flipped] + bytes([sent[flipped] ^ 1 << random.randrange(8)]) + sent[flipped + 1 :]
            )
            assert model.counters["rule0_hits"] - before == (flipped not in range(start, start + size))


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        (["rule.0.match=pns=1"], "no such field; did you mean psn"),
        (["rule.0.match=psn"], "is not FIELD=VALUE"),
        (["rule.0.match=opcode=256"], "must be 0 to 0xff"),
        (["rule.0.match=opcode=3/1"], "outside its mask"),
        (["rule.0.match=opcode=3, udp+8=4"], "overlap and disagree"),
        (["rule.0.match=udp+88=1"], "of the 128 bytes"),
        (["rule.0.match=dst=16"], "from 0 to 15"),
        (["rule.0.match=ip+0:18=1"], "read 9 words"),
        (["rule.0.at=host0"], "is no switch"),
        (["rule.0.class=bulk"], "there is no class"),
        (["fabric.pfc=true", "rule.0.class=rc"], "is lossless"),
        (["rule.0.drop=true", "rule.0.hash=psn"], "has no effect"),
        (["fabric.routing=adaptive", "rule.0.hash=psn"], "does not hash"),
        (["fabric.hosts=2", "fabric.leaves=0", "rule.0.drop=true"], "has no switch"),
    ],
)
def test_a_bad_rule_is_refused_with_the_reason(overrides, complaint):
    assert complaint in refusal(*overrides)
