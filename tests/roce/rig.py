"""One NIC with `roce`, whose port faces a scripted RC peer. On the RTL it is held against the model."""

from dataclasses import replace
from typing import NamedTuple

from mrcnic.scenario import load_plan
from mrcnic_firmware import Pfc
from mrcnic_model import wire
from mrcnic_model.wire import RcOpcode
from tests.conformance.frames import Frame, Frames, psn
from tests.conformance.peer import PMTU, Connection, data
from tests.conformance.rig import Rig

ROCE = load_plan(None, overrides=["nic.transport=rc"]).nic
"""The size that scenarios use, so that all tests share one build."""
RNR, SEQUENCE, ACK = 0x20, 0x60, 0x1F


class SentPause(NamedTuple):
    time_ns: float
    raw: bytes
    pause: wire.Pause


class RcRig(Rig):
    """PFC frames that the NIC sends are kept apart, in `pauses`."""

    def __init__(self, backend, *, config=ROCE, gbps=40, **settings):
        self.pauses = []
        super().__init__(backend, config=config, gbps=gbps, **{"pfc": Pfc(link_gbps=gbps)} | settings)

    def connect(self, **options):
        link = RcConnection(self, **options)
        link.qp.connect(link.attributes)
        self.sync()
        return link

    def connect_mrc(self, **options):
        return super().connect(**options)

    def run(self, us):
        until_ns, frames = self.now_ns + 1000 * us, Frames()
        while self.now_ns < until_ns:
            self.simulation.advance(until_ns)
        sent = [(time_ns, port, raw) for port, plug in enumerate(self.plugs) for time_ns, raw in plug.take()]
        for time_ns, port, raw in sorted(sent):
            if pause := wire.Pause.unpack(raw):
                self.pauses.append(SentPause(time_ns, raw, pause))
            else:
                frames.append(Frame.checked(time_ns, port, raw, wire.decode(raw).envelope.udp_dport))
        return frames

    def pause(self, quanta, priority=3):
        """Start a PFC frame, and let no time pass."""
        each = tuple(quanta * (other == priority) for other in range(8))
        return self.put(wire.Pause(self.peer.mac.to_bytes(6), 1 << priority, each).pack())


def writes(frames):
    return Frames(frame for frame in frames if isinstance(frame.packet.body, wire.RcWrite))


class RcConnection(Connection):
    def __init__(self, rig, **options):
        super().__init__(
            rig, transport="rc", offers={"transport": "rc"}, **{"ports": (0,), "congestion": None} | options
        )

    def packet(self, opcode, number, body, **fields):
        packet = super().packet(opcode, number, body, **fields)
        packet.envelope.udp_dport = 4791
        return packet

    def write(self, n, opcode=None, *, length=PMTU, imm=None, reth=(), ack_req=1, **fields):
        """Packet `n`, bound for place `n` of the target. By default it is a whole message."""
        target = self.rig.target
        opcode = opcode or (RcOpcode.WRITE_ONLY if imm is None else RcOpcode.WRITE_ONLY_IMM)
        opens = opcode in (RcOpcode.WRITE_FIRST, RcOpcode.WRITE_ONLY, RcOpcode.WRITE_ONLY_IMM)
        header = wire.Reth(target.address + n * PMTU % target.size, target.key, length)._replace(**dict(reth))
        body = wire.RcWrite(header if opens else None, imm, data(n, length))
        return self.packet(opcode, psn(n), body, ack_req=ack_req, **{"dscp": 24, "ecn": 2} | fields)

    def message(self, first, packets, **reth):
        """The packets of one message of whole PMTUs. Only the last asks for an ACK."""
        opening = self.write(first, RcOpcode.WRITE_FIRST, reth={"dma_len": packets * PMTU} | reth, ack_req=0)
        inner = (self.write(first + n, RcOpcode.WRITE_MIDDLE, ack_req=0) for n in range(1, packets - 1))
        return [opening, *inner, self.write(first + packets - 1, RcOpcode.WRITE_LAST)]

    def answer(self, n, syndrome=ACK):
        return self.packet(RcOpcode.ACK, psn(n), wire.Ack(syndrome, 0))

    def cnp(self):
        packet = self.packet(RcOpcode.CNP, 0, wire.Cnp())
        return replace(packet, bth=replace(packet.bth, variant=0x40))

    def post(self, *work):
        self.qp.post(*(self.work(item) if isinstance(item, int) else item for item in work))
        return writes(self.rig.listen())
