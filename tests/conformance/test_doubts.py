"""What a loss does to its EV, and where data goes meanwhile (MRC 9.3.1)."""

import pytest

from mrcnic_firmware import Congestion, EvBad, EvState, Status

from .frames import Frames
from .peer import PMTU
from .test_paths import FEW, evs_of, spray, unwell

ROUND_US = 30
PROBING = {"path_probe_ns": 1000 * ROUND_US, "reorder_window_ns": 3000, **FEW}


def lose_one(link):
    """The lost write, and all that the NIC sent until its resend was acknowledged."""
    [lost] = link.post(1)
    link.rig.run(ROUND_US)
    sent = link.rig.send(link.sack(*link.post(1)))
    assert sent.writes.each("n", "rtx") == [(0, 1)]
    return lost, sent + link.rig.send(link.sack(*sent.writes))


def one_round(link):
    """Enough packets to consider each EV for a probe, which then rests for longer than they take."""
    link.rig.run(ROUND_US)
    link.qp.post(*(link.work(1) for _ in range(8)))
    sent = link.rig.listen()
    while writes := [write for write in sent.writes if write.n > link.cack]:
        link.receive(*writes)
        sent += link.finish(writes)
    return sent


def probe_until(link, lost, sent, count):
    """Send until the lost write's EV has had that many probes, and return those."""
    for _ in range(count + 1):
        probes = Frames(probe for probe in sent.probes if probe.ev == lost.ev)
        if len(probes) == count:
            assert lost.ev not in sent.writes.each("ev")
            return probes
        sent += one_round(link)
    pytest.fail(f"{len(probes)} probes were sent")


@pytest.mark.parametrize("found_by", [{"timeout": 5}, {"reorder_window_ns": 10_000}], ids=["timeout", "sack"])
def test_a_loss_takes_its_ev_out_of_use_but_does_not_retire_it(rig, found_by):
    link = rig.connect(path_probe_ns=1_000_000, **FEW, **found_by)
    first, lost, *others = link.post(4 * PMTU)
    link.receive(first, *others)
    rig.run(10)
    [again] = (rig.send(link.sack(*link.post(1))) or rig.run(35)).writes
    assert (again.n, again.ev != lost.ev) == (1, True)
    assert (unwell(link), rig.nic.poll_events()) == ({lost.ev: EvState.SKIP}, [])
    link.finish([again, *link.post(1)])
    assert lost.ev not in spray(link, 120).writes.each("ev")


def test_an_ev_is_retired_once_two_probes_have_gone_unanswered(rig):
    link = rig.connect(**PROBING)
    lost, sent = lose_one(link)
    probe_until(link, lost, sent, 2)
    assert (unwell(link), rig.nic.poll_events()) == ({lost.ev: EvState.SKIP}, [])
    probe_until(link, lost, sent, 3)
    assert unwell(link) == {lost.ev: EvState.ASSUMED_BAD}
    assert rig.nic.poll_events() == [EvBad(link.qp.number, *evs_of(link)[lost.ev])]


def test_an_answer_ends_the_doubt_and_software_hears_nothing(rig):
    link = rig.connect(**PROBING)
    lost, sent = lose_one(link)
    rig.send(link.sack(probe_until(link, lost, sent, 2)[-1]))
    assert (unwell(link), rig.nic.poll_events()) == ({}, [])
    later = one_round(link)
    assert lost.ev in later.writes.each("ev") and not later.probes


def test_a_paced_qp_retires_no_ev(rig):
    link = rig.connect(pmtu=1024, congestion=Congestion(max_cwnd_bytes=1000), **PROBING)
    lost, sent = lose_one(link)
    probe_until(link, lost, sent, 5)
    assert (unwell(link), rig.nic.poll_events()) == ({lost.ev: EvState.SKIP}, [])


def test_while_an_ev_is_in_doubt_data_keeps_to_proven_ones_and_probes_find_more(rig):
    link = rig.connect(balancer="recycle", path_probe_ns=1_000_000, ports=(0,))
    writes = link.post(6 * PMTU)
    rig.send(link.sack(writes[1]), link.sack(writes[2]), link.sack(writes[0], m=2))
    proven = {writes[1].ev, writes[2].ev}
    sent = spray(link, 12)
    assert set(sent.writes.each("ev")) == proven
    scout = next(probe for probe in sent.probes if probe.ev not in {writes[0].ev, *proven})
    rig.send(link.sack(scout))
    assert set(spray(link, 12).writes.each("ev")) == {scout.ev, *proven}


def test_loss_on_every_path_leaves_the_least_number_active(rig):
    link = rig.connect(path_probe_ns=1_000_000, min_active_evs=3, timeout=6, **FEW)
    writes = link.post(16 * PMTU)
    assert len(rig.run(80).writes) == 16
    link.finish(writes)
    assert rig.completions() == [(0, Status.OK)]
    assert len(set(spray(link, 64).writes.each("ev"))) == 3
