"""A whole NIC against frames from an independent encoder. `tests/hw/wire` builds them field by field."""

from ipaddress import ip_address

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from mrcnic_firmware import Nic, Pfc, QpAttributes, QpOptions, Status, Write
from mrcnic_hw.abi.commands import REGION, Op
from mrcnic_model import wire
from tests.vectors import vectors

VECTORS = {vector["name"]: vector for vector in vectors("roce")}
WRITES = ("write_first", "write_middle", "write_last", "write_only_imm")
FIRST = VECTORS["roce_ipv4_write_first"]["fields"]
MESSAGE = b"".join(bytes.fromhex(VECTORS[f"roce_ipv4_{name}"]["fields"]["payload"]) for name in WRITES[:3])
SHORT = VECTORS["roce_ipv4_write_only_imm"]["fields"]


def frames(ip, *names):
    return [VECTORS[f"roce_ipv{ip}_{name}"]["frame"] for name in names]


def as_sent(frame):
    """A NIC does not mark its own packets, and its flow labels have 16 bits. The iCRC covers neither."""
    packet = Ether(frame)
    if IP not in packet:
        label = int.from_bytes(frame[14:18]) & ~(0xF << 16 | 1 << 20)
        return frame[:14] + label.to_bytes(4) + frame[18:]
    packet[IP].tos &= ~1
    del packet[IP].chksum
    return bytes(packet)[:34] + frame[34:]


def end_of(rig, ip, side, *, index, number=None, **settings):
    """Take the NIC over as the frames' `src` or `dst`, and connect the QP of that index to the other."""
    other = "dst" if side == "src" else "src"
    of = {version: VECTORS[f"roce_ipv{version}_ack"]["fields"] for version in (4, 6)}
    macs = {end: int(FIRST[f"eth_{end}"].replace(":", ""), 16) for end in (side, other)}
    addresses = {f"ipv{version}": fields[f"ip_{side}"] for version, fields in of.items()}
    nic = Nic(rig.host, mac=macs[side], ack_dscp=26, **addresses, **settings)
    # These frames leave MigReq clear.
    nic._hardware.write("roce", **nic._hardware.read("roce") | {"mig_req": 0})
    cq, entropy = nic.create_cq(4096), (of[6]["flow_label"] & 0xFFFF) << 16 | FIRST["udp_sport"]
    options = QpOptions(
        transport="rc", ip=ip, pmtu=256, psn=FIRST["psn"], dscp=26, entropy=entropy, timeout=14, ports=(0,),
        send_entries=8, receive_entries=8,
    )  # fmt: skip
    while (qp := nic.create_qp(cq, options)).index != index % nic.sizes["qps"]:
        pass
    while qp.number != (number or qp.number):
        qp.initialize()
        qp.reset()
    peer = {"number": FIRST["dest_qp"], "mac": macs[other], "ip": ip_address(of[ip][f"ip_{other}"])}
    qp.connect(QpAttributes(**vars(qp.attributes) | peer))
    memory = nic.allocate(1024)
    region = {"key": FIRST["r_key"], "start": FIRST["va"], "size": 1024, "bus_address": memory.address}
    nic._hardware.load(Op.SET_REGION, FIRST["r_key"] % 256, REGION, enabled=1, remote_write=1, **region)
    nic.ports_up()
    return nic, cq, qp, memory


def post_both(qp, memory):
    memory.write(MESSAGE + bytes.fromhex(SHORT["payload"]))
    common = {"local_key": memory.key, "remote_address": FIRST["va"], "remote_key": FIRST["r_key"]}
    qp.post(
        Write(length=517, local_address=memory.address, **common),
        Write(length=6, local_address=memory.address + 517, immediate=SHORT["imm"], **common),
    )


@pytest.mark.parametrize("ip", [4, 6])
def test_requests_are_parsed(rig, ip):
    _nic, cq, qp, memory = end_of(rig, ip, "dst", index=280, number=280)
    qp.post_receives(7)
    answers = rig.send(*frames(ip, *WRITES[:3]))
    assert memory.read(0, 517) == MESSAGE
    assert answers.each("opcode") == [wire.RcOpcode.CNP, wire.RcOpcode.ACK], "the middle one is marked"
    rig.send(*frames(ip, WRITES[3]))
    assert memory.read(0, 7) == bytes.fromhex(SHORT["payload"]) + MESSAGE[6:7]
    assert [(each.wr_id, each.immediate, each.length) for each in cq.poll()] == [(7, SHORT["imm"], 6)]


@pytest.mark.parametrize("ip", [4, 6])
def test_replies_and_pauses_are_parsed(rig, ip):
    nic, cq, qp, memory = end_of(rig, ip, "dst", index=280, number=280, pfc=Pfc())
    rig.send(VECTORS["pfc_pause_class3"]["frame"])
    post_both(qp, memory)
    assert not rig.listen()
    assert (
        len(rig.send(VECTORS["pfc_pause_class0_and_7"]["frame"], VECTORS["pfc_resume_class3"]["frame"])) == 4
    )
    assert rig.send(*frames(ip, "nak_psn_sequence")).each("psn") == [0, 1, 2]
    rig.send(*frames(ip, "cnp", "ack"))
    assert qp.query()["rate_mbps"] == 50_001
    assert [completion.status for completion in cq.poll()] == [Status.OK] * 2
    assert nic.counters()["pauses_received"] == 2


@pytest.mark.parametrize("ip", [4, 6])
def test_requests_and_replies_are_built(rig, ip):
    _nic, _cq, qp, memory = end_of(rig, ip, "src", index=FIRST["udp_sport"])
    post_both(qp, memory)
    assert [wire.encode(frame.packet) for frame in rig.listen()] == list(map(as_sent, frames(ip, *WRITES)))

    def turned(frame):
        packet = wire.decode(frame)
        outer, header = packet.envelope, packet.envelope.ip
        outer.eth_src, outer.eth_dst, header.src, header.dst = (
            outer.eth_dst,
            outer.eth_src,
            header.dst,
            header.src,
        )
        packet.bth.dest_qp = qp.number
        return packet

    qp.post_receives(0)
    first, middle, last, short = map(turned, frames(ip, *WRITES))
    nak, cnp, _, ack = (wire.encode(frame.packet) for frame in rig.send(first, last, middle, last, short))
    assert [nak, cnp, ack] == list(map(as_sent, frames(ip, "nak_psn_sequence", "cnp", "ack")))


@pytest.mark.parametrize(
    ("name", "quanta"), [("pfc_pause_class3", {3: 0xFFFF}), ("pfc_pause_class0_and_7", {0: 4660, 7: 1})]
)
def test_pauses_are_built(make_rig, name, quanta):
    rig = make_rig(gbps=100)
    nic, _, qp, _ = end_of(rig, 6, "src", index=0, crowded_bytes=0, pfc=Pfc(sent=tuple(quanta)))
    nic._hardware.write("pfc_quanta", **{f"priority{priority}": each for priority, each in quanta.items()})
    rig.sync()
    packet = wire.decode(VECTORS["roce_ipv6_write_first"]["frame"])
    envelope, ip = packet.envelope, packet.envelope.ip
    envelope.eth_dst, ip.dst, ip.src = envelope.eth_src, ip.src, ip.dst
    packet.bth.dest_qp, packet.bth.opcode = qp.number, wire.RcOpcode.WRITE_ONLY
    packet.body.reth = packet.body.reth._replace(dma_len=256)
    for number in range(4):
        packet.bth.psn = FIRST["psn"] + number & 0xFFFFFF
        rig.put(packet)
    rig.run(30)
    assert rig.pauses[0].raw == VECTORS[name]["frame"]
    assert rig.pauses[-1].raw == VECTORS["pfc_resume_class3"]["frame"] or 3 not in quanta
