"""What a transport tells the lanes. docs/design/lanes.md says how to write one."""

from abc import ABC, abstractmethod
from typing import Generic

from mrcnic_model.lib.owner import Shared
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Addressed, APacket, Arrival, EndpointPacket, Reply, Request
from mrcnic_model.wire import Envelope, Frame, Tail


class Format(ABC, Generic[APacket]):
    """To send, it is given a frame's `Envelope`, in which it sets the DSCP and ECN, and the QP's context."""

    takes_back = False
    """Its requester can go back to a request. So one that is paused is returned, and does not wait."""
    has_endpoint = False
    """Endpoint packets, which belong to no QP, are in this format."""
    has_nacks = False

    def __init__(self, shared: Shared) -> None:
        self._shared, self._registers = shared, shared.registers

    @property
    @abstractmethod
    def udp_port(self) -> int: ...

    @property
    def protocol(self) -> int | None:
        """The IP protocol of its packets that have an entropy header in the place of UDP's, if any do."""
        return None

    @abstractmethod
    def admits(self, frame: bytes, start: int) -> bool:
        """Whether the UDP payload that starts there starts like one of its packets."""

    @abstractmethod
    def parse(self, frame: bytes, tail: Tail | None) -> APacket | str:
        """The packet in a frame that it admits, or the name of the counter for its drop.

        With a `tail`, `frame` is only the headers.
        """

    @abstractmethod
    def encode(self, packet: APacket) -> bytes | Frame: ...

    @abstractmethod
    def describe(self, arrival: Arrival[APacket]) -> None:
        """Fill in what its own headers say."""

    @abstractmethod
    def request(self, request: Request, envelope: Envelope, context: Fields, time: int) -> APacket: ...

    def reply(self, reply: Reply, envelope: Envelope, context: Fields, time: int) -> APacket:
        """That of a QP. A format has either this or `answer`."""
        raise NotImplementedError

    def answer(self, reply: Addressed, envelope: Envelope, time: int) -> APacket:
        raise NotImplementedError

    def endpoint(
        self, packet: EndpointPacket, envelope: Envelope, context: Fields | None, time: int
    ) -> APacket:
        """A stranger has no context."""
        raise NotImplementedError
