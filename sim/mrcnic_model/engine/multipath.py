"""What the transports that spray share: the requester and the paths, and how they run by themselves."""

from mrcnic_hw.abi.commands import Op
from mrcnic_model.assembly import send_side
from mrcnic_model.lanes.transmit import Transmitter
from mrcnic_model.lib.junctions import Merge
from mrcnic_model.lib.owner import Queue, Sampled, Shared
from mrcnic_model.messages import Request

from .paths import Paths
from .reach import Reach
from .requester import Requester
from .transport import Sender

_EV_COMMANDS = (Op.SET_EV, Op.SET_ROUTE, Op.DENY_EV, Op.QUERY_EV)
_PACKETS_AHEAD = 2
"""The requester takes no turn while this many of its packets wait for a port."""


def _room(lanes: list[Transmitter]) -> int:
    return sum(lane.has_room << port for port, lane in enumerate(lanes))


class Multipath(Sender):
    """One for all such transports. Each of its `users` must `join` it. A subclass adds the controllers."""

    outputs = ("retirements", "events")

    def __init__(self, shared: Shared, users: int, *, retirements: Queue, events: Queue) -> None:
        super().__init__()
        self._requester = Requester(shared, retirements)
        self.requester = self.add(self._requester, send_side(Op.FAIL_QP, Op.QUERY_QP))
        self._routed: list[Queue] = []
        self.paths = self.add(Paths(shared, self._routed, events), send_side(*_EV_COMMANDS))
        self._heard = self.add(Merge(shared, "merged_heard", shared.queues["requester", "reply"], users))
        self._failed = self.add(Merge(shared, "merged_failed", shared.queues["requester", "failed"], users))
        self.gated = {("requester", "turn"), ("paths", "packet")}
        self._turns, self._packets = shared.queues["requester", "turn"], shared.queues["paths", "packet"]
        self._reach = Reach()

    def join(self, packets: Queue) -> tuple[Queue, Queue]:
        """The next transport takes its QPs' packets there. Return where it puts replies, and failed QPs."""
        number = len(self._routed)
        self._routed.append(packets)
        return self._heard.queues[number], self._failed.queues[number]

    def send(self, sampled: Sampled, lanes: list[Transmitter]) -> bool:
        if self.paths.refused:
            self.paths.visit_a_holder(sampled)
        if self._packets.size and self._route(sampled, lanes):
            return True
        return (
            self._turns.size > 0 and self._packets.size < _PACKETS_AHEAD and self._take_turn(sampled, lanes)
        )

    def _route(self, sampled: Sampled, lanes: list[Transmitter]) -> bool:
        """Have the paths take the next packet, unless they must wait for room."""
        up, room = sampled.up, 0
        for port, lane in enumerate(lanes):
            if lane.is_overfull:
                return False
            room |= lane.has_room << port
        self._reach.note_room(room)
        if up and not room & up:
            return False
        request: Request = self._packets.popleft()
        self.paths.on_packet(request, Sampled(sampled.time, room, up, overfilled=self._reach.overfilled))
        if request.probe_id is None and not self.paths.is_stale(request):
            self._reach.overfilled |= 1 << request.port & ~room
        return True

    def _take_turn(self, sampled: Sampled, lanes: list[Transmitter]) -> bool:
        """Give a turn to the first QP that can use one. Those before it go to the back."""
        if len(lanes) == 1:
            self._requester.take_turn(sampled)
            return True
        if self._reach.overfilled:
            self._reach.note_room(_room(lanes))
        for _ in range(len(self._turns)):
            qp: int = self._turns[0]
            own = self.paths.qps[qp].reach & sampled.up
            room = self._reach.may_send(qp, own, sampled.up)
            self._requester.take_turn(sampled if room else Sampled(sampled.time, room=0))
            self._reach.note_turn(qp, own, refused=not room and self._requester.qps[qp].listed)
            if room:
                return True
        return False
