"""The rules of OCP MRC 1.0."""

from collections import defaultdict

from mrcnic_model import wire
from mrcnic_model.wire import NackReason, Opcode, Syndrome

from .deadlines import Timeline
from .events import Completion, FrameIn, FrameOut, ReadyToReceive, ReadyToSend
from .frames import MSN_MASK, PSN_MASK, Arrival, nearest
from .memory import Memory
from .requester import ADDRESS_MASK, Mark, Sent, Work
from .responder import Content, Immediate, Responder, Slot
from .transport import Transport
from .violation import Breach, Rule
from .window import MPR_UNIT, WindowRequester

_REPLIES = frozenset({Opcode.ACK, Opcode.SACK, Opcode.NACK})
_OPENERS = (Opcode.WRITE_FIRST, Opcode.WRITE_MIDDLE)


class MrcRequester(WindowRequester):
    def __init__(self, qp: ReadyToSend, memory: Memory, timeline: Timeline) -> None:
        super().__init__(qp, memory, timeline)
        self._acked_work = Mark(-1)

    def send(self, event: FrameOut, packet: wire.Packet) -> None:
        if isinstance(packet.body, wire.Write):
            sent = Sent(event, self._header_of(packet), bytes(packet.body.payload), bool(packet.bth.rtx))
            self._send_data(sent, self._psn_of(packet.bth.psn), packet.bth.opcode == Opcode.WRITE_MIDDLE)

    def hear(self, event: FrameIn, packet: wire.Packet) -> None:
        body, news = packet.body, None
        if isinstance(body, wire.Sack):
            cack = self._psn_of(body.cack_psn)
            self._allow(cack, MPR_UNIT * body.mpr * self.qp.dynamic_mpr)
            self._holes = body.ooo_count > 0
            if body.m or body.rcv_cwnd_pen:
                self._trouble()
            news = (cack, body.rcvd_bytes) if body.pr else None
        elif isinstance(body, wire.Ack):
            self._allow(self._psn_of(packet.bth.psn), 0)
            self._acked_work.offer(nearest(body.aeth_msn - self.qp.msn, self._fetched, MSN_MASK))
            news = packet.bth.psn, body.aeth_msn
        else:
            self._retry()
        self._heard(event, packet.bth.opcode, news)

    def _is_acked(self, work: Work) -> bool:
        """Only a transport ACK gives the outcome (MRC 7.2.1)."""
        return work.number <= self._acked_work.upto(self._fetched - 1)

    def _header_of(self, packet: wire.Packet) -> tuple[object, ...]:
        body = packet.body
        assert isinstance(body, wire.Write)
        immediate = None if body.imm is None else (body.imm, body.rqmsn)
        return packet.bth.opcode, body.msn, body.va, body.r_key, body.dma_len, len(body.payload), immediate

    def _header_for(self, work: Work, psn: int) -> tuple[object, ...]:
        """MRC 6.2.2."""
        request, first, immediate = work.request, psn == work.first_psn, None
        if psn < work.last_psn:
            opcode = Opcode.WRITE_FIRST if first else Opcode.WRITE_MIDDLE
        elif request.immediate is None:
            opcode = Opcode.WRITE_ONLY if first else Opcode.WRITE_LAST
        else:
            opcode = Opcode.WRITE_ONLY_IMM if first else Opcode.WRITE_LAST_IMM
            immediate = request.immediate, self.qp.rqmsn + work.immediates & MSN_MASK
        address = request.remote_address + (psn - work.first_psn) * self.qp.pmtu & ADDRESS_MASK
        msn = self.qp.msn + work.number & MSN_MASK
        return opcode, msn, address, request.remote_key, request.length, self._length_of(work, psn), immediate


class MrcResponder(Responder):
    def __init__(self, qp: ReadyToReceive, memory: Memory, timeline: Timeline) -> None:
        super().__init__(qp, memory, timeline)
        self._kept: dict[int, list[Immediate]] = defaultdict(list)
        """By RQMSN."""

    def take(self, arrival: Arrival) -> None:
        bth, body = arrival.packet.bth, arrival.packet.body
        psn = self._psn_of(bth.psn)
        if not isinstance(body, (wire.Write, wire.Trimmed)) or not self._slot_for(
            psn, arrival, 2 * self.qp.mpr
        ):
            return
        if isinstance(body, wire.Write):
            ends = bth.opcode not in _OPENERS
            content = Content(
                body.r_key, body.va, bytes(body.payload), ends, body.imm, body.dma_len, body.rqmsn
            )
            if self._expect(psn, arrival, content):
                self.holdings.arrive(psn, self._claimed_psn, immediate=body.imm is not None)

    def answer(self, event: FrameOut, packet: wire.Packet) -> None:
        body, psn = packet.body, self._psn_of(packet.bth.psn)
        if isinstance(body, wire.Sack):
            self._judge_sack(event, body)
        elif isinstance(body, wire.Nack):
            self._judge_nack(event, self._psn_of(body.nack_psn), body.nack_reason)
        elif isinstance(body, wire.Ack):
            if body.syndrome == Syndrome.REMOTE_OPERATION and self._memory.refusals == self._refusals:
                self._require_no_receive(psn, event)
            self._acknowledge(
                psn if body.syndrome == Syndrome.ACK else self._placed_psn, body.aeth_msn, event
            )

    def _judge_sack(self, event: FrameOut, sack: wire.Sack) -> None:
        """MRC 7.5.2.2. The answer to a probe has its id in place of a PSN (7.4.6)."""
        cack = self._psn_of(sack.cack_psn)
        if not sack.pr and not self._has_arrived(cack + sack.ack_psn_offset):
            raise self._missing(cack + sack.ack_psn_offset, event)
        base = cack + sack.sack_offset
        known = max(self._arrived_psn + 1 - base, 0)
        bitmap = sack.sack_bitmap >> known
        while bitmap:
            if not self._has_arrived(psn := base + known + (bitmap & -bitmap).bit_length() - 1):
                raise self._missing(psn, event)
            bitmap &= bitmap - 1
        if cack <= self._arrived_psn and sack.ooo_count > (above := self._packets - (cack + 1 - self.qp.psn)):
            raise Breach(Rule.CLAIM, f"only {above} packets have arrived above its cack_psn", event)
        self._claim(cack, event)
        self._forget_placed()

    def _judge_nack(self, event: FrameOut, psn: int, reason: int) -> None:
        """MRC table 7-3."""
        slot = self._slots.get(psn)
        if reason == NackReason.NO_PACKET_BUFFER:
            self._require_crowd(psn, event)
        elif reason == NackReason.NO_RESOURCE:
            self._require_memory_wait(psn, event)
        elif slot and reason in (NackReason.NO_BITMAP, NackReason.PSN_OUT_OF_WINDOW):
            mpr = self.least_mpr if reason == NackReason.NO_BITMAP else self.qp.mpr
            dry = reason == NackReason.NO_BITMAP and self._may_have_lacked_a_block(psn, slot)
            if psn <= slot.claimed_psn + mpr and not dry:
                what = f"it had acknowledged PSN {slot.claimed_psn & PSN_MASK}, its MPR is at least {mpr}"
                raise Breach(Rule.ROOM, f"{what}, and the packet lacked no block", slot.first, event)

    def _may_have_lacked_a_block(self, psn: int, slot: Slot) -> bool:
        needs = self.holdings.is_far(psn, slot.claimed_psn) or any(
            content.immediate is not None for content, _ in slot.payloads
        )
        return needs and self._memory.blocks.may_have_refused(slot.blocks_given)

    def _keep(self, immediate: Immediate, content: Content) -> None:
        self._kept[content.rqmsn].append(immediate)

    def _deliver(self, event: Completion) -> Immediate | None:
        """In the order of their RQMSNs (MRC 6.3.2)."""
        kept = self._kept.pop(self.qp.rqmsn + event.number & MSN_MASK, ())
        return min((each for each in kept if each[1:] == (event.immediate, event.length)), default=None)


MRC = Transport(
    MrcRequester,
    MrcResponder,
    requests=frozenset(range(0xC0, 0xE0)) - _REPLIES,
    replies=_REPLIES,
    clauses={
        Rule.MPR: "MRC 7.4.4, 7.5.4",
        Rule.CLAIM: "MRC 7.5, 7.5.2.2",
        Rule.SEGMENT: "MRC 6.2.2",
        Rule.RESEND: "MRC 7.4.4",
        Rule.ONCE: "MRC 6.3.1",
        Rule.REGION: "MRC 6.2.2.2",
        Rule.ORDER: "MRC 6.2.1, 6.3.2",
        Rule.PLACEMENT: "MRC 6.3.2, 7.2.1",
        Rule.TIMEOUT: "MRC 7.4.1, 7.4.2",
        Rule.ROOM: "MRC 6.3.3, 7.5.3",
        Rule.PROGRESS: "MRC 8.3",
    },
)
