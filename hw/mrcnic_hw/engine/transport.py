"""What the engine asks of a transport. docs/transports.md says how to write one."""

from collections.abc import Sequence
from typing import ClassVar

from amaranth.hdl import Module
from amaranth.lib import stream, wiring

from mrcnic_hw.assembly import Assembly, Surroundings
from mrcnic_hw.lanes.format import Format
from mrcnic_hw.lib.layout import copy_fields


class Transport(Assembly):
    """It adds its blocks and sets the attributes below as it is made, and joins its blocks in `join`.

    Of the commands that a block asks for, it is spared those that enable, fail or query another's QP.
    """

    headers: ClassVar[Format]
    """Its frames, for the lanes."""

    requester: wiring.Component
    """With the streams `outlines`, `posted`, `replies` and `failed` in, `retirements` and `failures` out."""
    responder: wiring.Component
    """With those of `engine.responder.members`."""
    packets: stream.Interface
    """Of `Messages.routed_packet`, for the segmenter."""
    unsent: Sequence[stream.Interface]
    """For each port, where the requests go that its lane has not sent."""
    replies: stream.Interface | None = None
    """Of `Messages.routed_reply`: those that need not wait in the ledger."""
    events: stream.Interface | None = None
    """Of `Messages.event`."""
    regions: wiring.PureInterface | None = None
    """A `RegionPort`, if its responder checks an access that the packet does not name."""
    endpoint: wiring.Component | None = None
    """For packets of no QP, with `packets` in, `lanes` and `events` out. Only one transport may have one."""

    def join(self, m: Module, around: Surroundings) -> None:
        wiring.connect(m, self.requester.failures, self.responder.failed)
        wiring.connect(m, self.responder.failures, self.requester.failed)

    def report(self, registers: wiring.PureInterface) -> list:
        """Statements that show the QP last queried, which apply if that was this transport's."""
        return [copy_fields(registers.report, half.report) for half in (self.requester, self.responder)]
