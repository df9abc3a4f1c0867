"""What a SACK tells the requester (MRC 7.4.4, 8.4)."""

from collections.abc import Callable

from amaranth.hdl import Const, Module, Mux, Signal, Value
from amaranth.utils import exact_log2

from mrcnic_hw.abi.commands import UNIT_LOG, Balancer
from mrcnic_hw.abi.config import BLOCK_LOG, MPR_UNIT
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.descriptors import with_telemetry
from mrcnic_hw.engine.requester.bitmap import BitmapWords
from mrcnic_hw.engine.requester.datapath import Datapath
from mrcnic_hw.engine.requester.round_trip import Estimator
from mrcnic_hw.engine.requester.state import RECYCLED_SIZE_LOG, Sweep
from mrcnic_hw.lib.bits import minimum, saturate
from mrcnic_hw.lib.serial import before
from mrcnic_hw.messages import EV_NUMBER_BITS, UNITS_BITS, PathNews
from mrcnic_hw.protocol import TIMESTAMP_BITS, Operation

CREDIBLE_UNITS_BITS = 17
"""No window holds more units than this, so a larger growth of `rcvd_bytes` is a stale count."""
ALWAYS_SKIP = 2


class SackHandler:
    """Six cycles, or four if the NIC is `pipelined`. `measure` and `begin` are the first two.

    It takes up to seven more, unless it only moves `cack_psn` and the paths are not told its news.
    """

    def __init__(self, m: Module, d: Datapath, room: Value) -> None:
        """`room` is the sampled room for its news."""
        self.m, self.d, self.reply, self._room = m, d, d.reply, room
        self._signalling = Signal(name="signalling")
        self._may_tell = d.state.has_large if d.config.pipelined else Const(1)
        self._listed = Signal(name="listed", reset_less=True)
        """The bitmap has the SACK's cause, and no news need be told apart from it."""
        self._new_units = Signal(24, name="new_units", reset_less=True)
        self._estimator = Estimator(m, d.state.round_trip, d.settings)

        m.submodules.bitmap = self._bitmap = bitmap = BitmapWords(d.config)

        sack = d.reply.body.sack
        m.d.comb += [
            bitmap.bitmap.eq(sack.bitmap),
            bitmap.outstanding.eq(d.state.outstanding),
            bitmap.cause.eq(d.psn),
            d.signals.i.p.timestamp.eq(d.reply.timestamp),
            d.signals.i.p.marked.eq(sack.m != 0),
            d.signals.i.p.penalty.eq(sack.rcv_cwnd_pen),
            d.signals.i.p.restore.eq(sack.restore_cwnd),
        ]
        if with_telemetry(d.config):
            m.d.comb += d.signals.i.p.telemetry.eq(d.reply.telemetry)

    def while_idle(self) -> None:
        """The last SACK is signalled as its row is stored, and the next one's record is looked for."""
        m, d, coming = self.m, self.d, self.d.block.replies
        with m.If(d.idle):
            m.d.comb += d.signals.i.valid.eq(self._signalling)
            m.d.sync += self._signalling.eq(0)
        if d.config.pipelined:
            is_sack = coming.p.operation == Operation.SACK
            m.d.comb += d.records.directory.expected.eq(coming.valid)
            with m.If(d.idle):
                cause = coming.p.psn + coming.p.body.sack.ack_psn_offset
                d.records.find_early(coming.p.qp, cause, when=d.owner.chosen["reply"] & is_sack)

    def measure(self) -> None:
        reply, state, sack = self.reply, self.d.state, self.reply.body.sack
        self.m.d.sync += [
            self._new_units.eq(sack.rcvd_bytes - state.rcvd_units),
            self._bitmap.base.eq(reply.psn + sack.sack_offset.as_signed()),
            self._bitmap.fill.eq((sack.sack_offset == 0) & self._may_tell),
            self._bitmap.newest.eq(state.next_psn - 1),
        ]
        self._estimator.measure(self.d.now, reply.timestamp)

    def begin(self) -> None:
        self.m.d.comb += self._bitmap.start.eq(1)
        sack = self.reply.body.sack
        near = (sack.sack_offset == 0) & (sack.ack_psn_offset < len(sack.bitmap))
        listed = sack.bitmap.bit_select(sack.ack_psn_offset[: exact_log2(len(sack.bitmap))], 1)
        self.m.d.sync += self._listed.eq(near & listed & ~self._may_tell)
        self.d.records.find(only_record=True)
        self._estimator.smooth()
        self.m.next = "SACK"

    def states(self, advance: Callable[[], None], advances: Value) -> None:
        """`advance` is the step to its `cack_psn`, and `advances` says whether that moves."""
        m, d, state, sack = self.m, self.d, self.d.state, self.reply.body.sack
        sent = Signal(TIMESTAMP_BITS, reset_less=True)
        answers = Signal(reset_less=True)
        timely = Signal(reset_less=True)
        recycles, only_advances = Signal(reset_less=True), Signal(reset_less=True)
        alone = Signal(reset_less=True)
        records, bitmap, tells = d.records, self._bitmap, timely & recycles

        def mark_word(when: Value) -> None:
            words = bitmap.words
            records.mark(words.p.number, words.p.bits, when=words.valid & when, tell=tells)
            m.d.comb += words.ready.eq(1)

        def end_unless(merging: Value) -> None:
            with m.If(merging):
                m.next = "MERGE_SACK"
            with m.Elif(answers):
                m.next = "PROBE_ANSWERED"
            with m.Else():
                m.next = "IDLE"

        with m.State("SACK"):
            fresh = ~sack.pr & (d.newer < state.outstanding)
            rtx, timestamp = self.reply.rtx, self.reply.timestamp
            of_earlier_resend = rtx & before(timestamp, records.stored.sent)
            current = state.probing & ~before(timestamp, state.probed_at)
            self._estimator.widen()
            m.d.sync += [
                bitmap.fresh.eq(fresh & ~self._listed),
                timely.eq(fresh & (records.stored.resent == rtx) & ~of_earlier_resend),
                answers.eq(sack.pr & current & ~sack.ack_psn_offset[0] & (state.sweep == Sweep.NONE)),
                sent.eq(Mux(sack.pr, state.probed_at, records.stored.sent)),
                recycles.eq(
                    (d.settings.balancer == Balancer.RECYCLE)
                    & records.stored.size_words[RECYCLED_SIZE_LOG - 2 :].any()
                    & self._room
                ),
                alone.eq(self._new_units < records.stored.size_words[UNIT_LOG - 3 :]),  # Under two packets.
                only_advances.eq(
                    (sack.sack_offset == 0) & (sack.bitmap[1:] == 0) & (sack.ack_psn_offset == 0)
                ),
            ]
            records.find(only_record=True)
            # The bitmap leaves its cause out, so that it is no news.
            needless = sack.ack_psn_offset[-1] | (sack.ack_psn_offset == 0) | self._listed
            records.mark(d.psn[BLOCK_LOG:], 1 << d.psn[:BLOCK_LOG], when=records.found & fresh & ~needless)
            with m.If(records.found):
                with m.If(self._new_units[CREDIBLE_UNITS_BITS:].any()):
                    m.d.sync += self._new_units.eq(0)
                with m.Else():
                    m.d.sync += state.rcvd_units.eq(sack.rcvd_bytes)
                m.next = "APPLY_SACK"

        with m.State("APPLY_SACK"):
            units = self._new_units[:CREDIBLE_UNITS_BITS]
            advance()
            m.d.comb += d.moved_bytes.eq(units.shift_left(UNIT_LOG))
            d.move_inflight()
            with m.If(units.any()):
                m.d.sync += state.retries.eq(0)
            d.prepare_signal(
                Mux(sack.pr, SignalKind.PROBE_ANSWER, SignalKind.SACK), saturate(units, UNITS_BITS)
            )
            with m.If(timely):
                mark = Mux(alone, PathNews.MARKED_AGAIN, PathNews.MARKED)
                bad_news = Mux(sack.m == ALWAYS_SKIP, PathNews.CONDEMNED, mark)
                d.tell_paths(Mux(sack.m == 0, PathNews.GOOD, bad_news))
                with m.If(state.resends.any()):
                    d.restart()
            self._adopt_mpr(advances)
            mark_word(tells | ~only_advances)
            with m.If(sack.pr & (sack.m != ALWAYS_SKIP)):
                d.tell_paths(Mux(sack.m == 0, PathNews.ANSWERED, PathNews.ANSWERED_MARKED))
                m.d.comb += d.feedback.i.p.psn[:EV_NUMBER_BITS].eq(sack.ack_psn_offset[1:])
            reorder, judges = state.round_trip.reorder, timely & (state.sweep == Sweep.NONE)
            with m.If(judges | answers):
                m.d.sync += state.horizon.eq(sent - reorder)
            with m.If(judges):
                m.d.sync += [state.ripening.eq(sack.ooo_count != 0), state.ripe_at.eq(d.time + reorder)]
                with m.If(sack.ooo_count != 0):
                    d.start_scan()
            m.d.sync += [self._signalling.eq(1), state.deciding.eq(d.paced)]
            end_unless(bitmap.walking & (tells | ~only_advances))

        with m.State("MERGE_SACK"):
            mark_word(Const(1))
            end_unless(bitmap.walking)

        with m.State("PROBE_ANSWERED"):
            m.d.sync += state.probing.eq(0)
            d.sweep(Sweep.PROBE)
            m.next = "IDLE"

    def _adopt_mpr(self, advances: Value) -> None:
        """MRC 7.5.4."""
        m, d, mpr = self.m, self.d, self.reply.body.sack.mpr
        with m.If(d.settings.dynamic_mpr):
            with m.If(mpr == 0):
                m.d.comb += d.count.zero_mprs.eq(1)
            with m.Elif(advances):
                m.d.sync += d.state.mpr.eq(minimum(mpr, d.config.mpr // MPR_UNIT))
