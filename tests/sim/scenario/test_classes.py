import pytest

from mrcnic_hw.abi.switch import MAX_QUEUE_BYTES
from tests.sim.scenario.helpers import plan_of, refusal


def first_port(*overrides):
    return plan_of(*overrides).switches[0].ports[0]


def test_pfc_alone_gives_the_operators_class():
    plan = plan_of("fabric.pfc=true")
    assert [(each.name, each.dscp, each.priority) for each in plan.classes] == [
        ("default", None, None),
        ("rc", 24, 3),
    ]
    (settings,) = plan.switches[0].ports[0].classes
    assert (settings.ecn_bytes, settings.ecn_probability) == ((400_000, 1_600_000), 0.2)
    assert 2 * settings.lossless.xoff_bytes == 1_600_000
    assert settings.queue_bytes <= plan.switches[0].config.class_queue_bytes


def test_marking_follows_the_rate_and_headroom_the_cable():
    assert first_port("fabric.pfc=true", "fabric.link_gbps=25").classes[0].ecn_bytes == (100_000, 400_000)
    near, far = (
        first_port("fabric.pfc=true", f"fabric.link_delay_ns={ns}").classes[0] for ns in (1000, 11_000)
    )
    assert far.queue_bytes - near.queue_bytes == pytest.approx(2 * 10_000 * 12.5 * 128 / 89, abs=64)


def test_lossless_classes_come_last_and_the_default_keeps_its_place():
    tables = '[{name="a", mode="lossless"}, {name="b"}, {name="default", weight=2}, {dscp=24, mode="drop"}]'
    plan = plan_of(f"class={tables}")
    assert [(each.name, each.dscp, each.priority, each.trim, each.weight) for each in plan.classes] == [
        ("default", None, None, False, 2),
        ("b", 16, None, True, 1),
        ("class3", 24, None, False, 1),
        ("a", 8, 1, False, 1),
    ]
    port = plan.switches[0].ports[0]
    assert port.classes[0].ecn_bytes == (port.ecn_min_bytes, port.ecn_max_bytes)


@pytest.mark.parametrize(
    ("tables", "complaint"),
    [
        ("{dscp=48}", "class.0.dscp: 48 is in use"),
        ("{dscp=5}, {dscp=5}", "class.1.dscp: 5 is in use"),
        ('{name="a"}, {name="a"}', "another class is named 'a'"),
        ('{name="default", dscp=5}', "class.0.dscp: has no effect"),
        ('{mode="lossless", queue_bytes="1 MB"}', "limited by xoff_bytes"),
        ('{mode="drop", xoff_bytes=1}', "the class is not lossless"),
        ('{mode="lossless", dscp=1}, {mode="lossless", dscp=2}', "class.1.pfc_priority: another class has 0"),
        ('{mode="lossless", xoff_bytes=4190000, headroom_bytes=9000}', "headroom_bytes come to"),
        ("{queue_bytes=5000}", "must hold two packets"),
        ("{ecn_min_bytes=2, ecn_max_bytes=1}", "at most ecn_max_bytes"),
        (", ".join(["{}"] * 8), "a switch has 8 classes"),
        ("{wieght=2}", "did you mean class.weight"),
    ],
)
def test_a_bad_class_is_refused(tables, complaint):
    assert complaint in refusal(f"class=[{tables}]")


def test_flows_of_different_classes_share_no_qp():
    plan = plan_of(
        'class=[{name="gold", dscp=40}]', 'flow=[{}, {class="gold"}, {transport="rc"}, {class="gold"}]'
    )
    assert [each.traffic_class for each in plan.connections] == ["default", "gold", "rc"]
    rc = plan.classes[2]
    assert (rc.dscp, rc.priority, rc.trim, plan.roce.pfc) == (24, None, False, None)
    assert plan.switches[0].ports[0].classes[1].queue_bytes == 2_000_000


def test_nics_pause_every_lossless_priority():
    plan = plan_of('class=[{mode="lossless", dscp=8}, {mode="lossless", dscp=40}]', "workload.class=class1")
    assert plan.roce.pfc.sent == (1, 5)
    assert {flow.traffic_class for flow in plan.flows} == {"class1"}


@pytest.mark.parametrize(
    ("flow", "complaint"),
    [
        ('class="glod"', "flow.0: there is no class 'glod'; did you mean gold"),
        ('class="default", transport="rc"', "the default class is MRC's own"),
        ('class="gold", transport="rc"', "RC cannot use a trimmed packet"),
    ],
)
def test_a_flow_in_the_wrong_class_is_refused(flow, complaint):
    assert complaint in refusal('class=[{name="gold", mode="trim"}]', f"flow=[{{{flow}}}]")


@pytest.mark.parametrize(
    ("keys", "is_lossless"),
    [
        (["fabric.link_gbps=400", "fabric.link_delay_ns=20000"], True),
        (["fabric.link_gbps=400", "fabric.link_delay_ns=40000"], False),
        (["class=[{xoff_bytes=4190000}]"], False),
        (["class=[{headroom_bytes=4000000}]"], True),
    ],
)
def test_a_lossless_class_shrinks_its_defaults_to_what_a_switch_holds(keys, is_lossless):
    plan = plan_of("nic.transport=rc", "fabric.pfc=true", "nscc.base_rtt_ns=10000", *keys)
    assert plan.switches[0].ports[0].classes[0].queue_bytes == MAX_QUEUE_BYTES
    assert any("may drop frames in spite of PFC" in note for note in plan.notes) != is_lossless
