"""The rules of InfiniBand's reliable connection, for Writes over RoCEv2."""

from collections import defaultdict
from heapq import heappop, heappush
from math import inf

from mrcnic_model import wire
from mrcnic_model.wire import RcOpcode
from mrcnic_model.wire.roce import RC_OPCODES, RC_REPLY_OPCODES, RNR_NAK, SEQUENCE_NAK

from .deadlines import Timeline
from .events import Completion, FrameIn, FrameOut, ReadyToReceive, ReadyToSend
from .frames import Arrival
from .memory import Memory
from .requester import Requester, Sent, Work
from .responder import Content, Immediate, Responder
from .transport import Transport
from .violation import Rule

_TIMER_MASK = 0x1F
_OPENERS = (RcOpcode.WRITE_FIRST, RcOpcode.WRITE_MIDDLE)


def _is_rnr(syndrome: int) -> bool:
    return syndrome & ~_TIMER_MASK == RNR_NAK


def _covered(psn: int, syndrome: int) -> int:
    """The last PSN that an AETH acknowledges. A NAK names the one that follows."""
    return psn - (syndrome >= RNR_NAK)


def _rnr_wait_ns(syndrome: int) -> float:
    """10 us for code 1, then 20, 30, 40, 60, 80, 120 and so on. Code 0 stands for 32."""
    code = syndrome & _TIMER_MASK or 32
    return 10_000 if code == 1 else (10_000 + 5_000 * (code % 2)) << code // 2


class RcRequester(Requester):
    def __init__(self, qp: ReadyToSend, memory: Memory, timeline: Timeline) -> None:
        super().__init__(qp, memory, timeline)
        self._previous_psn = qp.psn - 1
        self._notified = False

    @property
    def paced(self) -> bool:
        return self.qp.paced or self._notified

    def send(self, event: FrameOut, packet: wire.Packet) -> None:
        if isinstance(packet.body, wire.RcWrite):
            psn = self._psn_of(packet.bth.psn)
            self._send_write(
                Sent(event, self._header_of(packet), bytes(packet.body.payload), again=False), psn
            )
            self.deadlines.retries += psn <= self._previous_psn
            self._previous_psn = psn

    def hear(self, event: FrameIn, packet: wire.Packet) -> None:
        if isinstance(packet.body, wire.Ack):
            syndrome, self._last_reply = packet.body.syndrome, event
            self._acknowledge(_covered(self._psn_of(packet.bth.psn), syndrome))
            self.deadlines.retries += syndrome == SEQUENCE_NAK
            self.deadlines.move(event, _rnr_wait_ns(syndrome) if _is_rnr(syndrome) else 0)
        self._notified |= packet.bth.opcode == RcOpcode.CNP

    def _is_acked(self, work: Work) -> bool:
        return work.last_psn <= self._acked_psn.upto(self._last_psn)

    def _header_of(self, packet: wire.Packet) -> tuple[object, ...]:
        assert isinstance(packet.body, wire.RcWrite)
        return packet.bth.opcode, packet.body.reth, packet.body.imm, len(packet.body.payload)

    def _header_for(self, work: Work, psn: int) -> tuple[object, ...]:
        request, first, immediate = work.request, psn == work.first_psn, None
        if psn < work.last_psn:
            opcode = RcOpcode.WRITE_FIRST if first else RcOpcode.WRITE_MIDDLE
        elif (immediate := request.immediate) is None:
            opcode = RcOpcode.WRITE_ONLY if first else RcOpcode.WRITE_LAST
        else:
            opcode = RcOpcode.WRITE_ONLY_IMM if first else RcOpcode.WRITE_LAST_IMM
        reth = (request.remote_address, request.remote_key, request.length) if first else None
        return opcode, reth, immediate, self._length_of(work, psn)


class RcResponder(Responder):
    """Only a message's first packet says where it belongs. Each other one follows on from the one before."""

    def __init__(self, qp: ReadyToReceive, memory: Memory, timeline: Timeline) -> None:
        super().__init__(qp._replace(msn=1), memory, timeline)  # No request names one, so all count alike.
        self._highest_psn = float(qp.psn - 1)
        self._reach = 2 * timeline.nic.ports * timeline.nic.buffer_packets
        """Packets from several ports may change places inside the NIC, but by no more than it holds."""
        self._followers: dict[int, dict[tuple[int, bytes, int | None], Arrival]] = defaultdict(dict)
        self._sequels: dict[int, set[wire.Reth]] = defaultdict(set)
        """For each PSN, the RETH that it would have if it followed on."""
        self._kept: list[Immediate] = []

    def take(self, arrival: Arrival) -> None:
        bth, body = arrival.packet.bth, arrival.packet.body
        psn = self._psn_of(bth.psn)
        self._highest_psn = max(self._highest_psn, float(psn)) if psn > self._arrived_psn - (1 << 22) else inf
        if not self._slot_for(psn, arrival, self._reach) or not isinstance(body, wire.RcWrite):
            return
        if not body.reth:
            self._followers[psn][bth.opcode, bytes(body.payload), body.imm] = arrival
        known = [(psn, arrival, reth) for reth in ([body.reth] if body.reth else self._sequels[psn])]
        while known:
            psn, arrival, reth = known.pop()
            body = arrival.packet.body
            assert isinstance(body, wire.RcWrite)
            ends = arrival.packet.bth.opcode not in _OPENERS
            content = Content(reth.r_key, reth.va, bytes(body.payload), ends, body.imm, reth.dma_len)
            if self._expect(psn, arrival, content) and not ends:
                sequel = reth._replace(va=reth.va + len(body.payload))
                self._sequels[psn + 1].add(sequel)
                known += [(psn + 1, follower, sequel) for follower in self._followers[psn + 1].values()]

    def answer(self, event: FrameOut, packet: wire.Packet) -> None:
        if not isinstance(packet.body, wire.Ack):
            return
        psn, syndrome = self._psn_of(packet.bth.psn), packet.body.syndrome
        if _is_rnr(syndrome):
            self._require_no_receive(psn, event)
        elif syndrome == SEQUENCE_NAK and self._highest_psn <= psn:  # Nothing was out of sequence.
            self._require_crowd(psn, event)
        self._acknowledge(_covered(psn, syndrome), packet.body.aeth_msn, event)

    def _forget_next(self) -> None:
        super()._forget_next()
        self._followers.pop(self._placed_psn, None)
        self._sequels.pop(self._placed_psn, None)

    def _keep(self, immediate: Immediate, content: Content) -> None:
        heappush(self._kept, immediate)

    def _deliver(self, event: Completion) -> Immediate | None:
        """In the order of their PSNs. Of two different packets with one PSN, either may be void."""
        while self._kept:
            immediate = heappop(self._kept)
            if immediate[1:] == (event.immediate, event.length):
                return immediate
            if not self._contradicted:
                break
        return None


RC = Transport(
    RcRequester,
    RcResponder,
    requests=RC_OPCODES - RC_REPLY_OPCODES,
    replies=RC_REPLY_OPCODES,
    clauses={
        Rule.CLAIM: "InfiniBand 9.7.5.1",
        Rule.SEGMENT: "InfiniBand 9.4.3",
        Rule.RESEND: "InfiniBand 9.7.6.1",
        Rule.ONCE: "InfiniBand 9.7.4.1",
        Rule.REGION: "InfiniBand 9.7.4.1.5",
        Rule.ORDER: "InfiniBand 10.8.3",
        Rule.PLACEMENT: "InfiniBand 10.8.5",
        Rule.TIMEOUT: "InfiniBand 9.7.6.1.3",
        Rule.ROOM: "InfiniBand 9.7.5.2",
        Rule.PROGRESS: "InfiniBand 9.7.6.1",
    },
)
