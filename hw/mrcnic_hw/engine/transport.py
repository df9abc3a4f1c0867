"""What the engine asks of a transport. docs/guide/transports.md says how to write one."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from amaranth.hdl import Module
from amaranth.lib import stream, wiring

from mrcnic_hw.abi.records import Register
from mrcnic_hw.assembly import Assembly, Surroundings
from mrcnic_hw.lanes.format import Format
from mrcnic_hw.lib.layout import copy_fields


class Controllers(Protocol):
    def join(
        self, m: Module, around: Surroundings, signals: stream.Interface, answers: stream.Interface
    ) -> None: ...


def join_requester(
    m: Module, around: Surroundings, requester: wiring.Component, congestion: Controllers
) -> None:
    congestion.join(m, around, requester.signals, requester.answers)
    m.d.comb += [requester.time.eq(around.time), requester.enabled.eq(around.registers.control.enabled)]


class Transport(Assembly):
    """It adds its blocks and sets the attributes below as it is made, and joins its blocks in `join`.

    Of the commands that a block asks for, it is spared those that enable, fail or query another's QP.
    """

    headers: ClassVar[Format]
    """Its frames, for the lanes."""
    context: ClassVar[Register | None] = None
    """What `SET_QP` takes for it besides `QP_CONTEXT`."""

    requester: wiring.Component
    """With the members of `engine.requesting`."""
    core: Any = None
    """An assembly that has its requester, if others may share that. It has `join` and `events`."""
    heard: stream.Interface
    """Where its replies go from the dispatch."""
    responder: Any
    """With those of `engine.responding`."""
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
    """For packets of no QP: `packets` in; `addresses`, `lanes` and `events` out. Only one may have one."""

    def join(self, m: Module, around: Surroundings) -> None:
        """Its blocks to each other, and to the registers that they read."""
        raise NotImplementedError

    def report(self, registers: wiring.PureInterface) -> list:
        """Statements that show the QP last queried, which apply if that was this transport's."""
        return [copy_fields(registers.report, half.report) for half in (self.requester, self.responder)]
