"""EV probes and port status updates, sent and answered (MRC 7.3, 7.4.7, 7.4.8, 7.5.6)."""

import pytest

from mrcnic_firmware import EvProbeAnswer, PeerPortsChanged, PortsChanged
from mrcnic_model.wire import EndpointOp

from .peer import CONTROL, PMTU, TRIMMABLE, Peer


def ports_used(link):
    writes = link.post(8 * PMTU)
    link.finish(writes)
    return set(writes.each("port"))


@pytest.mark.parametrize("ip", [4, 6])
@pytest.mark.parametrize("known", [True, False], ids=["peer", "stranger"])
def test_requests_need_no_qp_and_are_answered_with_their_identifier(rig, known, ip):
    link = rig.connect(ip=ip)
    asker = rig.peer if known else Peer(rig, 9)
    for op, port, dscp in [(EndpointOp.EV_PROBE, 1, TRIMMABLE), (EndpointOp.PORT_STATUS, 0, CONTROL)]:
        request = asker.request(op, 0xBEEF - port, ports=3, timestamp=(123, 0, 1), ip=ip, dscp=dscp)
        [response] = rig.send(request, port=port)
        assert (response.opcode, response.dest_qp, response.psn) == (0xD9, 2, 0xBEEF - port)
        assert (response.endpoint_op, response.tx_timestamp, response.ip.dscp) == (op, 123, CONTROL)
        assert (response.port, response.ip.dst) == (port, asker.ips[ip].packed)
        assert response.eth_dst == asker.mac.to_bytes(6)
    assert link.state().cack == -1


@pytest.mark.parametrize("service_time", [False, True])
def test_the_timestamp_of_a_response_follows_table_7_23(make_rig, service_time):
    rig = make_rig(service_time=service_time)
    link = rig.connect(pmtu=1024, ports=(0,))
    for timestamp, base, adjustable in [((500, 0, 1), 500, 1), ((500, 1, 1), 500, 0), ((500, 0, 0), 0, 1)]:
        link.qp.post(link.work(1024))
        rig.run(4)
        [response] = rig.send(rig.peer.request(EndpointOp.EV_PROBE, 1, timestamp=timestamp)).responses
        assert response.tx_timestamp - base in (range(4, 32) if service_time and adjustable else [0])


def test_a_request_for_another_qp_or_operation_is_not_answered(rig):
    elsewhere = rig.peer.request(EndpointOp.EV_PROBE, 1)
    elsewhere.bth.dest_qp = 3
    assert not rig.send(elsewhere, rig.peer.request(2, 1))


@pytest.mark.parametrize(("control_class", "dscp"), [(False, TRIMMABLE), (True, CONTROL)])
def test_an_ev_probe_takes_the_ev_asked_for_and_its_answer_gives_the_round_trip(
    rig, link, control_class, dscp
):
    link.qp.evs.probe(1, 5, 0xCAFE, control_class=control_class)
    [probe] = rig.run(20)
    assert (probe.opcode, probe.dest_qp, probe.psn, probe.endpoint_op) == (0xD8, 2, 0xCAFE, 1)
    assert (probe.port, probe.ev, probe.ip.dscp) == (1, link.qp.evs.entropy(1, 5), dscp)
    round_trip_ns = rig.now_ns - probe.time_ns
    assert not rig.send(rig.peer.response(probe))
    assert rig.nic.poll_events() == [EvProbeAnswer(0xCAFE, pytest.approx(round_trip_ns + 600, abs=500))]
    assert link.post(1).each("n") == [0]


def test_an_endpoint_request_that_is_never_answered_is_not_repeated_and_harms_nothing(rig):
    link = rig.connect(timeout=3, retry_linear=0, retry_exponential=0)
    link.qp.evs.probe(0, 0)
    assert len(rig.run(50)) == 1
    assert rig.nic.poll_events() == []


@pytest.mark.parametrize("down", [0, 1])
def test_a_change_of_carrier_is_told_to_every_peer_and_moves_the_traffic(rig, link, down):
    other = rig.connect(peer=Peer(rig, 3), ip=4)
    up = 1 - down
    updates = rig.set_carrier(down, False)
    assert [update.ip.dst for update in updates] == [rig.peer.ips[6].packed, other.peer.ips[4].packed]
    assert set(updates.each("opcode", "dest_qp", "endpoint_op", "port")) == {(0xD8, 2, 0, up)}
    assert {(update.port_status_mask, update.ip.dscp) for update in updates} == {(1 << up, CONTROL)}
    assert not rig.send(rig.peer.response(updates[0]), port=up)
    assert ports_used(link) == {up}
    updates += rig.set_carrier(down, True)
    assert updates.each("port_status_mask")[2:] == [3, 3]
    assert len(set(updates.each("psn"))) == 4
    assert ports_used(link) == {0, 1}
    assert rig.nic.poll_events() == [PortsChanged((up,)), PortsChanged((0, 1))]


def test_a_peers_port_status_is_obeyed_by_its_qps_alone(rig):
    links = [rig.connect(), rig.connect(), rig.connect(peer=Peer(rig, 3))]
    rig.send(rig.peer.request(EndpointOp.PORT_STATUS, 1, ports=0b10))
    rig.send(Peer(rig, 9).request(EndpointOp.PORT_STATUS, 1, ports=0b01))
    assert list(map(ports_used, links)) == [{1}, {1}, {0, 1}]
    assert rig.nic.poll_events() == [PeerPortsChanged(links[0].qp.number, (1,))]
    rig.send(rig.peer.request(EndpointOp.PORT_STATUS, 2, ports=0xFFFF_FFFF))
    assert ports_used(links[1]) == {0, 1}


def test_the_first_port_of_a_mask_can_be_bit_1(make_rig):
    rig = make_rig(first_port_bit=1)
    link = rig.connect()
    rig.send(rig.peer.request(EndpointOp.PORT_STATUS, 1, ports=0b1_0000_0011))
    assert ports_used(link) == {0}
    assert rig.nic.poll_events() == [PeerPortsChanged(link.qp.number, (0, 7))]
    assert rig.set_carrier(0, False).each("port_status_mask") == [0b100]


def test_a_lost_update_is_made_good_by_a_probe(rig):
    link = rig.connect(path_probe_ns=1000)
    rig.send(rig.peer.request(EndpointOp.PORT_STATUS, 1, ports=0b01))
    link.qp.post(link.work(4 * PMTU))
    sent = rig.listen()
    assert (set(sent.writes.each("port")), set(sent.probes.each("port"))) == ({0}, {1})
    rig.send(link.sack(sent.probes[0]))
    assert ports_used(link) == {0, 1}
