"""Holds back ACKs and receive completions until all earlier payload is in memory (MRC 6.3.2)."""

from dataclasses import dataclass, replace

from mrcnic_hw.abi.rings import Status
from mrcnic_model.lib.owner import NotPending, Owner, Sampled, Shared
from mrcnic_model.messages import Completion, Notice, Placed, Reply, Reset
from mrcnic_model.wire import Ack, Syndrome

_FATAL = (Syndrome.INVALID_REQUEST, Syndrome.REMOTE_ACCESS, Syndrome.REMOTE_OPERATION)


@dataclass(slots=True)
class Repeat:
    """The entry for a request to a QP that has failed. Its NAK, if it sent one, goes again by this path."""

    qp: int
    port: int
    entropy: int


class Ledger(Owner):
    KIND = "ledger"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._entries = shared.queues["ledger", "entry"]
        self._replies = shared.queues["replies", "ledger"]
        self._naks: dict[int, Reply] = {}
        """For each QP that has sent one, the NAK that failed it."""

    @property
    def ready(self) -> bool:
        """There is an entry, and it does not wait for the memory."""
        entries = self._entries
        return bool(entries) and (not isinstance(entries[0], Placed) or entries[0].write.answered)

    def on_entry(self, entry: Placed | Reply | Repeat | Completion | Notice | Reset, _: Sampled) -> None:
        if isinstance(entry, Placed):
            self._placed(entry)
        elif isinstance(entry, Reply):
            self._answer(entry)
        elif isinstance(entry, Repeat):
            if nak := self._naks.get(entry.qp):
                self._replies.append(replace(nak, port=entry.port, entropy=entry.entropy))
        elif isinstance(entry, Completion | Notice):
            if entry.qp in self._naks and isinstance(entry, Completion):
                entry.status, entry.length, entry.immediate = Status.FLUSHED, 0, 0
            self._shared.queues["completions", "receive"].append(entry)
        else:
            self._naks.pop(entry.qp, None)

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
            if write.qp not in self._naks:
                self._answer(entry.nak)
                self._shared.serving[write.qp].responder.put("unplaced", write.qp)
