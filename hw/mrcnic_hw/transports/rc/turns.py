"""Whose turn it is to send."""

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Messages


def in_rotation(m: Module, wanted: Value, *, taken: Value) -> Signal:
    """The position of a one in `wanted`: the first after that which was last `taken`."""
    chosen, last = Signal(range(len(wanted))), Signal(range(len(wanted)))
    for wrapped in (True, False):
        for position in reversed(range(len(wanted))):
            with m.If(wanted[position] & (1 if wrapped else last < position)):
                m.d.comb += chosen.eq(position)
    with m.If(taken):
        m.d.sync += last.eq(chosen)
    return chosen


class Turns(wiring.Component):
    """A queue of QPs for each port, served in rotation among the ports that have room.

    Three cycles of latency. No QP is in it twice, so it never fills.

    Members
    -------
    listed : In, a stream of `qp` and `port` that is always ready
    room : In
    turns : Out(stream.Signature(Messages.qp))
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        listing = data.StructLayout({"qp": range(config.qps), "port": range(config.ports)})
        self.taps = {"rc_turns": Tap.of({"port": range(config.ports), "spare": 1})}
        super().__init__(
            {
                "listed": In(stream.Signature(listing, always_ready=True)),
                "room": In(config.ports),
                "turns": Out(stream.Signature(Messages(config).qp)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, turns, tap = self._config, self.turns, self.taps["rc_turns"]
        queues = [Fifo(range(config.qps), config.qps) for _ in range(config.ports)]
        wanted = Cat(queue.o.valid for queue in queues) & self.room
        chosen = in_rotation(m, wanted, taken=tap.valid)
        m.d.comb += [
            tap.valid.eq(wanted.any() & ~turns.valid),
            tap.data.port.eq(chosen),
            self.busy.eq(turns.valid | ~Cat(queue.empty for queue in queues).all()),
        ]
        with m.If(turns.ready):
            m.d.sync += turns.valid.eq(0)
        for port, queue in enumerate(queues):
            m.submodules[f"queue{port}"] = queue
            m.d.comb += queue.i.payload.eq(self.listed.p.qp)
            m.d.comb += queue.i.valid.eq(self.listed.valid & (self.listed.p.port == port))
            with m.If(tap.valid & (chosen == port)):
                m.d.comb += queue.o.ready.eq(1)
                m.d.sync += [turns.valid.eq(1), turns.p.qp.eq(queue.o.payload)]
        return m
