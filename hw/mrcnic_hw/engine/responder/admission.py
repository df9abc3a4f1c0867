"""Judging a request, and accepting it (MRC 6.3.1 to 6.3.3)."""

from amaranth.hdl import Const, Module, Value
from amaranth.utils import exact_log2

from mrcnic_hw.abi.config import MPR_UNIT, WORD_PSNS
from mrcnic_hw.engine.responder.advance import Advance
from mrcnic_hw.engine.responder.answers import Answers
from mrcnic_hw.engine.responder.datapath import Datapath
from mrcnic_hw.engine.responder.findings import Findings, flag
from mrcnic_hw.engine.responder.tracking import WORD_LOG
from mrcnic_hw.messages import EntryKind
from mrcnic_hw.protocol import NackReason, Operation


class Admission:
    """`sort` accepts a usual request in one cycle, if it lies in the QP's own words or a recent one.

    One in another word takes a search and two cycles more. Any other takes `JUDGE`, and if it passes,
    `ACCEPT` and a search for the place of its immediate.
    """

    def __init__(
        self, m: Module, d: Datapath, room: Value, findings: Findings, advance: Advance, answers: Answers
    ) -> None:
        self.m, self.d, self.f, self.packet = m, d, findings, d.request.packet
        self.room, self.advance, self.answers = room, advance, answers
        self._old, self._beyond, self._beyond_mpr = map(flag, ("old", "beyond", "beyond_mpr"))
        self._far, self._seen = flag("far"), flag("seen_anywhere")
        self._gap = findings.gap[: len(d.state.span)]
        m.d.comb += [
            d.verdicts.i.p.verdict.address.eq(d.request.address),
            d.blocks.new_value.psn.eq(self.packet.psn),
            d.blocks.new_value.body.word.eq(advance.word),
        ]

    def _judge(self) -> None:
        """The state for any request that is not usual. Its last case is `_accept_if_there_is_room`."""
        raise NotImplementedError

    def _keep(self) -> None:
        """The state for the immediate of a request that has been accepted. It ends with `_go_on`."""
        raise NotImplementedError

    @property
    def _places(self) -> Value:
        """Whether the payload of the request, if that is accepted, goes to memory."""
        return Const(1)

    def _measure(self) -> Value:
        """Note where the request lies, and return whether that is beyond the QP's own words."""
        m, d, f, packet = self.m, self.d, self.f, self.packet
        # The window holds gaps below the MPR; the 2^23 - 1 gaps just below zero are duplicates.
        old, units = f.gap[-1] & f.gap[:-1].any(), f.gap[exact_log2(MPR_UNIT) :]
        far = ~f.near & ~f.gap[-1] & ~packet.trimmed & (packet.operation != Operation.PROBE)
        m.d.sync += [
            self._old.eq(old),
            self._beyond.eq(~old & (units >= d.settings.receive_mpr)),
            self._beyond_mpr.eq(units[: len(d.mpr)] >= d.mpr),
            self._far.eq(far),
            self._seen.eq(f.seen),
        ]
        return far

    def sort(self) -> None:
        m, d, f, packet, far = self.m, self.d, self.f, self.packet, self._measure()
        recent = f.usual & f.recent if d.recent else Const(0)
        with m.If(far & ~recent):
            d.blocks.find_word(packet.psn)
            d.go("LOOK")
        with m.If(f.usual & f.in_order):
            self._accept()
            self.advance.move(marked=False)
        with m.Elif(f.usual & f.near & ~f.seen):
            self._accept()
            self._note()
            self.advance.merge(packet.psn[WORD_LOG])
            self._wait_for_the_holes()
        if d.recent:
            with m.Elif(recent):
                self._accept()
                self._note()
                d.blocks.name_word(packet.psn)
                d.recent.add(packet.psn, self.advance.word)
                self._wait_for_the_holes()
        with m.Elif(~far):
            d.go("JUDGE")

    def states(self) -> None:
        m, f, blocks, packet = self.m, self.f, self.d.blocks, self.packet
        with m.State("LOOK"):
            blocks.find_word(packet.psn)
            seen = blocks.found & blocks.value.body.word.arrived.bit_select(packet.psn[:WORD_LOG], 1)
            has_place = ~self._beyond & ~self._beyond_mpr & (blocks.found | blocks.may_take(1))
            m.d.sync += self._seen.eq(seen)
            with m.If(blocks.done):
                m.next = "JUDGE"
                with m.If(f.usual & has_place & ~seen):
                    m.next = "ACCEPT"
        with m.State("JUDGE"):
            self._judge()
        with m.State("ACCEPT"):
            self._accept()
            self._note()
            with m.If(self._far):
                m.d.comb += self.advance.from_block.eq(1)
                blocks.store()
                self._copy_word()
            with m.Else():
                self.advance.merge(packet.psn[WORD_LOG])
            with m.If(f.with_immediate):
                m.next = "KEEP"
            with m.Else():
                self._go_on()
        with m.State("KEEP"):
            self._keep()

    def _copy_word(self) -> None:
        if recent := self.d.recent:
            units = (self._gap + WORD_PSNS - 1)[exact_log2(MPR_UNIT) :]
            within_window = (units < self.d.settings.receive_mpr) & (units < self.d.mpr)
            recent.note(self.packet.psn, when=within_window)

    def _accept_if_there_is_room(self, *, must_keep: Value) -> None:
        m, d, needs_word = self.m, self.d, self._far & ~self.d.blocks.found
        dry = (needs_word | must_keep) & ~d.blocks.may_take(1)
        dry |= needs_word & must_keep & ~d.blocks.may_take(2)
        for lacking, counter, reason in (
            (self._beyond_mpr | dry, d.count.rx_no_bitmap, NackReason.NO_BITMAP),
            (self.packet.no_buffer, d.count.rx_no_buffer, NackReason.NO_PACKET_BUFFER),
            (~self.room, d.count.rx_no_resource, NackReason.NO_RESOURCE),
        ):
            with m.Elif(lacking):
                m.d.comb += counter.eq(1)
                self.answers.nack(reason)
        with m.Else():
            m.d.comb += d.verdicts.i.valid.eq(0)
            m.next = "ACCEPT"

    def _accept(self) -> None:
        m, d = self.m, self.d
        with m.If(self.packet.held):
            m.d.comb += [d.verdicts.i.valid.eq(1), d.verdicts.i.p.verdict.place.eq(self._places)]
            with m.If(self._places):
                d.enter(EntryKind.PLACED)
        d.change(rcvd_bytes=d.state.rcvd_bytes + self.f.size, unsacked_bytes=self.f.unsacked_bytes)

    def _note(self) -> None:
        """Count the packet among those above the cumulative ACK."""
        d = self.d
        d.change(ooo_count=d.state.ooo_count + 1)
        with self.m.If(self._gap >= d.state.span):
            d.change(span=self._gap + 1)

    def _go_on(self) -> None:
        with self.m.If(self.f.in_order):
            self.m.next = "PASS"
        with self.m.Else():
            self._wait_for_the_holes()

    def _wait_for_the_holes(self) -> None:
        m, d = self.m, self.d
        with m.If(self.f.draws_sack):
            d.go("CONCLUDE")
        with m.Else():
            with m.If(self._gap < d.state.unsacked):
                d.change(unsacked=self._gap + 1)
            d.go("IDLE")
