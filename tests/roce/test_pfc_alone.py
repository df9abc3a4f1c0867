"""PFC in a NIC that has no RC."""

from contextlib import closing
from dataclasses import replace

import pytest

from mrcnic.run import run_plan
from mrcnic.scenario import load_plan
from mrcnic_firmware import QpOptions
from mrcnic_hw.abi.config import PROFILES
from tests.bench.launch import require_verilator
from tests.conformance.peer import PMTU

from .rig import RcRig
from .test_pfc import started

PFC_ALONE = replace(PROFILES["ecp5"], pfc=1)


@pytest.fixture(params=["model", pytest.param("rtl", marks=pytest.mark.signoff)])
def rig(request):
    if request.param == "rtl":
        require_verilator()
    with closing(RcRig(request.param, config=PFC_ALONE, gbps=2.5)) as rig:
        yield rig


def test_a_pause_holds_back_the_qps_of_its_class_and_no_reply(rig):
    link = rig.connect_mrc(dscp=50, priority=6, ports=(0,))
    before = started(rig, link, 60)
    rig.pause(0xFFFF, priority=6)
    before += rig.run(40)
    assert len(before) < 60 and not rig.run(30) and rig.counter("pauses_received") == 1
    assert rig.send(link.write(0, ack_req=1)).acks
    rig.pause(0, priority=6)
    sent = before + rig.listen()
    assert sent.each("n") == list(range(60)) and {frame.packet.envelope.ip.dscp for frame in sent} == {50}


def test_a_pause_of_another_class_holds_back_nothing(rig):
    links = rig.connect_mrc(priority=5, ports=(0,)), rig.connect_mrc(ports=(0,))
    rig.run(rig.pause(0xFFFF, priority=6) + 5)
    assert rig.counter("pauses_received") == 1
    assert [len(link.post(10 * PMTU)) for link in links] == [10, 10]


def test_it_has_no_rc(rig):
    assert rig.nic.sizes["pfc"] and not rig.nic.sizes["roce"]
    with pytest.raises(ValueError, match="roce=1"):
        rig.nic.create_qp(rig.cq, QpOptions(transport="rc"))


def test_a_lossless_class_carries_an_incast_of_mrc_without_a_drop():
    flows = ", ".join(f'{{src={src}, dst=0, bytes="400 KB", class="lossless"}}' for src in range(1, 6))
    overrides = [
        *("fabric={hosts=6, leaves=1, pfc=true}", "fault=[]", "workload={}", f"flow=[{flows}]"),
        *('class=[{name="lossless", dscp=24}]', "nic.cc=none", "nic.config.pfc=1"),
    ]
    plan = load_plan(None, overrides=overrides)
    results = run_plan(plan, backend="model")
    assert results.ok and not plan.nic.roce
    assert results.counters["nic"]["pauses_received"]
    assert [results.totals[name] for name in ("dropped", "retransmits")] == [0, 0]
