"""Regions, the payload that may be placed in them, and how much of it waits in the NIC."""

from collections import defaultdict, deque
from dataclasses import dataclass

from .blocks import Blocks
from .events import MemoryRead, MemoryWrite, Nic, RegionAdded
from .frames import Arrival
from .violation import Breach, Rule

_PADDING_BYTES = 128
"""What a NIC may add to a frame or a burst as it stores it."""
_SHOWN_WRITES = 16

Piece = tuple[int, int, int]
"""The bus address, length and hash of as much payload as one burst places."""


class Backlog:
    """An upper bound on what the NIC holds of the frames that it has received.

    A port disposes of its frames in order. Each weighs its share of the port's bytes or of its packets,
    whichever is more, and its *place* is the weight of all those before it.
    """

    def __init__(self, nic: Nic) -> None:
        self._nic = nic
        self._entered, self._left = [0] * nic.ports, [0] * nic.ports
        self.left = 0
        """The weight of the frames that have surely gone."""

    def enter(self, port: int, length: int) -> int:
        """Return the frame's place."""
        nic, place = self._nic, self._entered[port]
        self._entered[port] += max((length + _PADDING_BYTES) * nic.buffer_packets, nic.buffer_bytes)
        return place

    def leave(self, port: int, place: int) -> None:
        if place > self._left[port]:
            self.left += place - self._left[port]
            self._left[port] = place

    def empty(self) -> None:
        self._left, self.left = list(self._entered), sum(self._entered)

    def fullness(self, left: int) -> float:
        """The most of one port's room that can have been in use since `left` was read."""
        return (sum(self._entered) - left) / (self._nic.buffer_bytes * self._nic.buffer_packets)


@dataclass(slots=True)
class Tally:
    """No pin shows which of several equal pieces a burst places, so they are counted together."""

    piece: Piece
    port: int
    place: int
    due: int = 0
    written: int = 0


@dataclass(slots=True)
class Payload:
    arrival: Arrival
    pd: int
    key: int
    address: int
    data: bytes
    tallies: list[Tally] | None = None
    """None while no region takes it."""

    @property
    def written(self) -> bool:
        return self.tallies is not None and all(tally.written for tally in self.tallies)

    @property
    def surely_written(self) -> bool:
        """Even if other payloads have equal pieces."""
        return self.tallies is not None and all(tally.written >= tally.due for tally in self.tallies)

    def came_by(self, port: int) -> None:
        """If the same bytes wait at two ports, their placement says nothing of either's backlog."""
        for tally in self.tallies or ():
            if tally.port != port:
                tally.place = 0


class Memory:
    def __init__(self, nic: Nic) -> None:
        self.regions: dict[int, RegionAdded] = {}
        self.backlog, self.blocks = Backlog(nic), Blocks(nic)
        self.writes = self.refusals = 0
        self._nic = nic
        self._tallies: dict[Piece, Tally] = {}
        self._homeless: deque[Payload] = deque(maxlen=2 * nic.ports * nic.buffer_packets)
        self._last_writes: deque[MemoryWrite] = deque(maxlen=_SHOWN_WRITES)
        self._reads: dict[int, deque[MemoryRead]] = defaultdict(deque)
        self._read_bytes: dict[int, int] = defaultdict(int)

    def add_region(self, region: RegionAdded) -> None:
        """A packet that is already inside the NIC may find it."""
        self.regions[region.key] = region
        for payload in list(self._homeless):
            if payload.key == region.key and payload.tallies is None:
                self.expect(payload)

    def expect(self, payload: Payload) -> None:
        """Allow it to be placed, if its key, protection domain and bounds are right (MRC 6.2.2.2)."""
        region, data = self.regions.get(payload.key), payload.data
        if not data:
            payload.tallies = []
        elif (
            region
            and region.remote_write
            and region.pd == payload.pd
            and region.start <= payload.address <= region.start + region.size - len(data)
        ):
            port, payload.tallies = payload.arrival.event.port, []
            for piece in self._pieces(region.bus_address + payload.address - region.start, data):
                if not (tally := self._tallies.get(piece)):
                    tally = self._tallies[piece] = Tally(piece, port, payload.arrival.place)
                tally.due += 1
                payload.tallies.append(tally)
            payload.came_by(port)
        else:
            self._homeless.append(payload)

    def settle(self, payload: Payload) -> None:
        """It has been written, and may not be again."""
        for tally in payload.tallies or ():
            tally.due -= 1
            tally.written -= 1
            if not tally.due:
                del self._tallies[tally.piece]

    def write(self, write: MemoryWrite) -> None:
        self.writes += 1
        self.refusals += write.error
        for piece in self._pieces(write.address, write.data):
            tally = self._tallies.get(piece)
            if not tally or tally.written == tally.due:
                raise self._stray(write)
            tally.written += not write.error
            self.backlog.leave(tally.port, tally.place)
        self._last_writes.append(write)

    def read(self, read: MemoryRead) -> None:
        """Keep as much of each bus's data as can still be inside the NIC."""
        reads = self._reads[read.bus]
        reads.append(read)
        kept = self._read_bytes[read.bus] + len(read.data)
        while kept > 4 * self._nic.buffer_bytes:
            kept -= len(reads.popleft().data)
        self._read_bytes[read.bus] = kept

    def gave(self, key: int, address: int, data: bytes) -> bool:
        """Whether the NIC has lately read these very bytes from there."""
        if not (region := self.regions.get(key)):
            return True  # Software has taken the region away, so its bus address is not known.
        for reads in self._reads.values():
            at, rest = region.bus_address + address - region.start, data
            for read in reads:
                part = read.data[at - read.address :][: len(rest)] if at >= read.address else b""
                if rest.startswith(part):
                    at, rest = at + len(part), rest[len(part) :]
            if not rest:
                return True
        return False

    def _pieces(self, address: int, data: bytes) -> list[Piece]:
        pieces, start, size = [], 0, self._nic.burst_bytes
        while start < len(data):
            part = data[start : start + size - (address + start) % size]
            pieces.append((address + start, len(part), hash(part)))
            start += len(part)
        return pieces

    def _stray(self, write: MemoryWrite) -> Breach:
        for payload in reversed(self._homeless):
            if payload.tallies is None and write.data in payload.data:
                what = "no region admits this packet's key, protection domain and bounds"
                return Breach(Rule.REGION, what, payload.arrival.event, write)
        starts = ((write.address - each.bus_address, each) for each in self.regions.values())
        if not any(each.remote_write and 0 <= start <= each.size - len(write.data) for start, each in starts):
            return Breach(Rule.REGION, "no region that a peer may write holds these bytes", write)
        earlier = [other for other in self._last_writes if other.address == write.address]
        what = "no packet that is still to be placed has these bytes for this address"
        return Breach(Rule.ONCE, what, *earlier[-1:], write)
