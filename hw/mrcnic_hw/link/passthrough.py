"""The pass-through port, by which a host's own network stack shares a port with the NIC."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.link.queue import FrameQueue
from mrcnic_hw.messages import counters

VERDICT_CYCLES = 12
"""The longest that a lane may take from a frame's last beat to its verdict."""
OWN_BEATS_PER_HOST_BEAT = 15
"""While both have frames to send."""
_WAITING_BEATS = 16
_PAUSE_CYCLES = 3
"""More than a lane with work to do leaves between two frames."""


def _queue(config: NicConfig, *, waits: bool) -> FrameQueue:
    return FrameQueue(config.data_bits, config.passthrough_bytes // config.data_bytes, waits=waits)


class PassOut(wiring.Component):
    """Copy every frame that arrives, and give the host those that the lane finds foreign.

    Each last beat waits for its verdict, so a frame of the NIC's own takes no room once it has been judged.
    A foreign frame is offered four cycles after its verdict, or dropped if the queue has no room for it.

    Members
    -------
    frames : In(stream.Signature(Beat))
        Always ready.
    foreign : In(stream.Signature(1))
        For each frame, within `VERDICT_CYCLES` of its last beat. Always ready.
    host : Out(stream.Signature(Beat))
    count : Out, one member per counter
    busy : Out
        Low while frames only wait for the host.
    """

    def __init__(self, config: NicConfig, port: int = 0) -> None:
        self._config = config
        self._tap = Tap.of({"room": 1})
        self.taps = {f"pass_out{port}": self._tap}
        frames = stream.Signature(Beat(config.data_bits))
        super().__init__(
            {
                "frames": In(frames),
                "foreign": In(stream.Signature(1)),
                "host": Out(frames),
                "count": counters("pass_received", "pass_overflows"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.beats = beats = Fifo(self.frames.payload.shape(), _WAITING_BEATS)
        m.submodules.verdicts = verdicts = Fifo(1, _WAITING_BEATS)
        m.submodules.queue = queue = _queue(self._config, waits=False)
        ending = beats.o.valid & beats.o.p.last & verdicts.o.valid
        m.d.comb += [
            *forward(self.frames, beats.i),
            *forward(self.foreign, verdicts.i),
            beats.o.ready.eq(~beats.o.p.last | verdicts.o.valid),
            verdicts.o.ready.eq(ending),
            queue.i.payload.eq(beats.o.payload),
            queue.i.valid.eq(beats.o.valid & beats.o.ready),
            queue.wanted.eq(verdicts.o.payload),
            # A RAM's output is unknown until it is first read, and no port of the NIC may be.
            self.host.payload.eq(Mux(queue.o.valid, queue.o.payload, 0)),
            self.host.valid.eq(queue.o.valid),
            queue.o.ready.eq(self.host.ready),
            *self._tap.report(ending & queue.wanted, room=queue.fits),
            self.count.pass_received.eq(self._tap.valid & queue.fits),
            self.count.pass_overflows.eq(self._tap.valid & ~queue.fits),
            self.busy.eq(~beats.empty | self.host.valid & self.host.ready),
        ]
        return m


class PassIn(wiring.Component):
    """Send the host's frames between the NIC's own, each once it is whole, so no stall reaches the port.

    The NIC's frames pass with no latency. After a frame of the host's they have the port for
    `OWN_BEATS_PER_HOST_BEAT` times as many beats, or until they pause. A full queue holds the host up, and a
    frame that is longer than the queue is dropped.

    Members
    -------
    own, host : In(stream.Signature(Beat))
    frames : Out(stream.Signature(Beat))
    count : Out, one member per counter
    busy : Out
    """

    def __init__(self, config: NicConfig, port: int = 0) -> None:
        self._config = config
        self._tap = Tap.of({"unused": 1})
        self.taps = {f"pass_in{port}": self._tap}
        frames = stream.Signature(Beat(config.data_bits))
        super().__init__(
            {
                "own": In(frames),
                "host": In(frames),
                "frames": Out(frames),
                "count": counters("pass_sent", "pass_too_long"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, own = self._config, self.own
        m.submodules.queue = queue = _queue(config, waits=True)
        hosts_turn, inside, idle = Signal(), Signal(), Signal(range(_PAUSE_CYCLES + 1))
        m.d.comb += [
            *forward(self.host, queue.i),
            queue.wanted.eq(1),
            self.count.pass_too_long.eq(self.host.valid & self.host.ready & self.host.p.last & ~queue.fits),
            self.count.pass_sent.eq(queue.o.valid & queue.o.ready & ~inside),
            self._tap.valid.eq(self.count.pass_sent),
            self.busy.eq(self.host.valid | queue.o.valid),
        ]

        owed = Signal(range(OWN_BEATS_PER_HOST_BEAT * config.passthrough_bytes // config.data_bytes + 1))
        paused = ~own.valid & ~inside & (idle == _PAUSE_CYCLES)
        with m.If(own.valid):
            m.d.sync += idle.eq(0)
        with m.Elif(idle != _PAUSE_CYCLES):
            m.d.sync += idle.eq(idle + 1)

        with m.If(hosts_turn):
            # A lane's pipeline moves only while it is `ready`, so it is let run until it has a beat to offer.
            m.d.comb += [*forward(queue.o, self.frames), own.ready.eq(~own.valid)]
            with m.If(self.frames.ready):
                m.d.sync += [owed.eq(owed + OWN_BEATS_PER_HOST_BEAT), hosts_turn.eq(~queue.o.p.last)]
                m.d.sync += inside.eq(~queue.o.p.last)
        with m.Else():
            m.d.comb += forward(own, self.frames)
            with m.If(own.valid & own.ready):
                m.d.sync += [inside.eq(~own.p.last), owed.eq(owed - owed.any())]
            with m.If(queue.o.valid & (paused | own.valid & own.ready & own.p.last & (owed <= 1))):
                m.d.sync += [hosts_turn.eq(1), owed.eq(0)]
        return m
