"""The engine: the owners that all transports share, and the junctions that join any number to them."""

from collections.abc import Callable, Sequence

from mrcnic_hw.abi.commands import Op
from mrcnic_model.assembly import Assembly, receive_side
from mrcnic_model.lanes.transmit import Transmitter
from mrcnic_model.lib.junctions import Merge
from mrcnic_model.lib.owner import Queue, Shared
from mrcnic_model.messages import Command

from .dispatch import Dispatch
from .ledger import Ledger
from .replies import Replies
from .segmenter import Segmenter
from .transport import Transport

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
        outputs: dict[Callable[..., Transport], dict[str, Queue]] = {kind: {} for kind in kinds}
        for name, sink in _SINKS.items():
            users = [kind for kind in kinds if name in kind.outputs]
            merge = self.add(Merge(shared, f"merged_{name}", shared.queues[sink], len(users)))
            for kind, queue in zip(users, merge.queues, strict=True):
                outputs[kind][name] = queue
        self.transports = [make(shared, **queues) for make, queues in outputs.items()]
        for owner in (owner for transport in self.transports for owner in transport.owners.values()):
            self.add(owner)
        shared.transports = self.transports
        shared.serving = [self.transports[0]] * shared.config.qps
        self.ledger = self.add(Ledger(shared))
        self.add(Replies(shared))
        self.add(Segmenter(shared, lanes))

    def deliver(self, command: Command) -> None:
        """A `SET_QP` that disables a QP goes to every transport, so that all their tables get filled."""
        super().deliver(command)
        shared, op = self._shared, command.op
        if enables := op is Op.SET_QP and command.argument.enabled:
            shared.serving[command.index] = self.transports[shared.transport_of(command.argument)]
        elif op is Op.QUERY_QP:
            shared.report.clear()
        for_one = enables or op in (Op.FAIL_QP, Op.QUERY_QP)
        for transport in self.transports:
            if not for_one or transport is shared.serving[command.index]:
                transport.deliver(command)
