"""Finding lost packets: from SACKs (MRC 7.4.5), by a probe (7.4.6) and by timeout (7.4.1, 7.4.2)."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.utils import exact_log2

from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.abi.units import UNIT_LOG
from mrcnic_hw.engine.requester.datapath import Datapath, Purpose
from mrcnic_hw.engine.requester.state import ALARM_BITS, Sweep
from mrcnic_hw.lib.bits import floor_at_zero, ones_below, saturate
from mrcnic_hw.lib.serial import before, distance
from mrcnic_hw.lib.timers import SHORTEST_TIMEOUT_TICKS
from mrcnic_hw.messages import TIME_BITS, PathNews

LONGEST_TIMED_EXPONENT = 10
"""After a longer timeout, timestamps may have wrapped and no longer tell a packet's age."""
PROBES_PER_DOUBLING_LOG = 2
EXTRA_DOUBLINGS = 3
PROBES_BEFORE_ACK_REQUEST_LOG = 3
PROBE_BURST_LOG = 4
GENTLE_RETRIES = 6
EXTENSIONS_LOG = 3


def scan_states(m: Module, d: Datapath) -> None:
    """Seven to nine cycles for one step of the walk, and up to 17 more if the QP then holds back."""
    state, record = d.state, d.record
    sweeping = state.sweep != Sweep.NONE

    oldest_spared = Signal.like(d.now, reset_less=True)

    with m.State("SCAN"):
        m.d.sync += [state.scanning.eq(0), oldest_spared.eq(d.now - state.horizon)]
        with m.If(~d.ready):
            m.next = "IDLE"
        with m.Elif(state.unscanned == 0):
            m.d.sync += state.sweep.eq(Sweep.NONE)
            m.next = "IDLE"
        with m.Else():
            d.look_up(state.unscanned, Purpose.SCAN_STEP)

    def pass_over(packets: Value | int) -> None:
        m.d.sync += state.unscanned.eq(state.unscanned - packets)
        d.start_scan()
        m.next = "IDLE"

    with m.State("SCAN_STEP"):
        swept = (state.sweep >= Sweep.TIMEOUT) | (state.sweep == Sweep.FIRST_TIMEOUT) & d.is_oldest
        with m.If(d.records.sacked & ~d.records.block.own):
            m.next = "PASS_SACKED"
        with m.Elif(d.records.sacked | record.queued | record.resent & ~sweeping):
            m.next = "PASS"
        with m.Elif(swept | (distance(d.now, record.sent) > oldest_spared)):
            m.next = "LOSE"
        with m.Elif(record.resent):
            m.next = "PASS"
        with m.Else():
            m.d.sync += state.sweep.eq(Sweep.NONE)
            m.next = "IDLE"

    with m.State("PASS"):
        pass_over(1)
    with m.State("PASS_SACKED"):
        pass_over(d.records.run)

    with m.State("LOSE"):
        # A timeout has counted its own retry.
        counts = d.is_oldest & record.resent & state.sweep.matches(Sweep.PROBE, Sweep.CARRIER)
        with m.If(counts & d.exhausted):
            m.d.sync += state.sweep.eq(Sweep.NONE)
            d.fail(Status.RETRY_EXCEEDED)
        with m.Else():
            pass_over(1)
            d.requeue(SignalKind.LOSS)
            if d.banded:
                d.records.store(unsure=record.unsure | record.resent)
            m.d.comb += d.count.losses.eq(1)
            with m.If(counts):
                d.retry_oldest(excused=state.sweep == Sweep.CARRIER)
            with m.If(state.sweep == Sweep.CARRIER):
                m.next = "EXCUSE"
            with m.Else():
                d.tell_paths(PathNews.LOST)

    with m.State("EXCUSE"):
        d.wake()
        m.next = "IDLE"

    with m.State("RETURNED"):
        with m.If(d.ready & state.silent):
            m.d.sync += state.silent.eq(0)
            d.sweep(Sweep.CARRIER)
            d.wake()
            # Asking for an ACK spends no retry, so its timer must run on however often the carrier changes.
            with m.If(state.outstanding != 0):
                m.d.sync += state.backoff.eq(0)
                d.release()
        m.next = "IDLE"


def may_probe(m: Module, d: Datapath) -> Value:
    """Each of the NIC's probes is a debt, and each gap pays one off."""
    gap, debt = Signal.like(d.settings.probe_gap_ticks, name="gap"), Signal(PROBE_BURST_LOG + 1, name="debt")
    start = Signal(len(gap) + 1, name="gap_start", reset_less=True)
    now = d.block.time[: len(start)]
    with m.If(d.packets.i.valid & d.packets.i.p.probe):
        m.d.sync += [debt.eq(debt + 1), gap.eq(d.settings.probe_gap_ticks)]
    with m.Elif(debt.any() & (distance(now, start) >= gap)):
        m.d.sync += [debt.eq(debt - 1), start.eq(now)]
    with m.If(debt == 0):
        m.d.sync += start.eq(now)
    return ~debt[-1]


def timer_states(m: Module, d: Datapath, room: Value) -> None:
    """Three cycles for a visit, nine for a timeout, and seven to 23 for a probe."""
    state, settings = d.state, d.settings
    elapsed = Signal(TIME_BITS, reset_less=True)
    exponent, spared = Signal.like(d.exponent, reset_less=True), Signal.like(d.now, reset_less=True)
    expired, rings, ripe, crowded, eager = Signal(), Signal(), Signal(), Signal(), Signal()
    doublings, extends = Signal(4, reset_less=True), Signal()

    with m.State("TIMER"):
        m.d.sync += [
            elapsed.eq(d.time - state.timer_start),
            exponent.eq(d.exponent),
            # Where a dead switch takes most probes or answers, it may take many tries to get one through.
            eager.eq(~(state.retries.any() | d.paced)),
            # QPs with under a quarter of a packet are so many that their probes could fill the link.
            crowded.eq(~(state.cwnd[UNIT_LOG - 2 :] & ~ones_below(settings.pmtu_log, 18)).any()),
            spared.eq(SHORTEST_TIMEOUT_TICKS // 2 << settings.timeout),
            rings.eq(~before(d.time[:ALARM_BITS], state.alarm)),
            ripe.eq(state.ripening & ~before(d.time[:ALARM_BITS], state.ripe_at)),
        ]
        m.next = "IDLE"
        with m.If(d.timing | d.ready & state.holding):
            m.next = "READ_CLOCK"

    with m.State("READ_CLOCK"):
        periods = elapsed[exact_log2(SHORTEST_TIMEOUT_TICKS) :]
        m.d.sync += expired.eq((periods & ~ones_below(exponent, len(periods))).any())
        extra = Mux(eager, -EXTRA_DOUBLINGS, Mux(crowded, EXTRA_DOUBLINGS, 0))
        m.d.sync += doublings.eq(floor_at_zero(state.probes[PROBES_PER_DOUBLING_LOG:] + extra))
        # So that the last retries outlast a crowd, each doubles a pause. Probes see if it has left.
        owed = state.probes[:EXTENSIONS_LOG] + GENTLE_RETRIES < state.retries
        m.d.sync += extends.eq(d.paced & owed & ~state.probes[EXTENSIONS_LOG:].any())
        m.next = "VISIT"

    with m.State("VISIT"):
        m.next = "IDLE"
        with m.If(state.holding):
            with m.If(rings & extends):
                d.prepare_alarm(saturate(elapsed[1:], len(d.pause)), 0)
                m.next = "PROBE"
            with m.Elif(rings):
                d.release()
        with m.Elif(expired):
            m.d.comb += d.count.timeouts.eq(1)
            with m.If(d.exhausted):
                d.fail(Status.RETRY_EXCEEDED)
            with m.Else():
                d.count_retry()
                d.look_up(state.outstanding, Purpose.TIMEOUT)
        with m.Elif(ripe):
            m.d.sync += state.ripening.eq(0)
            with m.If(state.sweep == Sweep.NONE):
                m.d.sync += state.horizon.eq(state.horizon + state.round_trip.reorder)
                d.start_scan()
        with m.Elif(rings & d.may_probe):
            d.prepare_back_off(doublings)
            m.next = "PROBE"

    with m.State("PROBE"):
        _probe(m, d, room & d.may_probe)

    with m.State("TIMEOUT"):
        d.lengthen_timeout()
        with m.If(state.outstanding != 0):
            m.d.sync += state.force.eq(state.force | d.paced | d.record.queued)
        first_and_short = (state.retries == 1) & (settings.timeout <= LONGEST_TIMED_EXPONENT)
        m.d.sync += [state.horizon.eq(d.now - spared), state.silent.eq(1)]
        d.sweep(Mux(first_and_short, Sweep.FIRST_TIMEOUT, Sweep.TIMEOUT))
        d.restart()
        d.wake()
        m.next = "IDLE"


def _probe(m: Module, d: Datapath, room: Value) -> None:
    state = d.state
    m.d.sync += state.silent.eq(1)
    with m.If(state.answered & (state.outstanding == 0) & state.probes[PROBES_BEFORE_ACK_REQUEST_LOG:].any()):
        m.d.sync += [state.answered.eq(0), state.probing.eq(0), state.needs_ack.eq(1)]
        d.wake()
    with m.Elif(room):
        d.send(probe=1)
        m.d.comb += d.count.probes.eq(1)
        with m.If((state.probes == 0) | ~state.probing | before(d.now, state.probed_at)):
            m.d.sync += [state.probing.eq(1), state.probed_at.eq(d.now)]
    with m.If(~state.probes.all()):
        m.d.sync += state.probes.eq(state.probes + 1)
    m.next = "DOUBLE"
