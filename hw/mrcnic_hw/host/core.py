"""The host's side of the NIC: from a doorbell to a numbered WQE, and from its retirement to a CQE."""

from amaranth.hdl import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import connect

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.assembly import Assembly, Surroundings, only, send_side
from mrcnic_hw.host.completer import Completer
from mrcnic_hw.host.completions import Completions
from mrcnic_hw.host.fetcher import Fetcher
from mrcnic_hw.host.intake import Intake
from mrcnic_hw.host.send_regions import SendRegions
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.messages import Messages


class Host(Assembly):
    """The engine is joined to `fetcher`, `intake`, `completer`, `completions` and `receive_doorbell`."""

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config)
        self.fetcher = self.add("fetcher", Fetcher(config), send_side(Op.QUERY_QP))
        self.regions = self.add("send_regions", SendRegions(config), only(Op.SET_REGION))
        self.intake = self.add("intake", Intake(config), send_side())
        self.completer = self.add("completer", Completer(config))
        self.completions = self.add("completions", Completions(config), only(Op.SET_CQ))
        self.receive_doorbell = stream.Signature(Messages(config).index).create()

    def join_blocks(self, m: Module, memory: wiring.PureInterface) -> None:
        fetcher, completions = self.fetcher, self.completions
        connect(m, fetcher.memory, memory.read)
        connect(m, fetcher.wqes, self.regions.wqes)
        connect(m, self.regions.checked, self.intake.wqes)
        connect(m, self.intake.summary, self.completer.summary)
        connect(m, self.completer.released, self.intake.released)
        connect(m, self.completer.freed, fetcher.freed)
        connect(m, self.completer.completions, completions.send)
        connect(m, completions.memory, memory.write)

    def join(self, m: Module, around: Surroundings, memory: wiring.PureInterface) -> None:
        registers, fetcher, completions = around.registers, self.fetcher, self.completions
        self.join_blocks(m, memory)
        m.d.comb += [
            fetcher.tick.eq(around.time[0]),
            registers.report.fetching.eq(fetcher.fetching),
            registers.interrupt.pending.eq(completions.irq),
            completions.events.eq(registers.events),
            completions.doorbell.p.arm.eq(registers.cq_doorbell.p.arm),
            *forward(registers.acknowledge, completions.acknowledge),
        ]
        if self.config.in_band is not None:
            m.d.comb += self.intake.overhead.eq(around.overhead)
        for doorbell, sink, queue in (
            (registers.send_doorbell, fetcher.doorbell, "qp"),
            (registers.receive_doorbell, self.receive_doorbell, "qp"),
            (registers.cq_doorbell, completions.doorbell, "cq"),
        ):
            m.d.comb += [sink.p.index.eq(doorbell.p.index), sink.p[queue].eq(doorbell.p.queue)]
            m.d.comb += [sink.valid.eq(doorbell.valid), doorbell.ready.eq(sink.ready)]
