"""The owner that gives each WQE its slot and its PSNs."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import creditor
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.host.pmtu import Pmtu
from mrcnic_hw.host.send_regions import checked_wqe
from mrcnic_hw.host.slots import FreeSlots, is_own, slot_of
from mrcnic_hw.lib.bits import add_with_carry
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Command, Messages, argument
from mrcnic_hw.protocol import IMMEDIATE_BYTES, MSN_BITS, NOMINAL_HEADER_BYTES, PSN_BITS, WRITE_OVERHEAD_BYTES


class Intake(wiring.Component):
    """Number each WQE, and hand it to the segmenter, the requesters and the completer.

    A QP's row is read as its WQE is taken, loaded in the next cycle, and stored with `store` and `summary` in
    the one after. `posted` follows a cycle later; until that is taken, the last WQE of the next burst waits.
    An input is taken every other cycle, but if `config.pipelined` the WQEs of one burst follow without a gap.
    The row in hand is kept for the next input of its QP, so what the RAM shows of a row that is being written
    is never used. The taps report an input as it is stored.

    Members
    -------
    command : In(stream.Signature(Command))
        `SET_QP`.
    wqes : In(stream.Signature(checked_wqe(config)))
        The first of a burst that is `alone` takes its QP's own slot. The pool has one for each other.
    released : In(stream.Signature(range(config.wqe_slots), always_ready=True))
    store, summary : Out(stream.Signature(Messages.store or Messages.summary, always_ready=True))
    posted : Out(stream.Signature(Messages.posted))
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages, slot = Messages(config), range(config.wqe_slots)
        row = {"last_psn": PSN_BITS, "rqmsn": MSN_BITS, "faulty": 1, "tail": slot}
        self._row = data.StructLayout(
            row | in_band.only(config, in_band=1) | in_band.with_credits(config, asks_credit=1)
        )
        shown = data.StructLayout({"next_psn": PSN_BITS, "rqmsn": MSN_BITS})
        self.taps = {
            "intake_state": Tap.of({"row": range(config.qps), "state": shown}),
            "intake": Tap.of({"source": range(len(SOURCES["intake"]))}),
        }
        super().__init__(
            {
                "command": In(stream.Signature(Command)),
                "wqes": In(stream.Signature(checked_wqe(config))),
                "released": In(stream.Signature(slot, always_ready=True)),
                "store": Out(stream.Signature(messages.store, always_ready=True)),
                "summary": Out(stream.Signature(messages.summary, always_ready=True)),
                "posted": Out(stream.Signature(messages.posted)),
                "busy": Out(1),
                **in_band.only(config, overhead=In(in_band.OVERHEAD_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, command, wqes = self._config, self.command, self.wqes
        m.submodules.states = states = Ram(self._row, config.qps)
        wqe, state = Signal(wqes.payload.shape(), reset_less=True), Signal(self._row, reset_less=True)
        qp, same_qp, commanding = Signal(range(config.qps)), Signal(), Signal()
        loading, loaded, storing = Signal(), Signal(), Signal()

        taken = Signal.like(wqe, reset_less=True) if config.pipelined else wqe
        if config.pipelined:
            m.d.sync += wqe.eq(taken)

        waits = loaded & ~commanding & wqe.last & self.posted.valid
        commanded = command.valid & ~commanding & ~loading
        free = Mux(loading, config.pipelined & ~taken.last & ~commanding, ~waits)
        wanted = Mux(commanded, command.p.index[: len(qp)], wqes.p.qp)
        m.d.comb += [
            storing.eq(loaded & ~waits),
            wqes.ready.eq(free & ~commanded),
            command.ready.eq(storing & commanding),
            states.read_address.eq(wanted),
            self.store.valid.eq(storing & ~commanding),
            self.summary.valid.eq(self.store.valid),
            self.busy.eq(loading | loaded | self.posted.valid),
        ]
        m.d.sync += [loading.eq(free & (commanded | wqes.valid)), loaded.eq(loading | waits)]
        with m.If(storing):
            m.d.sync += commanding.eq(0)
        with m.If(free & (commanded | wqes.valid)):
            m.d.sync += [qp.eq(wanted), same_qp.eq(wanted == qp), commanding.eq(commanded)]
        with m.If(free & wqes.valid):
            m.d.sync += taken.eq(wqes.p)

        updated = states.write_data
        slot, first_slot = self._find_slot(m, loading, commanding, taken, qp)
        self._describe(m, taken, wqe, state, qp, slot)
        self._post(m, wqe, first_slot, updated.faulty)
        context = argument(command.p, QP_CONTEXT)
        with m.If(commanding):
            m.d.comb += [updated.last_psn.eq(context.send_psn - 1), updated.rqmsn.eq(context.send_rqmsn)]
        with m.Else():
            m.d.comb += [
                updated.last_psn.eq(self.summary.p.last_psn),
                updated.rqmsn.eq(state.rqmsn + wqe.with_immediate),
                updated.faulty.eq(state.faulty | (wqe.status != Status.OK)),
            ]
        if config.in_band is not None:
            m.d.comb += updated.in_band.eq(
                Mux(commanding, command.p.transport == config.in_band, state.in_band)
            )
        if creditor(config):
            m.d.comb += updated.asks_credit.eq(
                Mux(commanding, in_band.asks_credit(config, context), state.asks_credit)
            )
        m.d.comb += [updated.tail.eq(slot), states.write_address.eq(qp), states.write_enable.eq(storing)]
        with m.If(storing):
            m.d.sync += state.eq(updated)
        with m.Elif(loading & ~same_qp):
            m.d.sync += state.eq(states.read_data)

        sources, shown = SOURCES["intake"], self.taps["intake_state"]
        source = Mux(commanding, sources.index("command"), sources.index("wqe"))
        m.d.comb += self.taps["intake"].report(storing, source=source)
        m.d.comb += [shown.data.state.next_psn.eq(state.last_psn + 1), shown.data.state.rqmsn.eq(state.rqmsn)]
        m.d.sync += [shown.valid.eq(storing), shown.data.row.eq(qp)]
        return m

    def _find_slot(
        self, m: Module, loading: Value, commanding: Value, wqe: data.View, qp: Value
    ) -> tuple[Value, Value]:
        """The slot that was last taken, and that of its burst's first WQE. A burst's WQEs come together.

        A command gets its QP's own slot. A WQE that was being read meanwhile is linked to that, and so to no
        WQE of another QP.
        """
        config, released = self._config, self.released
        m.submodules.slots = slots = FreeSlots(config.wqe_pool)
        slot, first_slot = Signal.like(released.payload), Signal.like(released.payload)
        within_burst = Signal()
        own = commanding | wqe.alone & ~within_burst
        found = slot_of(config, own, qp, slots.take.payload)
        m.d.comb += [
            slots.take.ready.eq(loading & ~own),
            slots.give.valid.eq(released.valid & ~is_own(config, released.payload)),
            slots.give.payload.eq(released.payload),
        ]
        with m.If(loading):
            m.d.sync += slot.eq(found)
        with m.If(loading & ~commanding):
            m.d.sync += within_burst.eq(~wqe.last)
            with m.If(~within_burst):
                m.d.sync += first_slot.eq(found)
        return slot, first_slot

    def _describe(
        self, m: Module, taken: data.View, wqe: data.View, state: data.View, qp: Value, slot: Value
    ) -> None:
        """`taken` shows the WQE a cycle earlier."""
        store, summary, pmtu = self.store.p, self.summary.p, Pmtu(self._config, taken.pmtu_log)
        last_byte = (taken.length - ~taken.empty)[: len(wqe.length) - 1]
        further_packets = Signal(PSN_BITS, reset_less=True)
        last_word = Signal(range(self._config.pmtu // 4), reset_less=True)
        m.d.sync += further_packets.eq(pmtu.packet_of(last_byte))
        m.d.sync += last_word.eq(pmtu.within_packet(last_byte) >> 2)

        last_padded_bytes = 4 * (last_word + ~wqe.empty)
        overhead_bytes = WRITE_OVERHEAD_BYTES + NOMINAL_HEADER_BYTES
        m.d.comb += [
            *copy_fields(summary, wqe),
            summary.slot.eq(slot),
            summary.linked.eq(~is_own(self._config, slot)),
            summary.previous.eq(state.tail),
            summary.last_psn.eq(add_with_carry(state.last_psn, further_packets, 1)),
            summary.last_size.eq(
                last_padded_bytes + Mux(wqe.with_immediate, overhead_bytes + IMMEDIATE_BYTES, overhead_bytes)
            ),
            *copy_fields(store, wqe),
            store.qp.eq(qp),
            store.slot.eq(slot),
            store.previous_psn.eq(state.last_psn),
            store.write.rqmsn.eq(state.rqmsn),
            store.write.va.eq(wqe.remote_address),
            store.write.r_key.eq(wqe.remote_key),
            store.write.dma_len.eq(wqe.length),
            store.write.immediate.eq(wqe.immediate),
        ]
        if self._config.in_band is not None:
            within_word = Signal(2, reset_less=True)
            m.d.sync += within_word.eq(last_byte)
            with m.If(state.in_band):
                overhead = in_band.overhead_of(self.overhead, state)
                exact = add_with_carry(Cat(within_word, last_word, 0, 0), overhead, ~wqe.empty)
                m.d.comb += summary.last_size.eq(exact)

    def _post(self, m: Module, wqe: data.View, first_slot: Value, faulty: Value) -> None:
        posted = self.posted
        with m.If(posted.ready):
            m.d.sync += posted.valid.eq(0)
        with m.If(self.store.valid & wqe.last):
            m.d.sync += [
                posted.valid.eq(1),
                posted.p.qp.eq(self.store.p.qp),
                posted.p.index.eq(wqe.msn + 1),
                posted.p.slot.eq(first_slot),
                posted.p.faulty.eq(faulty),
            ]
