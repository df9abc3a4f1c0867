"""A NIC's QPs, as its frames and completions name them."""

from collections import deque
from collections.abc import Iterator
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
        self._by_peer: dict[Peer, list[Life]] = {}
        self._former: deque[Life] = deque(maxlen=_FORMER_LIVES)

    def open(self, life: Life) -> None:
        self.close(life.qp.qp)
        self.lives[life.qp.qp] = self.by_number[life.qp.number] = life
        namesakes = self._by_peer.setdefault(life.peer, [])
        namesakes.append(life)
        if len(namesakes) > 1:
            namesakes[0].timed = life.timed = False

    def close(self, qp: int) -> None:
        if life := self.lives.pop(qp, None):
            if life.responder:
                life.responder.holdings.close()
            self.by_number.pop(life.qp.number, None)
            self._by_peer[life.peer].remove(life)
            if not self._by_peer[life.peer]:
                del self._by_peer[life.peer]
            self._former.appendleft(life)

    def sending_to(self, peer: Peer) -> Iterator[Life]:
        yield from self._by_peer.get(peer, ())
        yield from (life for life in self._former if life.peer == peer)

    def known_as(self, qp: int) -> Iterator[Life]:
        if qp in self.lives:
            yield self.lives[qp]
        yield from (life for life in self._former if life.qp.qp == qp)
