"""The retiring of send WQEs."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import INDEX_BITS, Status
from mrcnic_hw.host.slots import add_links
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Messages


class Completer(wiring.Component):
    """Walk each range of retired WQEs, complete those that are signaled or failed, and release their slots.

    A range takes one cycle and one more for each WQE, and its first completion comes after three cycles. The
    walk stands still while a completion is refused, or while it has a second `freed` to give.

    A range that is not `anchored` starts where its QP's last one ended. That slot is in `heads`, unless that
    range was the last of all: then `heads` may be being written, and the slot is still on show in `links`.

    Members
    -------
    summary : In(stream.Signature(Messages.summary, always_ready=True))
    retire : In(stream.Signature(Messages.retire))
        Never an empty range.
    completions : Out(stream.Signature(Messages.completion))
    released : Out(stream.Signature(range(config.wqe_slots), always_ready=True))
    freed : Out(stream.Signature(Messages.freed))
        After the range's last slot has been released.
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
                "released": Out(stream.Signature(range(config.wqe_slots), always_ready=True)),
                "freed": Out(stream.Signature(messages.freed)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, retire, completions, freed = self._config, self.retire, self.completions, self.freed
        m.submodules.signaled = signaled = Ram(1, config.wqe_slots)
        m.submodules.heads = heads = Ram(range(config.wqe_slots), config.qps)
        links = add_links(m, config, self.summary)
        m.d.comb += signaled.write(self.summary.p.slot, self.summary.p.signaled, when=self.summary.valid)

        # `rest` is what is left of the range, and `wqe` the one whose flag and link are on show.
        rest, walking, at_head = Signal.like(retire.p), Signal(), Signal()
        wqe, found, last, moving = Signal.like(rest), Signal(), Signal(), Signal()
        following = (rest.first + 1)[:INDEX_BITS]
        slot = Mux(rest.anchored, rest.slot, Mux(at_head, heads.read_data, links.read_data))
        m.d.comb += [
            moving.eq((~completions.valid | completions.ready) & (~freed.valid | freed.ready | ~last)),
            retire.ready.eq(~walking),
            *heads.read(retire.p.qp, when=~walking),
            *heads.write(wqe.qp, links.read_data, when=last),
            *signaled.read(slot, when=walking & moving),
            *links.read(slot, when=walking & moving),
            self.released.valid.eq(found & moving),
            self.released.payload.eq(wqe.slot),
        ]
        with m.If(retire.valid & ~walking):
            m.d.comb += self.taps["completer"].valid.eq(1)
            m.d.sync += [rest.eq(retire.p), walking.eq(1), at_head.eq(retire.p.qp != rest.qp)]
        spares = rest.status == Status.OK
        if config.in_band is not None:
            spares |= rest.alone
        with m.If(walking & moving):
            m.d.sync += [
                rest.first.eq(following),
                rest.status.eq(Mux(spares, Status.OK, Status.FLUSHED)),
                rest.anchored.eq(0),
                at_head.eq(0),
                walking.eq(following != rest.end),
            ]

        count = Signal.like(freed.p.count, init=1)
        for output in (completions, freed):
            with m.If(output.ready):
                m.d.sync += output.valid.eq(0)
        with m.If(moving):
            m.d.sync += [wqe.eq(rest), wqe.slot.eq(slot), found.eq(walking)]
            m.d.sync += last.eq(walking & (following == rest.end))
            with m.If(found):
                m.d.sync += [
                    *copy_fields(completions.p, wqe),
                    completions.p.index.eq(wqe.first),
                    completions.valid.eq(signaled.read_data | (wqe.status != Status.OK)),
                    count.eq(count + 1),
                ]
            with m.If(last):
                m.d.sync += [freed.valid.eq(1), freed.p.qp.eq(wqe.qp), freed.p.count.eq(count), count.eq(1)]
        m.d.comb += self.busy.eq(walking | found | completions.valid | freed.valid)
        return m
