"""`fabric.arn`, in whole fabrics."""

from random import Random

import pytest

from mrcnic.manual.experiments import last_drop_rtts
from mrcnic.run import run_plan
from mrcnic_model.wire.notice import Notice
from tests.sim.scenario.helpers import ROOT, plan_of, refusal


def run(*overrides, backend="model"):
    plan = plan_of(*overrides, path=ROOT / "examples/cut-link.toml", seed=101)
    results = run_plan(plan, backend=backend, check=backend == "rtl")
    assert results.ok, results.problems
    return plan, results


@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
def test_nothing_is_sent_to_a_cut_link_after_two_round_trips(backend):
    assert 0 < last_drop_rtts(*run(backend=backend)) < 2 < last_drop_rtts(*run("fabric.arn=false"))


def test_a_notice_is_passed_on_through_three_tiers():
    three = ["fabric.pods=2", "fabric.hosts=8", "fault.0.at=leaf0-spine1"]
    assert last_drop_rtts(*run(*three)) < 2
    assert last_drop_rtts(*run(*three, "fabric.arn=false")) > 2


def test_the_path_is_used_again_once_the_link_is_back():
    _, results = run("fault.0.until_us=35")
    load = results.series["link_gbps"]
    (row,) = (at for at, name in enumerate(load.subjects) if name.startswith("spine1") and "leaf0" in name)
    assert load.values[row][load.time_us > 80].max() > 20


def test_it_is_refused_where_the_sender_names_the_path():
    assert "the sender names the path" in refusal("fabric.arn=true", "fabric.routing=srv6")


def test_a_notice_survives_its_codec_and_no_other_frame_passes_for_one():
    random = Random(1)
    for _ in range(200):
        notice = Notice(random.randbytes(6), random.getrandbits(32), random.getrandbits(32))
        frame, at = notice.pack(), random.randrange(12, 18)
        assert len(frame) == 60 and Notice.unpack(frame) == notice
        assert Notice.unpack(frame[: random.randrange(26)]) is None
        assert (
            Notice.unpack(frame[:at] + bytes([frame[at] ^ random.randrange(1, 256)]) + frame[at + 1 :])
            is None
        )
