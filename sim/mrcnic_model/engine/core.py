"""The engine: the owners that all transports share, and the junctions that join any number to them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mrcnic_hw.abi.commands import Op
from mrcnic_model.assembly import Assembly, receive_side
from mrcnic_model.lanes.transmit import Transmitter
from mrcnic_model.lib.junctions import Merge
from mrcnic_model.lib.owner import Ends, Queue, Shared
from mrcnic_model.messages import Command

from .dispatch import Dispatch
from .ledger import Ledger
from .replies import Replies
from .segmenter import Segmenter
from .transport import Sender, Transport

_SINKS = {
    "packets": ("segmenter", "packet"),
    "retirements": ("completer", "retire"),
    "entries": ("ledger", "entry"),
    "replies": ("replies", "responder"),
    "events": ("completions", "paths"),
}
"""The owner and source that take each of the transports' outputs."""


class Engine(Assembly):
    """It makes its transports, and takes their owners among its own."""

    def __init__(self, shared: Shared, kinds: Sequence[type[Transport]], lanes: list[Transmitter]) -> None:
        super().__init__()
        self._shared = shared
        self.add(Dispatch(shared, [kind.headers.has_nacks for kind in kinds]), receive_side(Op.SET_REGION))
        parts = list(dict.fromkeys(part for kind in kinds for part in (kind.core, kind) if part))
        outputs: dict[type[Sender], dict[str, Queue]] = {part: {} for part in parts}
        for name, sink in _SINKS.items():
            users = [part for part in parts if name in part.outputs]
            merge = self.add(Merge(shared, f"merged_{name}", shared.queues[sink], len(users)))
            for part, queue in zip(users, merge.queues, strict=True):
                outputs[part][name] = queue
        made: dict[type[Sender], Any] = {}
        for part in parts:
            make: Callable[..., Sender] = part
            if not issubclass(part, Transport):
                made[part] = make(shared, sum(kind.core is part for kind in kinds), **outputs[part])
            else:
                made[part] = make(shared, *([made[part.core]] if part.core else []), **outputs[part])
        self._parts: dict[type[Sender], Sender] = made
        self.transports: list[Transport] = [made[kind] for kind in kinds]
        self.senders = list(dict.fromkeys(self._parts[kind.core or kind] for kind in kinds))
        for owner in (owner for each in self._parts.values() for owner in each.owners.values()):
            self.add(owner)
        shared.transports = [Ends(each.requester, each.doors(), each.complete) for each in self.transports]
        shared.serving = [shared.transports[0]] * shared.config.qps
        self.ledger = self.add(Ledger(shared))
        self.add(Replies(shared))
        self.add(Segmenter(shared, lanes))

    def deliver(self, command: Command) -> None:
        """A `SET_QP` that disables a QP goes to every transport, so that all their tables get filled."""
        super().deliver(command)
        shared, op = self._shared, command.op
        if enables := op is Op.SET_QP and command.argument.enabled:
            shared.serving[command.index] = shared.transports[shared.transport_of(command.argument)]
        elif op is Op.QUERY_QP:
            shared.report.clear()
        told: Iterable[type[Sender] | None] = self._parts
        if enables or op in (Op.FAIL_QP, Op.QUERY_QP):
            kind = type(self.transports[shared.transports.index(shared.serving[command.index])])
            told = kind.core, kind
        for part in told:
            if part is not None:
                self._parts[part].deliver(command)
