"""A link option that is its own peer, through a cable that a test may spoil, in lock step with the model."""

from collections import Counter, deque

from mrcnic.checks import Mismatch
from mrcnic.checks.lockstep.link import LinkChecker
from mrcnic.checks.pins import events
from mrcnic.testbench.trace import Record, Trace
from mrcnic_hw.abi.blocks import RegisterMap
from mrcnic_model.link.ends import Ends
from mrcnic_model.wire import BadFrame

TICK_CYCLES = 8


class Looped:
    """`spoil` gives the frames that arrive for one that is sent. `wire` has those, and `got` the core's."""

    def __init__(self, bench, block, *, delay_cycles, stall=0.0, gaps=0.0, core=None):
        self.bench, self.spoil, self.wire, self.got = bench, lambda frame: [frame], [], []
        self.core, self.sink = bench.source("from_core"), bench.sink("to_mac", stall)
        self.counts, self._delay_cycles = Counter(), delay_cycles
        self._block, self._source, self._flying = block, bench.source("from_mac", gaps), deque()
        self._passed, self._to_core, self._beats = deque(), bench.sink("to_core"), []
        self._leaving = b""
        self._expected = dict.fromkeys(block.counters, 0)
        self.ends = Ends(1, RegisterMap("end", [], {}, [block]), self._expected, core)
        layouts = {name: tap.layout for name, tap in bench.pinout.taps.items()}
        self.checker = LinkChecker(self.ends, layouts, lambda *what: Mismatch("end", bench.cycle, *what))
        trace = Trace(bench)
        trace.watchers += [
            trace.frames_in(bench.port("from_mac"), 0),
            trace.taps([bench.tap_port(name) for name in layouts]),
            trace.frames_out(bench.port("to_mac"), 0),
        ]
        trace.listeners.append(self._step)
        bench.set("carrier", 1)
        bench.add(self)

    def write(self, register, pin=None, /, **fields):
        self.bench.set(pin or register.name, register.unpack(register.pack(**fields)))
        self.ends.write_register(register.offset, register.pack(**fields))

    def tick(self, cycle):
        self.bench.set("tick", cycle % TICK_CYCLES == 0)
        self.counts.update({name: self.bench.get(f"count_{name}") for name in self._block.counters})
        while self._flying and self._flying[0][0] <= cycle:
            self._source.send_frame(self._flying.popleft()[1])
        port = self._to_core.port
        for beat in self._to_core.items:
            self._beats.append(port.bytes_of(beat))
            if beat["last"]:
                self.got.append((BadFrame if beat["user"] else bytes)(b"".join(self._beats)))
                self._beats.clear()
        self._to_core.items.clear()
        if self.sink.port.fires():
            self._leaving += port.bytes_of(beat := self.sink.port.item())
            if beat["last"]:
                self.wire.append(self._leaving)
                self._flying += [(cycle + self._delay_cycles, each) for each in self.spoil(self._leaving)]
                self._leaving = b""

    def _step(self, event):
        if isinstance(event, Record):
            self.checker.handlers[event.name](event.bits)
        elif isinstance(event, events.FrameOut):
            self.checker.frame_out(0, event.frame)
        elif inner := self.checker.frame_in(0, event.frame):
            self._passed.append(inner)

    async def rest(self):
        """Wait until nothing moves. The model must agree on that, the counters and the core's frames."""
        quiet = 0
        while quiet < 4:
            await self.bench.cycles(1)
            moving = self.bench.get("busy") or self._flying or not (self.core.idle and self._source.idle)
            quiet = 0 if moving else quiet + 1
        assert self.checker.pending() == [] and +self.counts == +Counter(self._expected)
        assert [(type(each), each) for each in self.got] == [(type(each), each) for each in self._passed]

    async def carry(self, frames):
        """The sound frames that the core gets."""
        before = len(self.got)
        for frame in frames:
            self.core.send_frame(frame)
        await self.rest()
        return [frame for frame in self.got[before:] if not isinstance(frame, BadFrame)]
