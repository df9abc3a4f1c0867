"""What MRC and UET ask of a sender alike: that it keeps to the peer's MPR, and says when it resends."""

from .deadlines import Timeline
from .events import FrameIn, ReadyToSend
from .frames import PSN_MASK
from .memory import Memory
from .requester import Requester, Sent
from .violation import Breach, Rule

MPR_UNIT = 128
_WIDE_PACKETS = 4


class WindowRequester(Requester):
    def __init__(self, qp: ReadyToSend, memory: Memory, timeline: Timeline) -> None:
        super().__init__(qp, memory, timeline)
        self._mpr, self._edge_psn = qp.mpr, qp.psn - 1 + qp.mpr
        """The largest MPR so far, and the highest PSN that any reply has allowed."""
        self._answered_psn = qp.psn - 1
        self._news: dict[int, tuple[int, int]] = {}
        self._pipeline = timeline.nic.ports * timeline.nic.buffer_packets
        self._troubled_psn = qp.psn - 1
        self._wide = self._holes = False

    @property
    def paced(self) -> bool:
        """A window below one packet is paced. Only replies and losses change it, and a flight shows it."""
        unchanged = not self._last_reply and not self.deadlines.retries
        return self.qp.paced or self._holes or not (self._wide or unchanged)

    def _send_data(self, sent: Sent, psn: int, is_middle: bool) -> None:
        if psn > self._edge_psn:
            what = f"the peer has allowed no PSN above {self._edge_psn & PSN_MASK}"
            raise Breach(Rule.MPR, what, self._last_reply, sent.event)
        # A resend may overtake its original on another port, so either may come first.
        if not sent.again and (original := self._originals.get(psn)) and not original.again:
            raise Breach(Rule.RESEND, "it lacks the rtx flag", original.event, sent.event)
        self._send_write(sent, psn)
        if sent.again:
            self._retry()
        elif is_middle and len(sent.payload) == self.qp.pmtu:
            self._wide |= psn - max(self._answered_psn, self._troubled_psn) >= _WIDE_PACKETS

    def _heard(self, event: FrameIn, kind: int, news: tuple[int, int] | None) -> None:
        """A peer that answers every probe with the same `news` must not keep a QP waiting for ever."""
        self._last_reply, self._answered_psn = event, self.highest_psn
        if news and self._news.get(kind) == news:
            self.deadlines.stir(event)
        else:
            self.deadlines.move(event)
        if news:
            self._news[kind] = news

    def _allow(self, cack: int, mpr: int) -> None:
        """MRC 7.4.4 and 7.5.4. Without an MPR of its own, a reply may meet any that went before."""
        if cack < self._edge_psn + self._mpr:
            self._mpr = max(self._mpr, mpr)
            self._edge_psn = max(self._edge_psn, cack + (mpr or self._mpr))
        self._acknowledge(cack)

    def _retry(self) -> None:
        self.deadlines.retries += 1
        self._trouble()

    def _trouble(self) -> None:
        """The window may have shrunk. The packets that are already inside the NIC do not show by how much."""
        self._wide, self._troubled_psn = False, self.highest_psn + self._pipeline
