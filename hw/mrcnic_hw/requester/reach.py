"""Whether a QP's own ports have room, so that one with few of them holds up no other (MRC 9.3.2)."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.messages import Messages


class Reach(wiring.Component):
    """Keep the ports that each QP's packets take. A row that is read while it is written is forwarded.

    Members
    -------
    updates : In
    qp : In
    overfilled, up : In
        One bit per port.
    may_send : Out
        A cycle after `qp`. High if one of its usable ports is not overfilled, or if it takes all or none:
        its packet can then wait at the paths, and go wherever room comes first.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "updates": In(stream.Signature(Messages(config).reach, always_ready=True)),
                "qp": In(range(config.qps)),
                "overfilled": In(config.ports),
                "up": In(config.ports),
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
        m.d.comb += self.may_send.eq((own == 0) | (own == self.up) | (own & ~self.overfilled).any())
        return m
