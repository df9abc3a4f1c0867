"""A port that takes nothing holds up no other."""

from dataclasses import replace

import pytest

from mrcnic_firmware import State, Status
from mrcnic_hw.abi.config import PROFILES
from mrcnic_model.wire import EndpointOp, Reject, decode

from .frames import Frame
from .peer import PMTU, Peer

PACKETS = 40
SIZES = {"shared lane": PROFILES["ecp5"], "own lanes": replace(PROFILES["ecp5"], mpr=1024, lane_ports=1)}


@pytest.fixture(params=["shared lane", pytest.param("own lanes", marks=pytest.mark.signoff)])
def rig(request, make_rig):
    return make_rig(config=SIZES[request.param], gbps=1.5)


def kill(rig, port, *, carrier=False):
    rig.plugs[port].set_carrier(carrier)
    rig.plugs[port].set_ready(False)


def revive(rig, port):
    """Returns the frames that the NIC had begun, or cut short."""
    rig.plugs[port].set_ready(True)
    rig.simulation.advance(rig.now_ns + 4000)
    remains = [frame for _, frame in rig.plugs[port].take()]
    rig.set_carrier(port, True)
    return remains


def stalled(rig):
    return rig.nic._hardware.read("links")["stalled"]


def play_responder(rig, link, packets):
    """Answer on port 0 until that many packets have come and their message is complete."""
    deadline_ns = rig.now_ns + 3e6
    while link.received < packets:
        assert rig.now_ns < deadline_ns, f"only {link.received} packets have come"
        frames = rig.run(4)
        for request in frames.writes + frames.probes:
            rig.put(link.sack(request))
    rig.send(link.ack(packets - 1, 0))


def start_transfer(rig, *, carrier):
    """Port 1 dies in the middle of its second frame."""
    link = rig.connect(timeout=5, reorder_window_ns=20_000)
    link.qp.post(link.work(PACKETS * PMTU))
    while not (sent := rig.plugs[1].take()):
        rig.simulation.advance(rig.now_ns + 100)
    link.receive(Frame.checked(sent[0][0], 1, sent[0][1], rig.udp_port))
    rig.simulation.advance(rig.now_ns + 1000)
    kill(rig, 1, carrier=carrier)
    return link


def test_a_transfer_ends_on_the_other_port_and_the_dead_one_can_come_back(rig):
    link = start_transfer(rig, carrier=False)
    began_ns = rig.now_ns
    play_responder(rig, link, PACKETS)
    assert rig.completions() == [(0, Status.OK)] and rig.now_ns - began_ns < 300_000
    assert rig.counter("tx_discarded") >= 1 and stalled(rig) == 0b10

    remains = revive(rig, 1)
    if rig.on_rtl:
        [cut] = remains
        assert len(cut) % 4 == 1 and 20 < len(cut) < PMTU and isinstance(decode(cut), Reject)
    assert stalled(rig) == 0
    assert set(link.post(8 * PMTU).each("port")) == {0, 1}


def test_a_port_that_keeps_its_carrier_is_given_up_after_the_time_in_the_register(rig):
    rig.nic._hardware.write("stall", ticks_log=8)
    link = start_transfer(rig, carrier=True)
    rig.simulation.advance(rig.now_ns + 28_000)
    assert stalled(rig) == 0
    play_responder(rig, link, PACKETS)
    assert rig.completions() == [(0, Status.OK)] and stalled(rig) == 0b10
    assert rig.send(link.write(0, ack_req=1), port=1).acks.each("port") == [0]


def test_with_a_limit_of_0_a_port_with_carrier_is_waited_for(rig):
    rig.nic._hardware.write("stall", ticks_log=0)
    link = rig.connect(ports=(1,))
    kill(rig, 1, carrier=True)
    link.qp.post(link.work(4 * PMTU))
    assert not rig.run(100)
    rig.plugs[1].set_ready(True)
    assert rig.listen().writes.each("n") == [0, 1, 2, 3] and rig.counter("tx_discarded") == 0


@pytest.mark.parametrize(
    ("dead", "carrier"), [((1,), False), ((0, 1), False), ((1,), True)], ids=["one", "both", "with carrier"]
)
def test_a_qp_whose_ports_are_dead_can_be_destroyed(rig, dead, carrier):
    link = rig.connect(ports=dead)
    link.qp.post(link.work(PACKETS * PMTU))
    rig.run(3)
    for port in dead:
        kill(rig, port, carrier=carrier)
    rig.run(30 if carrier else 1)
    link.qp.destroy()
    assert rig.completions() == [(0, Status.FLUSHED)]
    if carrier:  # Its packets waited at its own turn, so it need not wait until the port is given up.
        rig.run(0.128 * 2 ** rig.nic._hardware.read("stall")["ticks_log"])
    assert rig.counter("tx_discarded") >= 1


def test_a_qp_whose_ports_stay_dead_fails_and_does_not_hang(rig):
    link = rig.connect(timeout=3, retry_linear=1, retry_exponential=0)
    for port in (0, 1):
        kill(rig, port)
    link.qp.post(link.work(PACKETS * PMTU))
    assert not rig.run(300).writes
    assert rig.completions() == [(0, Status.RETRY_EXCEEDED)] and link.qp.state is State.ERROR


def test_endpoint_packets_for_a_dead_port_hold_up_no_others(rig):
    link, stranger = rig.connect(), Peer(rig, 9)
    kill(rig, 1)
    for probe_id in range(30):
        link.qp.evs.probe(1, 0, probe_id)
    rig.send(*(stranger.request(EndpointOp.EV_PROBE, number) for number in range(3)), port=1)
    assert rig.send(stranger.request(EndpointOp.EV_PROBE, 7)).responses.each("port", "psn") == [(0, 7)]
    assert rig.counter("tx_discarded") == 33
