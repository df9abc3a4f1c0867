"""MRC's rules for a NIC whose software and sizes are hidden, and perhaps its memory too."""

from dataclasses import replace

from mrcnic_model import wire

from .deadlines import Timeline
from .events import FrameOut, ReadyToSend, RegionAdded, SendsPosted, WorkRequest
from .frames import MSN_MASK, Arrival, nearest
from .memory import Memory
from .mrc import MRC, MrcRequester, MrcResponder
from .requester import ADDRESS_MASK
from .responder import Content, Slot
from .transport import Transport

_UNSEEN = RegionAdded(0, key=-1, pd=0, start=0, size=0, bus_address=0, remote_write=False)
"""Where payload comes from. No read of it is seen, so nothing excuses a resend that differs."""


class _Requester(MrcRequester):
    """It takes each work request from the first of its packets to leave, and holds the others to that."""

    def __init__(self, qp: ReadyToSend, memory: Memory, timeline: Timeline) -> None:
        super().__init__(qp, memory, timeline)
        memory.add_region(_UNSEEN)
        self._ahead: list[tuple[FrameOut, wire.Packet]] = []
        """Packets that have overtaken a whole message on another port."""

    @property
    def has_work(self) -> bool:
        return super().has_work or bool(self._ahead)

    def send(self, event: FrameOut, packet: wire.Packet) -> None:
        if not isinstance(body := packet.body, wire.Write):
            return
        psn, learnt = self._psn_of(packet.bth.psn), self._fetched
        if psn > self._last_psn:
            if len(self.qp.ports) > 1 and nearest(body.msn - self.qp.msn, learnt, MSN_MASK) > learnt:
                return self._ahead.append((event, packet))
            address = body.va - (psn - self._last_psn - 1) * self.qp.pmtu & ADDRESS_MASK
            self.post(SendsPosted(event.cycle, self.qp.qp, learnt + 1))
            places = _UNSEEN.key, 0, body.r_key, address
            self.fetch(WorkRequest(event.cycle, self.qp.qp, body.dma_len, *places, signaled=False))
        if body.imm is not None and psn not in self._originals:
            self._learn_immediate(psn, body)
        super().send(event, packet)
        if self._fetched > learnt:
            ahead, self._ahead = self._ahead, []
            for each in ahead:
                self.send(*each)

    def _learn_immediate(self, psn: int, body: wire.Write) -> None:
        for work in reversed(self._works):
            if work.last_psn == psn:
                work.request = work.request._replace(immediate=body.imm)
                work.immediates = body.rqmsn - self.qp.rqmsn
            if work.last_psn <= psn:
                return


class _Responder(MrcResponder):
    """It may lack a buffer, a bitmap or a receive at any time."""

    def _require_crowd(self, psn: int, event: FrameOut) -> None: ...

    def _require_memory_wait(self, psn: int, event: FrameOut) -> None: ...

    def _require_no_receive(self, psn: int, event: FrameOut) -> None: ...

    def _may_have_lacked_a_block(self, psn: int, slot: Slot) -> bool:
        return True


class _ResponderWithoutMemory(_Responder):
    def _expect(self, psn: int, arrival: Arrival, content: Content) -> bool:
        return super()._expect(psn, arrival, replace(content, data=b""))


def witnessed(*, memory: bool) -> dict[str, Transport]:
    """The `transports` of a `Monitor` that is told of no work and no completion."""
    responder = _Responder if memory else _ResponderWithoutMemory
    return {"mrc": MRC._replace(requester=_Requester, responder=responder)}
