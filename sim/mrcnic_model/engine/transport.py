"""What the engine asks of a transport. docs/guide/transports.md says how to write one."""

from typing import Any, ClassVar

from mrcnic_hw.abi.records import Register
from mrcnic_model.assembly import Assembly
from mrcnic_model.lanes.format import Format
from mrcnic_model.lanes.transmit import Transmitter
from mrcnic_model.lib.owner import Owner, Queue, Sampled
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Wqe


class Sender(Assembly):
    """It is made from the `Shared` and, by keyword, a queue for each of its `outputs`.

    Of the commands that an owner asks for, it is spared those that enable, fail or query another's QP.
    """

    outputs: ClassVar[tuple[str, ...]] = ("packets", "retirements", "entries")
    """It may also have `replies`, which need not wait in the ledger, and `events`."""
    requester: Owner
    """A `Requesting`, with the sources `reply` and `lane` too."""
    gated: set[tuple[str, str]]
    """The owners and sources whose inputs wait for room. A NIC that runs by itself leaves them to `send`."""

    def send(self, sampled: Sampled, lanes: list[Transmitter]) -> bool:
        """Take one gated input, if any can be taken."""
        raise NotImplementedError


class Transport(Sender):
    headers: ClassVar[type[Format[Any]]]
    """Its frames, for the lanes."""
    context: ClassVar[Register | None] = None
    """What `SET_QP` takes for it besides `QP_CONTEXT`. A QP's `context` has the fields of both."""
    core: ClassVar[type[Sender] | None] = None
    """What sends for it, and for all others that name the same. It is given that after the `Shared`."""
    responder: Owner

    def doors(self) -> dict[str, Queue]:
        """Where the engine puts each `reply` and `request`, and all else that a `Responding` takes."""
        return {name: queue for name, (queue, _) in self.responder.inputs.items()} | self.own_doors()

    def own_doors(self) -> dict[str, Queue]:
        """Those that are not the responder's."""
        return {"reply": self.requester.inputs["reply"][0]}

    def complete(self, wqe: Wqe, context: Fields) -> None:
        """If its contexts open in band: add what only it knows of a WQE, as the intake takes that."""

    def watch_ports(self, links_up: int) -> None:
        """A NIC that runs by itself calls this whenever a carrier or a pause may have changed."""
