"""QPs that can use only some of the ports (MRC 8.3, 9.3.2)."""

from dataclasses import replace

import pytest

from mrcnic_model.wire import EndpointOp

from .peer import PMTU, Peer
from .test_dead_ports import SIZES

CONFIGS = {
    "ecp5": SIZES["shared lane"],
    "deep lanes": replace(SIZES["own lanes"], lane_packets=16, lane_bytes=16384),
}
GBPS, RUN_US = 1, 250
PORT_BYTES = 1000 * RUN_US * GBPS / 8


@pytest.fixture(params=["ecp5", pytest.param("deep lanes", marks=pytest.mark.signoff)])
def rig(request, make_rig):
    return make_rig(config=CONFIGS[request.param], gbps=GBPS, backlog_bytes=2048)


def shares(rig, *links):
    """What each sends of more than it can, in ports' worth."""
    for link in links:
        link.qp.post(*(link.work(64 * link.options.pmtu) for _ in range(2)))
    writes = rig.run(RUN_US).writes
    return [sum(w.size for w in writes if w.dest_qp == link.attributes.number) / PORT_BYTES for link in links]


@pytest.mark.parametrize("because", ["its_profile", "its_peer"])
def test_a_qp_with_few_ports_holds_up_no_other(rig, because):
    """Its packets are long, so a QP that had to take turns with it would get a quarter of a port."""
    peer = Peer(rig, 3)
    few = rig.connect(peer=peer, pmtu=4 * PMTU, ports=(0,) if because == "its_profile" else (0, 1))
    if because == "its_peer":
        rig.send(peer.request(EndpointOp.PORT_STATUS, 1, ports=0b01))
    narrow, wide = shares(rig, few, rig.connect())
    assert narrow > 0.6 and wide > 0.6
    # A lane that holds only two requests cannot take all that are on their way as its port fills.
    assert narrow + wide > (1.7 if rig.config.lane_packets > 2 else 1.3)


@pytest.mark.parametrize(("few", "others"), [(2, 1), (4, 2), (7, 1)])
def test_no_qp_with_few_ports_is_starved_wherever_it_stands_in_the_queue(rig, few, others):
    links = [rig.connect(ports=(0,)) for _ in range(few)] + [rig.connect() for _ in range(others)]
    assert min(shares(rig, *links)) > 0.15 / len(links)
