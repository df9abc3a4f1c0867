"""Waking the RC senders that wait for a time, or for the end of a pause."""

from amaranth.hdl import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.roce import PRIORITIES
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.serial import before
from mrcnic_hw.messages import TIME_BITS, Messages
from mrcnic_hw.transports.rc.messages import pauses


class Alarms(wiring.Component):
    """Look at one QP a cycle, whatever the load, and offer a visit to each whose wait is over.

    The scan stands still while a visit is refused. It reads a row again if that was being written.

    Members
    -------
    updates : In
        All that a QP waits for: a `deadline` if `timed`, the time `due` if `paced`, and if `blocked` the end
        of a pause.
    visits : Out
    running : Out
        Some QP waits.
    """

    def __init__(self, config: NicConfig) -> None:
        self._qps = config.qps
        times = {"timed": 1, "deadline": TIME_BITS, "paced": 1, "due": TIME_BITS}
        self._row = data.StructLayout(
            {**times, "blocked": 1, "port": range(config.ports), "priority": range(PRIORITIES)}
        )
        update = data.StructLayout({"qp": range(config.qps), **self._row.members})
        super().__init__(
            {
                "time": In(TIME_BITS),
                "paused": In(pauses(config)),
                "updates": In(stream.Signature(update, always_ready=True)),
                "visits": Out(stream.Signature(Messages(config).qp)),
                "running": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.rows = rows = Ram(self._row, self._qps)
        update, armed = self.updates.p, Signal(self._qps)
        m.d.sync += rows.write_enable.eq(self.updates.valid)
        with m.If(self.updates.valid):
            m.d.sync += [rows.write_address.eq(update.qp), *copy_fields(rows.write_data, update)]
            m.d.sync += armed.bit_select(update.qp, 1).eq(update.timed | update.paced | update.blocked)
        m.d.comb += self.running.eq(armed.any())

        qp, read_qp, read, row = Signal(range(self._qps)), Signal(range(self._qps)), Signal(), rows.read_data
        clash = rows.write_enable & (rows.write_address == qp)
        over = (
            row.timed & ~before(self.time, row.deadline)
            | row.paced & ~before(self.time, row.due)
            | row.blocked & ~self.paused[row.port].bit_select(row.priority, 1)
        )
        m.d.comb += [rows.read_address.eq(qp), rows.read_enable.eq(self.running & ~self.visits.valid)]
        with m.If(self.visits.valid):
            m.d.sync += self.visits.valid.eq(~self.visits.ready)
        with m.Else():
            m.d.sync += [read.eq(armed.bit_select(qp, 1) & ~clash), read_qp.eq(qp), qp.eq(qp + ~clash)]
            with m.If(read):
                m.d.sync += [self.visits.valid.eq(over), self.visits.p.qp.eq(read_qp)]
        return m
