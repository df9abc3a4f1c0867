"""The conformance rig on the RTL with its ports looped back, so that one of its QPs can write to another."""

from collections import Counter, defaultdict, deque

from mrcnic_firmware import Congestion, QpOptions, Status, Write
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.nic import nic_registers
from mrcnic_model import wire
from tests.conformance.frames import Frames
from tests.conformance.peer import FIRST_NUMBERS, PMTU
from tests.conformance.rig import REGION_BYTES, SOURCE, Rig

PORTS = (0, 1)
PORT_GBPS = 1.5
"""The lane carries 3.2 Gb/s at the rig's clock, so two full ports leave it less to spare than on a board."""
STEP_US = 2
GUARD = b"\xa5"
DROPS = [
    *(
        name
        for name in nic_registers(PROFILES["ecp5"]).counters
        if name.startswith("rx_") and name != "rx_frames"
    ),
    *("ghost_replies", "replies_dropped", "endpoint_dropped", "read_errors", "write_errors"),
]


class Loop(Rig):
    """A frame for the NIC's own address comes back on its port, as `fate` leaves it. Others go to `answers`.

    `expected` is what all of the memory should hold. `close` compares every byte but those of the CQs.
    """

    def __init__(self, **settings):
        super().__init__("rtl", **{"gbps": PORT_GBPS} | settings)
        self.fate = lambda frame: frame.packet
        self.looped, self.answers, self.done = Frames(), Frames(), defaultdict(list)
        self.frames_put, self._free_ns = 0, [0.0 for _ in PORTS]
        self.cq_bytes = self.source.address
        self.expected = bytearray(self.host.read_memory(0, len(self.host.memory)))
        self._write_memory, self.host.write_memory = self.host.write_memory, self._write_as_driver

    def _write_as_driver(self, address, data):
        self._write_memory(address, data)
        self.expect(address, data)

    def expect(self, address, data):
        self.expected[address : address + len(data)] = data

    def put(self, packet, port=0):
        frame = wire.encode(packet) if isinstance(packet, wire.Packet) else packet
        self.frames_put += 1
        on_the_wire_ns = (max(len(frame), 60) + 24) * self.byte_ns
        self._free_ns[port] = max(self._free_ns[port], self.now_ns) + on_the_wire_ns
        return super().put(frame, port)

    def has_room(self, port):
        """Whether the port would fall idle before the next step."""
        return self._free_ns[port] < self.now_ns + 1000 * STEP_US

    def step(self):
        for frame in self.run(STEP_US):
            if frame.eth_dst != self.nic.mac.to_bytes(6):
                self.answers.append(frame)
                continue
            self.looped.append(frame)
            if packet := self.fate(frame):
                self.put(packet, frame.port)
        for completion in self.cq.poll():
            self.done[completion.qp_number].append(completion)

    def until(self, condition, limit_us=5000):
        deadline_ns = self.now_ns + 1000 * limit_us
        while not condition():
            assert self.now_ns < deadline_ns, f"nothing came of it in {limit_us} us"
            self.step()

    def drain(self):
        """Until the last frame has been dealt with."""
        self.step()
        self.until(lambda: self.now_ns > max(self._free_ns) + 20_000)

    def outcomes(self, qp):
        return [(completion.wr_id, completion.status) for completion in self.done[qp.number]]

    def drops(self):
        """The counters of dropped frames that have moved."""
        counters = self.nic.counters()
        assert counters["rx_frames"] == self.frames_put
        return +Counter({name: counters[name] for name in DROPS})

    def close(self):
        try:
            memory, start = self.host.read_memory(0, len(self.expected)), self.cq_bytes
            if memory[start:] != self.expected[start:]:
                wrong = next(at for at in range(start, len(memory)) if memory[at] != self.expected[at])
                raise AssertionError(f"the byte at {wrong:#x} is not as it should be")
            assert self.host.stray_bytes == 0
        finally:
            super().close()


class Transfer:
    """Two QPs of the NIC, of which one writes to the other's `sink`."""

    def __init__(self, loop, *, source=None, **options):
        self.loop, self.source = loop, source or loop.source
        self.sink = loop.nic.allocate(self.source.size, remote_write=True)
        self.sink.write(GUARD * self.sink.size)
        usual = {"pmtu": PMTU, "timeout": 8, "reorder_window_ns": 30_000, "sack_bytes": 2048}
        options = QpOptions(
            **usual | {"congestion": Congestion(max_cwnd_bytes=8192)} | FIRST_NUMBERS | options
        )
        self.sender, self.receiver = (loop.nic.create_qp(loop.cq, options) for _ in range(2))
        self.connect()

    def connect(self):
        self.sender.connect(self.receiver.attributes)
        self.receiver.connect(self.sender.attributes)
        self.loop.sync()
        self.posted, self._immediates = 0, []

    @property
    def completed(self):
        return len(self.loop.done[self.sender.number])

    def post(self, length, start, end=None, *, immediate=True):
        """Write from that offset of the source to the offset `end` of the sink, by default the same."""
        end = start if end is None else end
        self.loop.until(lambda: self.sender.send_room and self.sender.immediate_room)
        if immediate:
            self.receiver.post_receives(self.posted)
            self._immediates.append((self.posted, length, Status.OK))
        local = {"local_address": self.source.address + start, "local_key": self.source.key}
        remote = {"remote_address": self.sink.address + end, "remote_key": self.sink.key}
        value = self.posted if immediate else None
        self.sender.post(Write(length=length, immediate=value, wr_id=self.posted, **local, **remote))
        self.loop.expect(self.sink.address + end, self.source.read(start, length))
        self.posted += 1

    def finish(self, **limit):
        """Each write completes once and in order at both ends, and by then its data is in place."""
        self.loop.until(lambda: self.completed >= self.posted, **limit)
        assert self.sink.read() == self.loop.expected[self.sink.address :][: self.sink.size]
        self.loop.drain()
        assert self.loop.outcomes(self.sender) == [(n, Status.OK) for n in range(self.posted)]
        received = self.loop.done[self.receiver.number]
        assert [(done.immediate, done.length, done.status) for done in received] == self._immediates


class Bystander(Transfer):
    """Keeps writing while a test does its worst to other QPs. Each message is checked as it completes."""

    LENGTH = 2 * PMTU + 89
    PLACES = REGION_BYTES // LENGTH

    def __init__(self, loop, **options):
        # A giant that is ahead of a packet on its cable must not be taken for a loss.
        super().__init__(loop, timeout=11, reorder_window_ns=500_000, **options)
        self._pending = deque()
        while not self.completed:
            self.step()

    def step(self):
        while len(self._pending) > self.posted - self.completed:
            start, end = self._pending.popleft()
            assert self.sink.read(end, self.LENGTH) == SOURCE[start : start + self.LENGTH]
        if len(self._pending) < 3:
            self._pending.append((self.posted, self.posted % self.PLACES * self.LENGTH))
            self.post(self.LENGTH, *self._pending[-1])
        self.loop.step()

    def suffer(self, frames, *, line_rate=False):
        """Put each frame on both ports: one a step, or with no idle time. Returns the messages completed."""
        before, waiting = self.completed, [deque(frames) for _ in PORTS]
        while any(waiting):
            for port, queue in enumerate(waiting):
                while queue and self.loop.has_room(port):
                    self.loop.put(queue.popleft(), port)
                    if not line_rate:
                        break
            self.step()
        return self.completed - before

    def wait(self, condition):
        deadline_ns = self.loop.now_ns + 1e6
        while not condition():
            assert self.loop.now_ns < deadline_ns
            self.step()

    def assert_unharmed(self):
        """Not even one packet had to be sent again."""
        self.finish()
        assert set(self.loop.looped.writes.each("port", "rtx")) == {(port, 0) for port in PORTS}
