"""A QP's turn to send (MRC 7.4.4, 8.3)."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value

from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.controllers import SLOTS, asking
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.engine.requester.datapath import Datapath, Purpose
from mrcnic_hw.engine.requester.plan import MOST_UNASKED_PACKETS, SMALL_SIZE_LOG, Plan
from mrcnic_hw.engine.requester.state import RECYCLED_SIZE_LOG
from mrcnic_hw.lib.bits import below
from mrcnic_hw.lib.serial import between, distance

FEW_PACKETS_LOG = 6
SHORT_QUEUE_MESSAGES = 8


def turn_states(m: Module, d: Datapath, plan: Plan, room: Value, free_blocks: Value) -> None:
    """Two cycles for a new packet and one for each further in its run.

    A resend takes eight, and seven more for each that must wait for the MPR. Without `room` on its ports a QP
    goes to the back, in one cycle.
    """
    state, summary = d.state, d.summary
    moved = Signal.like(state.resends, reset_less=True)

    with m.State("TURN"):
        is_exempt = state.force | (state.outstanding == 0)
        is_last = state.next_psn == summary.last_psn
        queued, awaited = distance(state.posted_msn, state.send_msn), is_last & summary.signaled
        urgent = awaited & (queued <= SHORT_QUEUE_MESSAGES) & summary.last_size[SMALL_SIZE_LOG:].any()
        resending = state.resends.any()
        waits = d.ready & ~room & d.has_packets
        overdue = state.unasked == MOST_UNASKED_PACKETS
        rests = waits | (state.cwnd == 0) & ~state.force if d.credited else waits
        m.d.comb += d.waking.eq(waits)
        m.d.sync += [
            state.listed.eq(waits),
            state.streaming.eq(state.streaming & rests),
            plan.owes.eq(awaited | state.unasked.any()),
            plan.must_ask.eq(overdue | urgent | is_last & state.faulty),
            moved.eq(1),
            plan.again.eq(0),
            plan.slack.eq(Cat(0, state.cwnd) - Cat(1, state.inflight).as_signed() >> 1),
            plan.exempt.eq(is_exempt),
            plan.allowed.eq((state.outstanding < d.mpr) & ~d.spilled),
            plan.at_mpr.eq(state.outstanding + 1 == d.mpr),
            plan.was_waiting.eq(d.waiting),
            plan.asks_if_full.eq(is_exempt | plan.small_window),
            plan.loss_free.eq((state.retries == 0) & (state.unscanned == state.outstanding)),
            plan.ends_message.eq(is_last),
            plan.last_posted.eq(queued == 1),
            plan.wqe_ok.eq(summary.status == Status.OK),
            d.outcome.eq(summary.status),
            d.psn.eq(d.located),
            d.record.slot.eq(state.send_slot),
            plan.following.eq(d.following),
            d.record.sent.eq(d.now),
        ]
        d.set_size(Mux(is_last, summary.last_size, d.full_size))
        d.records.choose_block(free_blocks)
        if d.config.pipelined:
            d.read_summary(d.following)
        with m.If(state.streaming & ~rests):
            d.restart()
        with m.If(~d.ready | rests | state.holding | state.deciding & ~state.force):
            m.next = "IDLE"
        with m.Elif(resending & ~_yields(d)):
            m.next = "FIND_RESEND"
        with m.Elif(state.needs_ack):
            d.look_up(1, Purpose.REQUEST_ACK)
        with m.Elif(queued.any()):
            m.next = "SEND_NEW"
        with m.Else():
            m.next = "IDLE"

    _new_packet_state(m, d, plan)
    _resend_states(m, d, plan.window_open, moved)
    if asking(d.config, "window", SignalKind.SENT):
        with m.State("TELL_SENT"):
            signals = d.signals.i
            m.d.comb += [signals.valid.eq(1), signals.p.kind.eq(SignalKind.SENT)]
            m.d.comb += [signals.p.size.eq(d.size), signals.p.units.eq(0)]
            m.next = "IDLE"


def _new_packet_state(m: Module, d: Datapath, plan: Plan) -> None:
    state = d.state
    with m.State("SEND_NEW"):
        m.d.comb += d.sending.eq(1)
        m.next = "IDLE"
        if d.config.pipelined:
            d.read_summary(d.following)
        with m.If(plan.wqe_ok & plan.window_open & plan.allowed):
            drained = plan.ends_message & plan.last_posted
            pausing = (
                drained | plan.at_mpr | d.records.block.own | plan.asks_if_full & below(plan.slack, d.size)
            )
            asks = pausing | plan.must_ask
            _transmit(m, d, ack_request=asks, rtx=0)
            _take_off(d, resent=0)
            if d.banded:
                d.records.store(msn=state.send_msn, unsure=0)
                m.d.comb += d.packets.i.p.ends.eq(plan.ends_message)
            d.records.claim_block()
            m.d.comb += d.packets.i.p.opens.eq(d.records.opens)
            m.d.sync += [
                state.next_psn.eq(state.next_psn + 1),
                state.outstanding.eq(state.outstanding + 1),
                state.unscanned.eq(state.unscanned + 1),
                state.send_msn.eq(state.send_msn + plan.ends_message),
                state.send_slot.eq(Mux(plan.ends_message & ~drained, plan.following, state.send_slot)),
                state.has_large.eq(state.has_large & plan.was_waiting | d.size[RECYCLED_SIZE_LOG:].any()),
                state.streaming.eq(plan.loss_free & ~pausing),
                state.unasked.eq(Mux(asks, 0, state.unasked + plan.owes)),
            ]
            with m.If(~plan.was_waiting):
                m.d.sync += state.ripening.eq(0)
                d.restart()
            with m.If(plan.again):
                d.report_again()
                with m.If(state.streaming):
                    d.restart()
            with m.If(plan.go_on(pausing=pausing, barred=_tells_sent(d)) if d.config.pipelined else 0):
                m.d.sync += plan.again.eq(1)
                m.next = "SEND_NEW"
            with m.Elif(~drained | state.resends.any()):
                d.wake()
        with m.Elif(plan.again):
            d.wake()
        with m.Elif(~plan.wqe_ok & (state.acked_msn == state.send_msn)):
            m.next = "FAIL"


def _yields(d: Datapath) -> Value:
    """A lone packet that keeps being refused lets a new one share its tries."""
    state = d.state
    lone = (state.resends == 1) & ~state.outstanding[FEW_PACKETS_LOG:].any()
    stuck = d.paced & state.retries[1:].any() & lone
    return stuck & (state.send_msn != state.posted_msn) & ~(state.force | state.faulty | d.spilled)


def _resend_states(m: Module, d: Datapath, window_open: Value, moved: Signal) -> None:
    state, head = d.state, d.state.resend_head
    last_in_queue = Signal(reset_less=True)

    with m.State("FIND_RESEND"):
        m.d.sync += last_in_queue.eq(moved == state.resends)
        d.look_up(between(state.next_psn[: len(head)], head) + 1, Purpose.RESEND)

    with m.State("RESEND"):
        m.d.comb += d.sending.eq(1)
        m.next = "IDLE"
        with m.If(~d.is_outstanding | d.records.sacked):
            # It had arrived after all, and `rcvd_bytes` takes it from `inflight` a second time.
            d.records.pop_resend()
            d.move_inflight()
            d.wake()
        with m.Elif(d.is_beyond_mpr):
            d.records.rotate_resends()
            m.d.sync += moved.eq(moved + 1)
            with m.If(~last_in_queue):
                m.next = "FIND_RESEND"
        with m.Elif(window_open):
            d.records.pop_resend()
            _transmit(m, d, ack_request=1, rtx=1)
            _take_off(d, resent=1)
            d.wake()
            with m.If(d.is_oldest):
                d.restart()

    with m.State("REQUEST_ACK"):
        m.d.sync += state.needs_ack.eq(0)
        m.next = "IDLE"
        _transmit(m, d, ack_request=1, rtx=1)
        d.wake()


def _tells_sent(d: Datapath) -> Value:
    """The QP's controller asks to hear of each packet."""
    told = asking(d.config, "window", SignalKind.SENT)
    return Const(1) if len(told) == len(SLOTS) else d.settings.cc.matches(*told)


def _transmit(m: Module, d: Datapath, *, ack_request: Value | int, rtx: int) -> None:
    d.send(ack_request=ack_request, rtx=rtx)
    m.d.comb += (d.count.retransmits if rtx else d.count.data_packets).eq(1)
    m.d.sync += [d.state.force.eq(0), d.ran.eq(0)]
    if asking(d.config, "window", SignalKind.SENT):
        with m.If(_tells_sent(d)):
            m.next = "TELL_SENT"


def _take_off(d: Datapath, *, resent: int) -> None:
    d.records.store(resent=resent, queued=0)
    d.move_inflight()
