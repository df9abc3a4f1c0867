"""EV probes and port status updates (MRC 7.3, 7.4.7, 7.4.8)."""

import pytest

from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.rings import Event
from mrcnic_model.lib.owner import Sampled
from mrcnic_model.wire import EndpointRequest, EndpointResponse, Opcode, Timestamp, Write, decode

from .rig import DELAY_TICKS, PMTU, QP, Host, converse, ev_of, frame, perfect, wqe

STAMP = Timestamp(777)


def request(op, mask=0, stamp=STAMP, **headers):
    return frame(Opcode.ENDPOINT_REQUEST, 0xAB1234, EndpointRequest(op, mask, stamp), dest_qp=2, **headers)


def ports_used(a, b, packets=40):
    a.post(wqe(packets * PMTU))
    return [ev_of(p) // 8 for _, host, p in converse(a, b) if host is a and isinstance(p.body, Write)]


@pytest.mark.parametrize("ipv6", [0, 1])
@pytest.mark.parametrize(("control_class", "dscp"), [(0, 26), (1, 48)])
def test_an_ev_probe_measures_the_round_trip(ipv6, control_class, dscp):
    a, b = Host(1, ipv6=ipv6), Host(2, ipv6=ipv6)
    a.tick = b.tick = 0xFFF0
    a.ev_command(Op.PROBE_EV, 8, id=0xBEEF, entropy=0x5678, control_class=control_class)
    assert a.nic.transmitters[1].ready == "endpoint"
    sent = [packet for _, _, packet in converse(a, b)]
    assert [p.body for p in sent] == [EndpointRequest(1, 0, Timestamp(0xFFF0)), EndpointResponse(1, 0xFFF0)]
    assert [(p.bth.dest_qp, p.bth.psn, p.envelope.udp_sport) for p in sent] == [(2, 0xBEEF, 0x5678)] * 2
    assert [p.envelope.ip.dscp for p in sent] == [dscp, 48]
    assert (a.events, b.events) == ([(Event.EV_PROBE_ANSWER, 0, 2 * DELAY_TICKS << 16 | 0xBEEF)], [])


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("op", [0, 1])
def test_a_stranger_is_answered_and_changes_nothing(version, op):
    b = Host(remote_ip=9, remote_mac=9, pkey=0x8001)
    (response,) = b.take(request(op, 0b01, version=version))
    envelope = response.envelope
    assert (response.body, response.bth.psn, response.bth.pkey) == (EndpointResponse(op, 777), 0x1234, 0xFFFF)
    assert (envelope.eth_dst[-1], envelope.ip.dst[-1], envelope.ip.version) == (2, 2, version)
    assert (b.events, b.ev_report(0)["peer_ports"]) == ([], 0b11)


@pytest.mark.parametrize(
    ("service_time", "stamp", "echoed"),
    [
        (1, Timestamp(777), 784),
        (1, Timestamp(777, 1), 777),
        (1, Timestamp(5, 0, 0), 7),
        (0, Timestamp(5, 0, 0), 0),
    ],
)
def test_the_timestamp_of_a_response_follows_table_7_23(service_time, stamp, echoed):
    b = Host()
    b.write("control", enabled=1, service_time=service_time)
    b.tick = 100
    b.nic.receive(0, request(1, stamp=stamp))
    b.run()
    b.tick += 7
    assert [packet.body for packet in b.packets()] == [EndpointResponse(1, echoed)]


def test_an_unknown_operation_and_a_full_inbox_drop_the_request():
    b = Host()
    b.nic.receive(0, request(1))
    for owner, source in (("receive0", "frame"), ("dispatch", "lane"), ("inbox", "packet")):
        b.nic.owners[owner].step(source, Sampled(room=0))
    assert (b.take(request(2)), b.counts()) == ([], {"endpoint_dropped": 2})


def test_a_peer_leaves_a_port_that_is_down_and_takes_it_back():
    a, b = Host(1), Host(2)
    b.nic.links_up = 0b10
    update, response = (packet for _, _, packet in converse(a, b))
    assert (update.body.port_status_mask, update.envelope.ip.dscp, response.bth.psn) == (
        2,
        48,
        update.bth.psn,
    )
    assert set(ports_used(a, b)) == {1}
    b.nic.links_up = 0b11
    assert converse(a, b)[0][2].bth.psn != update.bth.psn
    assert set(ports_used(a, b)) == {0, 1}
    assert b.events == [(Event.PORTS, 0, 0b10), (Event.PORTS, 0, 0b11)]
    assert a.events == [(Event.PEER_PORTS, QP, 0b10), (Event.PEER_PORTS, QP, 0b11)]


def test_an_update_reaches_every_qp_to_that_peer_and_no_other():
    b = Host()
    for qp, remote_ip in ((0, 9), (1, 2)):
        b.command(Op.SET_QP, qp, QP_CONTEXT.pack(**b.context | {"local_qpn": qp, "remote_ip": remote_ip}))
    b.take(request(0, 0xFFFFFF06))
    assert [b.nic.owners["paths"].qps[qp].peer_ports for qp in (0, 1, QP)] == [0b11, 0b10, 0b10]
    assert b.events == [(Event.PEER_PORTS, 1, 6)]


def test_a_lost_update_is_made_good_by_a_probe():
    a, b = Host(1, path_probe_ticks=100), Host(2)
    b.nic.links_up = 0b01
    converse(a, b)
    b.nic.links_up = 0b11
    assert len(converse(a, b, lambda f: [] if decode(f).bth.dest_qp == 2 else perfect(f))) == 1
    ports = ports_used(a, b, 300)
    assert (set(ports[:30]), set(ports[-30:])) == ({0}, {0, 1})


def test_with_no_port_up_there_is_only_the_event():
    a = Host()
    a.nic.links_up = 0
    assert (a.packets(), a.events) == ([], [(Event.PORTS, 0, 0)])
