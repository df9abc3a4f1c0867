from math import inf

import pytest

from mrcnic.network import Endpoint, Fault, FaultKind
from tests.sim.scenario.helpers import plan_of, refusal, write


@pytest.mark.parametrize(
    ("keys", "ends"),
    [
        ('at="Spine1 - leaf0"', {f"leaf0 of plane {plane}/spine1 of plane {plane}" for plane in (0, 1)}),
        ('at="spine0", plane=1', {f"leaf{leaf} of plane 1/spine0 of plane 1" for leaf in range(4)}),
        ('at="host5-leaf1", plane=0', {"host5/leaf1 of plane 0"}),
        ('at="host1"', {"host1/leaf0 of plane 0", "host1/leaf0 of plane 1"}),
    ],
)
def test_names_select_links(keys, ends):
    network = plan_of("fabric.planes=2", f"fault=[{{{keys}}}]").network
    links = [network.links[index] for index in network.faults[0].links]
    assert {f"{network.node_name(link.a.node)}/{network.node_name(link.b.node)}" for link in links} == ends


def test_a_fault_carries_only_its_own_parameter():
    faults = (
        'fault=[{kind="reorder", plane=1, from_us=2}, {kind="slow", until_us=3}, {kind="corrupt", rate=0.5}]'
    )
    assert plan_of("fabric.hosts=2", "fabric.leaves=0", "fabric.planes=2", faults).network.faults == (
        Fault(FaultKind.REORDER, (1,), 2000, inf, max_delay_ns=1000),
        Fault(FaultKind.SLOW, (0, 1), 0, 3000, gbps=25),
        Fault(FaultKind.CORRUPT, (0, 1), rate=0.5),
    )


def test_a_slow_fault_scales_the_queues_at_both_ends_while_it_lasts():
    plan = plan_of('fault=[{kind="slow", at="leaf0-spine0", gbps=25, from_us=10, until_us=20}]')
    assert plan.port_changes_ns() == [10_000, 20_000]
    link = plan.network.links[plan.network.faults[0].links[0]]
    for port in (link.a, link.b):
        before, during, after = (plan.port_settings(port, time_ns) for time_ns in (9999, 10_000, 20_000))
        assert before == after
        for name in ("data_queue_bytes", "ecn_min_bytes", "ecn_max_bytes"):
            assert 4 * getattr(during, name) == getattr(before, name)
    other = Endpoint(link.a.node, link.a.port + 1)
    assert plan.port_settings(other, 15_000) == plan.port_settings(other, 0)


def test_a_flap_is_down_at_the_start_of_each_period_until_its_end():
    (flap,) = plan_of('fault=[{kind="flap", from_us=1, until_us=22, period_us=10, down_us=3}]').network.faults
    assert list(flap.spans_ns(1e9)) == [(1000, 4000), (11_000, 14_000), (21_000, 22_000)]
    assert [flap.active(ns) for ns in (999, 1000, 4000, 21_999, 22_000)] == [False, True, False, True, False]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('kind="flap", down_us=100', "below period_us"),
        ('kind="down", period_us=5', "no effect on a down fault"),
        ('kind="bit-errors", rate=1e-9', "no effect on a bit-errors fault"),
    ],
)
def test_a_bad_flap_or_error_rate_is_refused(keys, message):
    assert message in refusal(f"fault=[{{{keys}}}]")


def test_a_very_slow_link_still_queues_two_packets():
    plan = plan_of('fault=[{kind="slow", gbps=1}]')
    assert plan.port_settings(Endpoint(16, 0), 0).data_queue_bytes == 2 * 4224


def test_setting_a_faults_kind_removes_the_files_keys_that_no_longer_apply(tmp_path):
    path = write(tmp_path / "s.toml", "[[fault]]; rate = 0.5; from_us = 3; [[fault]]; rate = 0.25")
    down, other = plan_of("fault.0.kind=Down", path=path).network.faults
    assert (down.kind, down.from_ns, other.rate) == ("down", 3000, 0.25)
    assert plan_of("fault.0.kind=corrupt", path=path).network.faults[0].rate == 0.5
    assert "no effect on a down fault" in refusal("fault.0.kind=down", "fault.0.rate=0.1", path=path)
