"""Holds back ACKs and receive completions until all earlier payload is in memory (MRC 6.3.2)."""

from dataclasses import dataclass, replace

from mrcnic_hw.abi.rings import Status
from mrcnic_model.lib.owner import NotPending, Owner, Sampled, Shared
from mrcnic_model.messages import Addressed, Completion, Notice, Placed, Reply, Reset
from mrcnic_model.wire import Ack, Syndrome

_FATAL = (Syndrome.INVALID_REQUEST, Syndrome.REMOTE_ACCESS, Syndrome.REMOTE_OPERATION)


@dataclass(slots=True)
class Repeat:
    """The entry for a request to a QP that has failed. Its NAK, if it sent one, goes again by this path."""

    qp: int
    port: int
    entropy: int


Entry = Placed | Reply | Addressed | Repeat | Completion | Notice | Reset


class Ledger(Owner):
    KIND = "ledger"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self.entries = shared.queues["ledger", "entry"]
        self._replies = shared.queues["replies", "ledger"]
        self._naks: dict[int, Reply] = {}
        """For each QP that has sent one, the NAK that failed it."""
        self._spoiled: set[int] = set()
        """The contexts, opened in band, of which the memory has refused a payload."""

    @property
    def ready(self) -> bool:
        """There is an entry, and it does not wait for the memory."""
        if not self.entries.size:
            return False
        entry = self.entries[0]
        return not isinstance(entry, Placed) or entry.write.answered

    def on_entry(self, entry: Entry, _: Sampled) -> None:
        if isinstance(entry, Placed):
            self._placed(entry)
        elif isinstance(entry, Reply):
            self._answer(entry)
        elif isinstance(entry, Addressed):
            entry.spoiled = entry.context in self._spoiled
            self._replies.append(entry)
        elif isinstance(entry, Repeat):
            if nak := self._naks.get(entry.qp):
                self._replies.append(replace(nak, port=entry.port, entropy=entry.entropy))
        elif isinstance(entry, Completion | Notice):
            if isinstance(entry, Completion) and self._is_flushed(entry):
                entry.status, entry.length, entry.immediate = Status.FLUSHED, 0, 0
            self._shared.queues["completions", "receive"].append(entry)
        elif entry.in_band:
            self._spoiled.discard(entry.qp)
        else:
            self._naks.pop(entry.qp, None)

    def _is_flushed(self, entry: Completion) -> bool:
        return entry.qp in self._naks if entry.context is None else entry.context in self._spoiled

    def _answer(self, reply: Reply) -> None:
        if reply.qp not in self._naks:
            self._replies.append(reply)
            if isinstance(reply.body, Ack) and reply.body.syndrome in _FATAL:
                self._naks[reply.qp] = reply

    def _placed(self, entry: Placed) -> None:
        write = entry.write
        if not write.answered:
            raise NotPending("waiting for the memory's write response")
        if write.error:
            self._counters["write_errors"] += 1
            if isinstance(entry.nak, int):
                self._spoiled.add(entry.nak)
            elif write.qp not in self._naks:
                self._answer(entry.nak)
                self._shared.serving[write.qp].doors["unplaced"].append(write.qp)
