"""A NIC's QPs, as its frames and completions name them."""

from collections import deque
from dataclasses import dataclass

from .events import ReadyToReceive
from .requester import Requester
from .responder import Responder
from .transport import Transport

_FORMER_LIVES = 64

Peer = tuple[bytes, int]
"""An IP address and a QP's number there."""


@dataclass(eq=False)
class Life:
    """A QP from RTR until its reset."""

    qp: ReadyToReceive
    transport: Transport
    responder: Responder | None
    requester: Requester | None = None
    timed: bool = True
    """Otherwise its work may rightly end unseen, or its frames cannot be told from another QP's."""

    @property
    def peer(self) -> Peer:
        return self.qp.peer_address, self.qp.peer_number

    @property
    def awaited(self) -> Requester | None:
        """Its requester, if that has work whose end must be seen."""
        return self.requester if self.timed and self.requester and self.requester.has_work else None


class Qps:
    """The last frames and completions of a QP that has been reset may still be on their way out."""

    def __init__(self) -> None:
        self.lives: dict[int, Life] = {}
        self.by_number: dict[int, Life] = {}
        self._former: deque[Life] = deque()
        # The present lives, oldest first, and then the former ones, newest first.
        self._by_peer: dict[Peer, list[Life]] = {}
        self._by_qp: dict[int, list[Life]] = {}

    def open(self, life: Life) -> None:
        self.close(life.qp.qp)
        sharers = self._by_peer.setdefault(life.peer, [])
        if present := self._present_among(sharers):
            sharers[0].timed = life.timed = False
        sharers.insert(present, life)
        self._by_qp.setdefault(life.qp.qp, []).insert(0, life)
        self.lives[life.qp.qp] = self.by_number[life.qp.number] = life

    def close(self, qp: int) -> None:
        if life := self.lives.pop(qp, None):
            if life.responder:
                life.responder.holdings.close()
            self.by_number.pop(life.qp.number, None)
            sharers = self._by_peer[life.peer]
            sharers.remove(life)
            sharers.insert(self._present_among(sharers), life)
            self._former.append(life)
            if len(self._former) > _FORMER_LIVES:
                self._forget(self._former.popleft())

    def sending_to(self, peer: Peer) -> list[Life]:
        return self._by_peer.get(peer) or []

    def known_as(self, qp: int) -> list[Life]:
        return self._by_qp.get(qp) or []

    def _present_among(self, lives: list[Life]) -> int:
        return sum(self.lives.get(life.qp.qp) is life for life in lives)

    def _forget(self, life: Life) -> None:
        self._by_qp[life.qp.qp].remove(life)
        self._by_peer[life.peer].remove(life)
        if not self._by_peer[life.peer]:
            del self._by_peer[life.peer]
