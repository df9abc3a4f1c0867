"""The packets of a scripted peer. It only builds them: each test says which are sent, and when."""

from dataclasses import replace
from ipaddress import ip_address
from random import Random

from mrcnic_firmware import Congestion, QpAttributes, QpOptions, Write
from mrcnic_model import wire
from mrcnic_model.wire import Opcode

from .frames import FIRST_MSN, FIRST_PSN, FIRST_RQMSN, msn, psn, rqmsn

PMTU = 256
PACKET_SIZE = 8 + 12 + 4 + 4 + 16 + PMTU + 4 + 40
"""Of a full packet with a TSETH, as both ends count it."""
NO_TRIM, TRIMMABLE, RETRANSMIT, CONTROL, TRIMMED, TRIMMED_LAST_HOP = 12, 26, 34, 48, 49, 51
ENTROPY = 0x1234_C567
PEER_QP = 0x4321
REMOTE_ADDRESS, REMOTE_KEY = 0x7654_3210_FFFF_FF00, 0x89AB_CDEF
FIRST_NUMBERS = {"psn": FIRST_PSN, "msn": FIRST_MSN, "rqmsn": FIRST_RQMSN}

PATIENT = {
    "pmtu": PMTU,
    "timeout": 14,
    "reorder_window_ns": 500_000,
    "probe_delay_ns": 0,
    "path_probe_ns": 0,
    "balancer": "skip",
    "sack_bytes": 16383,
    "congestion": Congestion(max_cwnd_bytes=1 << 20),
}
"""No timer, loss detection or window acts unless a test asks for it."""


def data(n, length=PMTU):
    """The payload of the peer's packet `n`."""
    return Random(n).randbytes(length)


def trimmed(packet, dscp=TRIMMED, keep_bytes=8):
    """As a switch leaves it, by default with its METH and TSETH."""
    whole = wire.decode(wire.encode(packet))
    envelope = whole.envelope
    envelope.outermost.dscp, envelope.outermost.length = dscp, None
    return wire.Packet(envelope, whole.bth, wire.Trimmed(whole.body.pack()[:keep_bytes]))


class Peer:
    """Another host. The NIC is host 1."""

    def __init__(self, rig, host):
        self.rig = rig
        self.mac = 0x02_00_00_00_00_00 + host
        self.ips = {4: ip_address(f"10.0.0.{host}"), 6: ip_address(f"fd00::{host}")}

    def packet(self, opcode, qp, number, body, *, ip=6, entropy=ENTROPY, dscp=CONTROL, ecn=0, **bth):
        nic = self.rig.nic
        header = wire.Ip(self.ips[ip].packed, (nic.ipv4 if ip == 4 else nic.ipv6).packed, dscp, ecn)
        header.flow_label = entropy >> 16
        macs = nic.mac.to_bytes(6), self.mac.to_bytes(6)
        envelope = wire.Envelope(*macs, header, entropy & 0xFFFF, self.rig.udp_port)
        return wire.Packet(envelope, wire.Bth(opcode, qp, number, **bth), body)

    def request(self, op, identifier, *, ports=0, timestamp=(0, 0, 0), **fields):
        body = wire.EndpointRequest(op, ports, wire.Timestamp(*timestamp))
        return self.packet(Opcode.ENDPOINT_REQUEST, 2, identifier, body, **fields)

    def response(self, request):
        body = wire.EndpointResponse(request.endpoint_op, request.timestamp.tx_timestamp)
        return self.packet(Opcode.ENDPOINT_RESPONSE, 2, request.psn, body)


class Connection:
    """A QP of the NIC, made with `options`, and the peer's end of it, which has the attributes `offers`."""

    def __init__(self, rig, *, peer=None, offers=(), cq=None, ev_profile=None, **options):
        self.rig, self.peer = rig, peer or rig.peer
        self.options = QpOptions(**PATIENT | FIRST_NUMBERS | options)
        self.qp = rig.nic.create_qp(cq or rig.cq, self.options, ev_profile=ev_profile)
        ours = self.qp.attributes
        theirs = QpAttributes(
            number=PEER_QP + self.qp.index,
            mac=self.peer.mac,
            ip=self.peer.ips[self.options.ip],
            pmtu=ours.pmtu,
            mpr=ours.mpr,
            immediates=32,
            **FIRST_NUMBERS,
        )
        self.attributes = replace(theirs, **dict(offers))
        self._posted = 0
        self._received, self._received_bytes, self._cack = set(), 0, -1

    def packet(self, opcode, number, body, **fields):
        return self.peer.packet(opcode, self.qp.number, number, body, ip=self.options.ip, **fields)

    # The peer as requester.

    def write(self, n, opcode=None, *, length=PMTU, message=None, imm=None, nth_imm=0, body=(), **fields):
        """Packet `n`, bound for place `n` of the target. By default it is all of message `n`."""
        target = self.rig.target
        write = wire.Write(
            rqmsn=rqmsn(nth_imm),
            msn=msn(n if message is None else message) & 0xFFFF,
            va=target.address + n * PMTU % target.size,
            r_key=target.key,
            dma_len=length,
            payload=data(n, length),
            timestamp=wire.Timestamp(0x5A5A),
            imm=imm,
        )
        opcode = opcode or (Opcode.WRITE_ONLY if imm is None else Opcode.WRITE_ONLY_IMM)
        fields = {"dscp": TRIMMABLE, "ecn": wire.Ecn.ECT0} | fields
        return self.packet(opcode, psn(n), replace(write, **dict(body)), **fields)

    def probe(self, probe_id=0, *, number=0, timestamp=(0, 0, 0), **fields):
        body = wire.Probe(probe_id, self.attributes.number, self.qp.number, wire.Timestamp(*timestamp))
        return self.packet(Opcode.PROBE, number, body, dscp=TRIMMABLE, **fields)

    def state(self):
        """The SACK that a probe draws."""
        [sack] = self.rig.send(self.probe()).sacks
        return sack

    def placed(self, n, length=PMTU):
        return self.rig.target.read(n * PMTU, length) == data(n, length)

    # The peer as responder.

    def work(self, length=PMTU, *, offset=0, **fields):
        """A work request from the source. Their ids count from 0."""
        source = self.rig.source
        local = {"local_address": source.address + offset, "local_key": source.key}
        remote = {"remote_address": REMOTE_ADDRESS, "remote_key": REMOTE_KEY}
        self._posted += 1
        return Write(length=length, wr_id=self._posted - 1, **local | remote | fields)

    def post(self, *work):
        """Post work requests, or one of each length, and return the writes that follow."""
        self.qp.post(*(self.work(item) if isinstance(item, int) else item for item in work))
        return self.rig.listen().writes.in_psn_order()

    def receive(self, *writes):
        """Take note of packets, as the next SACK will tell."""
        for write in writes:
            self._received_bytes += write.size * (write.n not in self._received)
            self._received.add(write.n)
        while self._cack + 1 in self._received:
            self._cack += 1

    @property
    def cack(self):
        """The last packet up to which all have been received."""
        return self._cack

    @property
    def received(self):
        """How many different packets."""
        return len(self._received)

    def sack(self, request, **changes):
        """Receive a write or a probe, and answer it."""
        if request.opcode == Opcode.PROBE:
            number, cause = 0, {"pr": 1, "ack_psn_offset": (request.probe_id ^ 0x8000) - 0x8000}
        else:
            self.receive(request)
            number, cause = psn(self._cack), {"ack_psn_offset": request.n - self._cack}
        above = [n - self._cack for n in self._received if n > self._cack]
        sack = wire.Sack(
            **cause,
            **self._echo(request),
            cack_psn=psn(self._cack),
            sack_offset=0,
            sack_bitmap=sum(1 << offset for offset in (0, *above) if offset < 64),
            ooo_count=len(above),
            rcvd_bytes=-(-self._received_bytes // 256),
        )
        return self.packet(Opcode.SACK, number, replace(sack, **changes), rtx=request.rtx)

    def nack(self, write, reason=wire.NackReason.TRIMMED):
        body = wire.Nack(nack_reason=reason, nack_psn=write.psn, **self._echo(write))
        return self.packet(Opcode.NACK, write.psn, body, rtx=write.rtx)

    def ack(self, n, message, syndrome=wire.Syndrome.ACK):
        """All up to packet `n` has arrived, and all up to that message is done."""
        return self.packet(Opcode.ACK, psn(n), wire.Ack(syndrome, msn(message)))

    def finish(self, writes):
        """Acknowledge everything up to the last of `writes`, which ends a message."""
        self.receive(*writes)
        last = max(writes, key=lambda write: write.n)
        return self.rig.send(self.sack(last), self.ack(last.n, (last.msn - FIRST_MSN) & 0xFFFF))

    def _echo(self, request):
        return {
            "entropy": request.ev,
            "spdcid": self.qp.number,
            "dpdcid": self.attributes.number,
            "tx_timestamp": request.timestamp.tx_timestamp,
        }
