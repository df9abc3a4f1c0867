"""A trace at run time: computation, dependencies, and the matching of messages to receives."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, count

from mrcnic.scenario.clock import Clock
from mrcnic.scenario.trace import ANY, Operation, Trace

_Envelope = tuple[int, int, int]
"""A receiver, a sender and a tag."""
Hold = Callable[[list[tuple[int, bool]]], float]
"""The earliest time by which some sends can all have ended; those with True, at their receivers."""


class _Queues(dict[_Envelope, deque[int]]):
    """Keeps none that is empty, for most tags are used once."""

    def push(self, envelope: _Envelope, operation: int) -> None:
        self.setdefault(envelope, deque()).append(operation)

    def take(self, envelope: _Envelope) -> int:
        operation = self[envelope].popleft()
        if not self[envelope]:
            del self[envelope]
        return operation


class Ranks:
    """Calls `send` with each send to another rank as it begins. Report each as `sent` and as `arrived`.

    A calc waits for its rank's cpu and then holds it. Sends and receives take no cpu. A message goes to the
    oldest receive that it fits, and does not overtake an earlier one with the same envelope.
    """

    def __init__(
        self, trace: Trace, clock: Clock, send: Callable[[int], None], hold: Hold | None = None
    ) -> None:
        self.trace, self._operations, self._clock, self._send = trace, trace.operations, clock, send
        self.waits = [0] * len(trace.operations)
        """For each operation, its dependencies that are not yet met."""
        for index in chain(*trace.after_start.values(), *trace.after_end.values()):
            self.waits[index] += 1
        self.receivers: dict[int, int] = {}
        """For each send that has been matched, its receive."""
        self._hold = hold
        self._joined: defaultdict[int, list[tuple[int, bool]]] = defaultdict(list)
        self.unended = len(trace.operations)
        self.last_end_ns = 0.0
        self._cpu_free_ns: defaultdict[tuple[int, int], float] = defaultdict(float)
        self._under_way, self._unexpected, self._posted = _Queues(), _Queues(), _Queues()
        self._overtaking: set[int] = set()
        self.turns: dict[int, int] = {}
        """The order of the receives that have begun and have no message."""
        self._next_turn = count()
        self._wildcards = {(op.peer == ANY, op.tag == ANY) for op in trace.operations if op.kind == "recv"}
        for index, waits in enumerate(self.waits):
            if not waits:
                self._ready(index)

    def sent(self, index: int) -> None:
        self._end(index, send=index)

    def arrived(self, index: int) -> None:
        envelope = _envelope(self._operations[index])
        self._overtaking.add(index)
        while envelope in self._under_way and self._under_way[envelope][0] in self._overtaking:
            self._overtaking.remove(first := self._under_way.take(envelope))
            self._deliver(first)

    def _ready(self, index: int) -> None:
        """By way of the clock, so that a long chain needs no deep stack."""
        operation, begin_ns = self._operations[index], self._clock.now_ns
        if self._hold and len(messages := self._joined.pop(index, [])) > 1:
            self._clock.at(max(begin_ns, self._hold(messages)), partial(self._ready, index))
            return
        if operation.kind == "calc":
            cpu = operation.rank, operation.cpu
            begin_ns = max(begin_ns, self._cpu_free_ns[cpu])
            self._cpu_free_ns[cpu] = begin_ns + operation.amount
        self._clock.at(begin_ns, partial(self._begin, index))

    def _begin(self, index: int) -> None:
        operation = self._operations[index]
        self._release(self.trace.after_start.get(index, ()))
        if operation.kind == "calc":
            self._clock.at(self._clock.now_ns + operation.amount, partial(self._end, index))
        elif operation.kind == "recv":
            self._post(index)
        elif operation.peer == operation.rank:
            self._deliver(index)
            self._end(index)
        else:
            self._under_way.push(_envelope(operation), index)
            self._send(index)

    def _end(self, index: int, send: int | None = None) -> None:
        """`send` is the message that it has waited for."""
        if self._hold and send is not None:
            for later in self.trace.after_end.get(index, ()):
                self._joined[later].append((send, send != index))
        self.unended -= 1
        self.last_end_ns = self._clock.now_ns
        self._release(self.trace.after_end.get(index, ()))

    def _release(self, waiting: Iterable[int]) -> None:
        for index in waiting:
            self.waits[index] -= 1
            if not self.waits[index]:
                self._ready(index)

    def _post(self, receive: int) -> None:
        envelope = _envelope(self._operations[receive])
        while envelope in self._unexpected:
            if (send := self._unexpected.take(envelope)) not in self.receivers:
                return self._match(send, receive)
        self.turns[receive] = next(self._next_turn)
        return self._posted.push(envelope, receive)

    def _deliver(self, send: int) -> None:
        receiver, sender, tag = _envelope(self._operations[send])
        fitting = {
            (receiver, ANY if any_sender else sender, ANY if any_tag else tag)
            for any_sender, any_tag in self._wildcards
        }
        if posted := [envelope for envelope in fitting if envelope in self._posted]:
            receive = self._posted.take(min(posted, key=lambda each: self.turns[self._posted[each][0]]))
            del self.turns[receive]
            self._match(send, receive)
        else:
            for envelope in fitting:
                self._unexpected.push(envelope, send)

    def _match(self, send: int, receive: int) -> None:
        self.receivers[send] = receive
        self._end(receive, send)


def _envelope(operation: Operation) -> _Envelope:
    if operation.kind == "send":
        return operation.peer, operation.rank, operation.tag
    return operation.rank, operation.peer, operation.tag
