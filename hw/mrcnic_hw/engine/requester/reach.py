"""Whether a QP's own ports have room, so that one with few of them holds up no other (MRC 9.3.2)."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.messages import Messages


class Reach(wiring.Component):
    """Keep the ports that each QP's packets take. A row that is read while it is written is forwarded.

    Those before a QP in the queue could take the room each time. So one QP that has been refused is first in
    line: once a port of its own has had room, it is owed a turn.

    Members
    -------
    updates : In
    qp : In
    overfilled, up : In
        One bit per port.
    may_send : Out
        A cycle after `qp`. High if one of its usable ports is not overfilled, or if it takes all or none:
        its packet can then wait at the paths, and go wherever room comes first. Also if it is owed.
    turn, requeued : In
        That QP's turn is taken; and, a cycle later, the QP goes to the back.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "updates": In(stream.Signature(Messages(config).reach, always_ready=True)),
                "qp": In(range(config.qps)),
                "overfilled": In(config.ports),
                "up": In(config.ports),
                "turn": In(1),
                "requeued": In(1),
                "may_send": Out(1, init=1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if self._config.ports == 1:
            return m
        m.submodules.table = table = Ram(self._config.ports, self._config.qps)
        update, overtaken = self.updates, Signal()
        newest = Signal.like(self.up, reset_less=True)
        m.d.sync += newest.eq(update.p.ports)
        m.d.sync += overtaken.eq(update.valid & (update.p.qp == self.qp))
        with m.If(update.valid):
            m.d.comb += table.write(update.p.qp, update.p.ports)
        own = Mux(overtaken, newest, table.read_data) & self.up
        m.d.comb += table.read_address.eq(self.qp)
        has_room = (own == 0) | (own == self.up) | (own & ~self.overfilled).any()
        m.d.comb += self.may_send.eq(has_room | self._is_owed(m, own))
        return m

    def _is_owed(self, m: Module, own: Value) -> Value:
        asking, first = (Signal.like(self.qp, reset_less=True) for _ in range(2))
        first_ports = Signal.like(self.up, reset_less=True)
        refused, waiting, owed = Signal(), Signal(), Signal()
        m.d.sync += [asking.eq(self.qp), refused.eq(0)]
        with m.If((first_ports & ~self.overfilled).any()):
            m.d.sync += owed.eq(1)
        with m.If(self.turn & (~waiting | (asking == first))):
            m.d.sync += [first.eq(asking), first_ports.eq(own), refused.eq(~self.may_send)]
            m.d.sync += [waiting.eq(0), owed.eq(0)]
        with m.If(refused):
            m.d.sync += waiting.eq(self.requeued)
        return waiting & owed & (asking == first)
