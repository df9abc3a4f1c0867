"""`fabric.scheduled`, in whole fabrics."""

from random import Random

import pytest

from mrcnic.run import run_plan
from mrcnic_hw.abi.scheduled import Kind
from mrcnic_model.wire.scheduled import Tag, describe_note, sender_of
from tests.sim.scenario.helpers import ROOT, plan_of, refusal

SCHEDULED = ROOT / "examples/scheduled.toml"
SMALL = ("fabric.hosts=4", "fabric.leaves=2", "fabric.spines=2", "workload.bytes=300KB")


def run(*overrides, path=SCHEDULED, backend="model"):
    results = run_plan(plan_of(*overrides, path=path, seed=101), backend=backend, check=backend == "rtl")
    assert results.ok, results.problems
    return results, results.counters["nic"] | results.counters["switch"]


@pytest.mark.signoff
def test_a_permutation_is_within_a_fifth_of_the_ideal_with_nothing_out_of_order():
    results, counters = run(backend="rtl")
    assert results.slowdown < 1.2 and counters["rx_out_of_sequence"] == results.totals["dropped"] == 0


@pytest.mark.signoff
def test_a_victim_beside_an_incast_keeps_nine_tenths():
    sizes = ("job.0.bytes=1MB", "job.1.bytes=4MB")
    results, _ = run("fabric.scheduled=true", *sizes, path=ROOT / "examples/rc-victim.toml", backend="rtl")
    assert results.jobs[1].slowdown < 1 / 0.9 and results.totals["dropped"] == 0


def test_one_qp_uses_every_spine_and_stays_in_order_over_unequal_paths():
    results, counters = run(*SMALL, "fault.0.kind=slow", "fault.0.at=spine1")
    first, second = (each.frames for each in results.switches if "spine" in each.name)
    assert 0.5 < first / second < 2 and counters["rx_out_of_sequence"] == counters["retransmits"] == 0


def test_an_incast_waits_at_its_senders_and_loses_nothing():
    results, counters = run(*SMALL, "workload.kind=incast", "workload.bytes=700KB")
    assert counters["pause_frames_out"] and results.slowdown < 1.1 and results.totals["dropped"] == 0


def test_the_long_waits_of_a_wide_incast_breed_few_requests():
    wide = ("fabric.hosts=32", "fabric.leaves=4", "fabric.link_delay_ns=200", "workload.kind=incast")
    _, counters = run(*wide, "workload.bytes=200KB")
    assert (
        0 < counters["requests_repeated"] < counters["containers_out"] / 5 and not counters["notes_spilled"]
    )


def test_lost_containers_and_grants_hang_nothing():
    _, counters = run(*SMALL, "fault.0.at=spine1", "fault.0.rate=0.03")
    assert counters["containers_out"] < counters["grants_out"] and counters["slots_expired"]


def test_the_queue_of_a_dead_host_is_emptied_and_its_sender_goes_on():
    flows = 'flow=[{dst=2, bytes="1 MB"}, {dst=3, bytes="50 KB", start_us=60}]'
    plan = plan_of(
        *("fabric.hosts=4", "fabric.leaves=2", "fabric.scheduled=true", "nic.transport=rc", flows),
        *("fault.0.kind=down", "fault.0.at=host2", "rc.retry_count=0", "rc.retry_exponential=0"),
    )
    results = run_plan(plan, backend="model")
    assert [flow.status for flow in results.flows] == ["retry_exceeded", "ok"] and len(results.problems) == 1
    assert results.counters["switch"]["containers_flushed"]


def test_a_run_in_which_nothing_is_scheduled_says_so():
    results, _ = run(*SMALL, "nic.transport=mrc", "workload.bytes=20KB")
    assert results.warnings[0].startswith("nothing was scheduled")


def test_a_large_fabric_builds_edges_only_for_the_hosts_that_are_left():
    plan = plan_of("fabric.hosts=512", "fabric.scheduled=true", "nic.transport=rc", "flow=[{dst=500}]")
    assert sorted(each.config.edge_ports for each in plan.switches)[-3:] == [0, 1, 1]


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        (["fabric.pfc=false"], "holds a host back with PFC"),
        (["fabric.routing=adaptive"], "use ecmp"),
        (["nic.profile=ecp5", "fabric.link_gbps=1"], "needs ports of 512 bits"),
        (["class.0.mode=drop"], "needs a lossless class"),
        (["fabric.hosts=2", "fabric.leaves=0"], "has no switch"),
        (["fabric.hosts=70", "fabric.leaves=1"], "can have 64 hosts"),
    ],
)
def test_what_cannot_be_scheduled_is_refused(overrides, complaint):
    assert complaint in refusal("fabric.scheduled=true", *overrides)


def test_a_tag_survives_its_codec_and_no_real_address_passes_for_one():
    random = Random(1)
    for _ in range(200):
        tag = Tag(random.choice(list(Kind)), *map(random.getrandbits, (8, 16, 16)))
        frame, sender = random.randbytes(random.randint(12, 80)), random.getrandbits(16)
        note = tag.note(sender, random.getrandbits(16), random.getrandbits(6))
        assert Tag.of(tag.put_on(frame)) == Tag.of(note) == tag and (len(note), sender_of(note)) == (
            60,
            sender,
        )
        assert (describe_note(note) is None) == (tag.kind is Kind.DATA) and not describe_note(note[:53])
        assert Tag.of(frame[:6] + bytes([frame[6] & 0xFE]) + frame[7:]) is None
