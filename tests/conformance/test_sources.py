"""Only a QP's peer may write to it or answer it (MRC 6.3.1)."""

from dataclasses import replace
from ipaddress import ip_address

import pytest

from mrcnic_firmware import State, Status
from mrcnic_model.wire import NackReason

from .peer import trimmed


def sent_from(packet, source):
    envelope, own = packet.envelope, packet.envelope.ip.dst
    if len(source) != len(own):
        own = ip_address("10.0.0.1" if len(source) == 4 else "fd00::1").packed
    return replace(packet, envelope=replace(envelope, ip=replace(envelope.ip, src=source, dst=own)))


def other_sources(link):
    """The peer's address with a bit changed in each word, and its likeness in the other version of IP."""
    peer = link.attributes.ip.packed
    flipped = [int.from_bytes(peer) ^ 1 << bit for bit in range(0, 8 * len(peer), 31)]
    return [*(each.to_bytes(len(peer)) for each in flipped), peer[-4:] if len(peer) > 4 else bytes(12) + peer]


@pytest.mark.parametrize("ip", [4, 6])
def test_a_request_from_another_host_is_dropped_and_counted(rig, ip):
    link = rig.connect(ip=ip)
    good = link.write(0, ack_req=1)
    requests = [good, link.write(0, body={"r_key": 0}), trimmed(link.write(0)), link.probe()]
    strays = [sent_from(request, source) for request in requests for source in other_sources(link)]
    assert not rig.send(*strays)
    assert (rig.counter("rx_wrong_source"), rig.counter("rx_unknown_qp")) == (len(strays), 0)
    assert not link.placed(0) and link.qp.state is State.RTS
    assert rig.send(good).acks.each("n") == [0] and link.placed(0)


@pytest.mark.parametrize("ip", [4, 6])
def test_a_reply_from_another_host_is_dropped_and_counted(rig, ip):
    link = rig.connect(ip=ip)
    [write] = link.post(1)
    replies = [link.ack(0, 0), link.ack(0, -1, 0x62), link.sack(write)]
    replies += [link.nack(write), link.nack(write, NackReason.UNEXPECTED_EVENT)]
    strays = [sent_from(reply, source) for reply in replies for source in other_sources(link)]
    assert not rig.send(*strays)
    assert rig.counter("rx_wrong_source") == len(strays)
    assert (rig.completions(), link.qp.query()["outstanding"]) == ([], 1)
    link.finish([write])
    assert rig.completions() == [(0, Status.OK)]


def test_under_srv6_the_source_is_that_of_the_inner_header(rig, link):
    own, other = link.write(0), sent_from(link.write(1), other_sources(link)[0])
    own.envelope.outer, other.envelope.outer = replace(other.envelope.ip), replace(own.envelope.ip)
    rig.send(other, own)
    assert (link.placed(0), link.placed(1), rig.counter("rx_wrong_source")) == (True, False, 1)
