"""The retiring of send WQEs."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import INDEX_BITS, Status
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Messages


class Completer(wiring.Component):
    """Walk each range of retired WQEs, complete those that are signaled or failed, and then free the range.

    A range takes one cycle and one more for each WQE, and its first completion comes after three cycles. The
    walk stands still while either output is refused.

    A place in the table of `signaled` flags is written only after its last WQE was freed, and read only
    before.

    Members
    -------
    summary : In(stream.Signature(Messages.summary, always_ready=True))
    retire : In(stream.Signature(Messages.retire))
        Never an empty range.
    completions : Out(stream.Signature(Messages.completion))
    freed : Out(stream.Signature(Messages.index))
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages = Messages(config)
        self.taps = {"completer": Tap.of({"source": 1})}
        super().__init__(
            {
                "summary": In(stream.Signature(messages.summary, always_ready=True)),
                "retire": In(stream.Signature(messages.retire)),
                "completions": Out(stream.Signature(messages.completion)),
                "freed": Out(stream.Signature(messages.index)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, completions, freed = self._config, self.completions, self.freed
        m.submodules.signaled = signaled = Ram(1, config.qps * config.wqes)
        with m.If(self.summary.valid):
            m.d.comb += signaled.write(Cat(self.summary.p.slot, self.summary.p.qp), self.summary.p.signaled)

        moving = Signal()
        m.d.comb += moving.eq((~completions.valid | completions.ready) & (~freed.valid | freed.ready))

        rest, walking = Signal.like(self.retire.p), Signal()
        following = (rest.first + 1)[:INDEX_BITS]
        m.d.comb += [
            self.retire.ready.eq(~walking),
            *signaled.read(Cat(rest.first[: exact_log2(config.wqes)], rest.qp), when=walking & moving),
        ]
        with m.If(self.retire.valid & ~walking):
            m.d.comb += self.taps["completer"].valid.eq(1)
            m.d.sync += [rest.eq(self.retire.p), walking.eq(1)]
        with m.If(walking & moving):
            m.d.sync += [
                rest.first.eq(following),
                rest.status.eq(Mux(rest.status == Status.OK, Status.OK, Status.FLUSHED)),
                walking.eq(following != rest.end),
            ]

        # The WQE whose flag is being read.
        wqe, found, last = Signal.like(rest), Signal(), Signal()
        for output in (completions, freed):
            with m.If(output.ready):
                m.d.sync += output.valid.eq(0)
        with m.If(moving):
            m.d.sync += [wqe.eq(rest), found.eq(walking), last.eq(following == rest.end)]
            with m.If(found):
                m.d.sync += [
                    *copy_fields(completions.p, wqe),
                    completions.p.index.eq(wqe.first),
                    completions.valid.eq(signaled.read_data | (wqe.status != Status.OK)),
                    freed.p.qp.eq(wqe.qp),
                    freed.p.index.eq(wqe.end),
                    freed.valid.eq(last),
                ]
        m.d.comb += self.busy.eq(walking | found | completions.valid | freed.valid)
        return m
