"""A change of carrier, at either end, explains a silence (MRC 7.4.8)."""

import pytest

from mrcnic_firmware import EvState, State, Status
from mrcnic_model.wire import EndpointOp

from .test_paths import unwell


def port_status(rig, ports=0b11):
    return rig.peer.request(EndpointOp.PORT_STATUS, 1, ports=ports)


def our_carrier(rig, up):
    for plug in rig.plugs:
        plug.set_carrier(up)


def peers_carrier(rig, up):
    if up:
        rig.put(port_status(rig))


EITHER_END = pytest.mark.parametrize("carrier", [our_carrier, peers_carrier], ids=["ours", "peers"])


@EITHER_END
def test_a_returning_carrier_resends_at_once_and_blames_no_path(rig, carrier):
    link = rig.connect(timeout=20, probe_delay_ns=20_000, path_probe_ns=5000, evs_per_port=2)
    writes = link.post(1, 1, 1)
    rig.send(link.sack(writes[1]))
    carrier(rig, False)
    assert not rig.run(40).writes
    carrier(rig, True)
    assert sorted(rig.run(8).writes.each("n", "rtx")) == [(0, 1), (2, 1)]
    assert set(unwell(link).values()) <= {EvState.GOOD}


@EITHER_END
def test_a_returning_carrier_resends_at_once_however_many_timeouts_have_passed(rig, carrier):
    link = rig.connect(timeout=4, probe_delay_ns=15_000, retry_linear=4)
    link.post(1)
    carrier(rig, False)
    rig.run(125)
    assert link.qp.query()["retries"] == 5 + (rig.counter("timeouts") > 5)
    carrier(rig, True)
    assert rig.run(8).writes.each("n", "rtx") == [(0, 1)]


@EITHER_END
def test_a_qp_that_has_met_no_silence_resends_nothing(rig, carrier):
    link = rig.connect(timeout=20, probe_delay_ns=100_000)
    link.post(1)
    carrier(rig, False)
    rig.run(4)
    carrier(rig, True)
    assert not rig.run(20).writes


def test_the_updates_of_a_peers_many_qps_cost_one_retry(rig):
    """Each of them sends one for the same change, and each reaches every QP."""
    link = rig.connect(timeout=6, retry_linear=3, retry_exponential=0)
    link.post(1)
    assert len(rig.run(70).writes) == 1
    assert rig.send(*[port_status(rig)] * 5).writes.each("n") == [0]
    assert (link.qp.state, link.qp.query()["retries"]) == (State.RTS, 2)


@pytest.mark.parametrize("sacked", [False, True], ids=["data", "transport_ack"])
def test_a_flapping_carrier_does_not_keep_a_qp_from_giving_up(rig, sacked):
    link = rig.connect(timeout=5, probe_delay_ns=6000, retry_linear=2, retry_exponential=0)
    link.qp.post(link.work(1))
    [write] = rig.run(4).writes
    if sacked:
        rig.put(link.sack(write))
    for _ in range(10):
        rig.run(12)
        rig.put(port_status(rig))
    assert rig.completions() == [(0, Status.RETRY_EXCEEDED)]
    assert rig.counter("retransmits") >= 3
