"""One UET endpoint of a case: the writes that it posts, and the promise that each of them must keep."""

from dataclasses import dataclass, replace

from mrcnic_firmware import QueueFull, Sent, Status

from .failure import BrokenPromise
from .settings import coin

REGION_BYTES = 40_000
_MOST_PENDING = 24


@dataclass(slots=True)
class _Work:
    offset: int
    data: bytes
    is_bad: bool
    status: Status | None = None


class Party:
    """Writes go in bursts to consecutive places of the peer's `sink`. Its contexts close between them.

    If it is `forged`, its frames are tampered with, so that its data and statuses may be anything.
    """

    def __init__(self, random, mix, nic, endpoint, bins, *, forged):
        self._random, self._mix, self.nic, self.endpoint, self._bins = random, mix, nic, endpoint, bins
        self.forged, self.peer, self.other_keys = forged, self, []
        self._data, self.expected = random.randbytes(REGION_BYTES), bytearray(random.randbytes(REGION_BYTES))
        self._source = endpoint.allocate(REGION_BYTES)
        self.sink = endpoint.allocate(REGION_BYTES, remote_write=True)
        self._source.write(self._data)
        self.sink.write(self.expected)
        self.pending, self._due, self._lap = {}, {}, []
        self._cursor = self._wr_id = self._next_burst_ns = 0
        self._bad_share, self._long_share = random.choice([0, 0.03, 0.3]), random.choice([0.05, 0.3, 0.8])

    def post(self, now_ns):
        random = self._random
        if now_ns < self._next_burst_ns or len(self.pending) > random.choice([0] * 9 + [_MOST_PENDING]):
            return
        self._next_burst_ns = now_ns + self._mix.rtt_ns * random.choice([0, 1, 3, 8])
        address = replace(
            self.peer.endpoint.address, ip=random.choice([self.peer.nic.ipv4, self.peer.nic.ipv6])
        )
        try:
            for _ in range(random.choice([1, 1, 3, _MOST_PENDING])):
                self._write(address)
        except QueueFull:
            pass

    def _write(self, address):
        random, pmtu = self._random, self._mix.pmtu
        length = random.randrange(
            12 * pmtu if coin(random, self._long_share) else random.choice([2, pmtu + 2])
        )
        if self._cursor + length > REGION_BYTES:
            if self.pending or (self._due and not self.forged):
                return
            self.end_lap()
        start = random.randint(0, REGION_BYTES - length)
        place = {"to": address, "key": self.peer.sink.key, "offset": self._cursor}
        if is_bad := bool(length) and coin(random, self._bad_share):
            faults = [{"to": replace(address, **{name: 77})} for name in ("pid", "index", "generation")]
            faults += [{"key": random.choice(self.peer.other_keys)}, {"offset": REGION_BYTES - length + 1}]
            place |= random.choice(faults)
        header_data = random.getrandbits(40) << 24 | self._wr_id if coin(random) else None
        own = {"source_offset": start, "length": length, "header_data": header_data, "wr_id": self._wr_id}
        self.endpoint.write(source=self._source, **place, **own)
        self._lap.append(work := _Work(self._cursor, self._data[start : start + length], is_bad))
        self.pending[self._wr_id] = work
        if header_data is not None and not is_bad:
            self._due[header_data] = work
        self._cursor, self._wr_id = self._cursor + length, self._wr_id + 1

    def poll(self):
        """Return whether any write has completed."""
        done = self.endpoint.poll()
        for each in done:
            if isinstance(each, Sent):
                self._sent(self.pending.pop(each.wr_id), each.status)
            elif not self.forged:
                work = self.peer._due.pop(each.header_data, None)
                self._require(work and each.status is Status.OK, f"is told of {each}, which is not due")
                wanted = self.peer.endpoint.initiator, len(work.data)
                self._require((each.initiator, each.length) == wanted, f"misreports {each}")
                self.peer._require_placed(work)
        return any(isinstance(each, Sent) for each in done)

    def _sent(self, work, status):
        work.status = status
        self._bins["UET", f"write {status.name}"] += 1
        if not self.forged:
            wanted = Status.REMOTE_ACCESS_ERROR if work.is_bad else Status.OK
            self._require(status is wanted, f"has a write that ends as {status.name}, not {wanted.name}")
            if not work.is_bad:
                self._require_placed(work)

    def end_lap(self):
        """All of it has completed. No other byte of the sink may have changed."""
        peer = self.peer
        for work in self._lap:
            if not work.is_bad:
                peer.expected[work.offset : work.offset + len(work.data)] = work.data
        if not self.forged:
            self._require(not self._due, "has header data that was never delivered")
            self._require(peer.sink.read() == peer.expected, "finds its peer's sink not as it should be")
        self._lap, self._cursor = [], 0

    def _require_placed(self, work):
        placed = self.peer.sink.read(work.offset, len(work.data))
        self._require(placed == work.data, "has a write that is reported done, and its data is not in place")

    def _require(self, condition, complaint):
        if not condition:
            raise BrokenPromise(f"job {self.endpoint.job} at {self.nic.ipv4} {complaint}")
