"""A captured connection, and what it says of its responder's set-up."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from mrcnic.addresses import Address
from mrcnic_model.lib.serial import PSN_MASK, signed
from mrcnic_model.wire import Packet, RcWrite, Reth, Write

MAX_REGION_BYTES = 1 << 62
HALF_MASK = 0xFFFF
_FULL_MEMBER = 0x8000


class Seen(NamedTuple):
    time_ns: int
    number: int
    """In its file, counted from 1 as Wireshark does."""
    frame: bytes
    packet: Packet


class Region(NamedTuple):
    address: int
    bytes: int


@dataclass
class Connection(ABC):
    """The requests from one address to one QP. Each transport has a subclass."""

    transport: ClassVar[str]
    title: ClassVar[str]
    reply_opcodes: ClassVar[Container[int]]
    endpoint_qp: ClassVar[int | None] = None
    """Where the requests go that belong to no QP."""

    requester: Address
    responder: Address
    qp: int
    requests: list[Seen]
    replies: list[Packet] = field(default_factory=list)
    """The captured responder's."""
    peer_qp: int | None = None

    @staticmethod
    @abstractmethod
    def takes(packet: Packet) -> bool:
        """Whether it is of this transport."""

    @classmethod
    @abstractmethod
    def peer_qps(cls, pair: Sequence[Self], packets: Sequence[Packet]) -> Mapping[int, int | None]:
        """For each QP that one host sends to, the QP that its replies go to. `packets` are as captured."""

    @abstractmethod
    def _own_settings(self, writes: Sequence[Packet], pkey: int, /) -> dict[str, int]:
        """`writes` are in the order of their PSNs."""

    def msns_before(self, settings: Mapping[str, int]) -> int:
        """How many messages the captured responder has counted that ours has not."""
        return 0

    @property
    def sound(self) -> list[Packet]:
        """The requests whose fields can be believed."""
        return [seen.packet for seen in self.requests if seen.packet.icrc_ok is not False]

    @property
    def writes(self) -> list[Packet]:
        return self.sound

    def settings(self) -> dict[str, int]:
        """The lowest PSN is taken for the first, and its message for the first message."""
        writes = self.writes
        origin = writes[0].bth.psn if writes else 0
        writes.sort(key=lambda packet: signed(packet.bth.psn - origin, PSN_MASK))
        pkey = next((packet.bth.pkey for packet in writes + self.sound), HALF_MASK)
        common = {"peer_qp": self.qp if self.peer_qp is None else self.peer_qp, "pkey": pkey | _FULL_MEMBER}
        return common | self._own_settings(writes, pkey)

    def regions(self) -> dict[int, Region]:
        targets = filter(None, map(target_of, self.sound))
        return spanning((target.r_key, target.va, target.dma_len) for target in targets)


def spanning(writes: Iterable[tuple[int, int, int]]) -> dict[int, Region]:
    """For each key, from the first to the last byte that is written with it."""
    spans: dict[int, tuple[int, int]] = {}
    for key, address, length in writes:
        start, stop = spans.get(key, (address, address))
        spans[key] = min(start, address), max(stop, address + length)
    return {
        key: Region(start, min(min(stop, 1 << 64) - start, MAX_REGION_BYTES))
        for key, (start, stop) in spans.items()
    }


def target_of(packet: Packet) -> Reth | None:
    """The bytes that a packet names, if any: in MRC its own, and in RC those of the message that it opens."""
    body = packet.body
    if isinstance(body, Write):
        return Reth(body.va, body.r_key, len(body.payload)) if body.payload else None
    return body.reth if isinstance(body, RcWrite) and body.reth and body.reth.dma_len else None
