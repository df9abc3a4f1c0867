"""The registers, RAMs and shared steps that the requester's handlers work with."""

from enum import Enum

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.utils import exact_log2

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import UNIT_BYTES, UNIT_LOG
from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT, RUN_PACKETS, NicConfig
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.controllers import creditor
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.engine.requester.records import Records
from mrcnic_hw.engine.requester.round_trip import probe_delay
from mrcnic_hw.engine.requester.state import INFLIGHT_BITS, MOST_DOUBLINGS, Sweep, packet_record
from mrcnic_hw.engine.requesting import QUEUE_DEPTH, Requesting
from mrcnic_hw.lib.bits import add_with_carry, floor_at_zero, minimum, ones_below, saturate, shuffle
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.pool import Pool
from mrcnic_hw.lib.serial import between, distance
from mrcnic_hw.lib.turn_queue import TurnQueue
from mrcnic_hw.messages import PAUSE_BITS, UNITS_BITS, Messages, PathNews
from mrcnic_hw.protocol import PSN_BITS, TIMESTAMP_BITS

JITTER_BITS = 5


class Purpose(Enum):
    """Why a packet is being looked up. Each names the state that follows."""

    RESEND = 0
    REQUEST_ACK = 1
    SCAN_STEP = 2
    NACK = 3
    TIMEOUT = 4


class Datapath(Requesting):
    """Each step of the protocol is a method, to be called in a state of the requester."""

    def __init__(
        self, m: Module, config: NicConfig, owner: Owner, block: wiring.Component, pool: Pool
    ) -> None:
        messages = Messages(config)
        packet = data.StructLayout({**messages.packet.members, "opens": 1})
        m.submodules.turns = self.turns = TurnQueue(messages.qp, config.qps)
        m.submodules.scans = self.scans = Fifo(messages.qp, config.qps)
        m.submodules.packets = self.packets = Fifo(packet, QUEUE_DEPTH + RUN_PACKETS * config.pipelined)
        m.submodules.feedback = self.feedback = Fifo(messages.feedback, QUEUE_DEPTH)

        def register(shape: object, name: str) -> Signal:
            return Signal(shape, name=name, reset_less=True)

        self.psn, self.record = register(PSN_BITS, "psn"), register(packet_record(config), "record")
        """The packet in hand."""
        self.records = Records(m, config, owner, pool, self.psn, self.record)
        # A SACK gives the directory up to nine orders, but only once it has few. Others give five at most.
        super().__init__(m, config, owner, block, self.feedback, self.records.directory.queue)
        self.now = self.time[:TIMESTAMP_BITS]
        self.behind = register(self.state.outstanding.shape(), "behind")
        self._locating = Signal(name="locating")
        self.located = self.state.next_psn - Mux(self._locating, self.behind, 0)
        """`next_psn`, but in the state `LOCATE`. One source for `psn` spares it a multiplexer."""
        self.purpose = register(Purpose, "purpose")
        self.banded = config.in_band is not None
        self.size = Cat(self.record.size_bytes if self.banded else Const(0, 2), self.record.size_words)
        if self.banded:
            in_band_size = (MIN_PMTU << self.settings.pmtu_log) | in_band.overhead_of(
                block.overhead, self.settings
            )
            self.full_size = Mux(self.settings.in_band, in_band_size, self.full_size)
            m.d.comb += self.installed.in_band.eq(self.command.transport == config.in_band)
            m.d.comb += [
                each.i.p.in_band.eq(self.settings.in_band) for each in (self.packets, self._failures)
            ]
        self.credited = creditor(config) is not None
        """A window of 0 is then shut even with nothing outstanding, and that silence is not the peer's."""
        if self.credited:
            m.d.comb += [
                self.installed.asks_credit.eq(in_band.asks_credit(config, self.context)),
                self.packets.i.p.units.eq((self.size + UNIT_BYTES - 1)[UNIT_LOG:]),
                self.signals.i.p.credit.eq(self.reply.body.sack.rcvd_bytes),
            ]
        self.newer = register(PSN_BITS, "newer")
        """How many PSNs were sent after the one in hand, a cycle later."""
        self.is_outstanding = register(1, "is_outstanding")
        self.is_oldest = register(1, "is_oldest")
        self.is_beyond_mpr = register(1, "is_beyond_mpr")
        self.mpr = self.state.mpr.shift_left(exact_log2(MPR_UNIT))
        self.idle, self.releasing = Signal(name="idle"), Signal(name="releasing_blocks")
        """The machine is in `IDLE`; and the QP gives back what blocks it can, as after any other state."""
        self.has_packets = Signal(name="has_packets")
        self.ran = Signal(name="ran")
        """The last packet was part of a run, and not its first."""
        self.waiting = Signal(name="waiting")
        self.timing = Signal(name="timing")
        """The ACK timer runs."""
        self.spilled = self.state.has_blocks & self.state.block.own
        """The newest packet is in the QP's own record, so no new one can follow."""
        self.may_probe = self.settings.learn_probe | self.settings.probe_ticks.any()
        self.paced = Signal(name="paced")
        self.probe_delay = Signal(TIMESTAMP_BITS + 1, name="probe_delay")
        self.pause = register(PAUSE_BITS, "pause")
        """The least wait that the state `SET_ALARM` sets. Jitter adds up to twice as much."""
        self._doublings = register(range(MOST_DOUBLINGS + 1), "doublings")
        self._holds_back = Signal(name="holds_back")
        self._restarting, self._releasing = Signal(name="restarting"), Signal(name="releasing")
        self.moved_bytes = Signal(INFLIGHT_BITS, name="moved_bytes")
        """What `move_inflight` moves: the size of the packet in hand, unless a state drives it."""
        self.sending = Signal(name="sending")
        """High throughout the states that add to `inflight`, so that no late condition reaches its adder."""
        self._moving = Signal(name="moving")
        self._signal_kind = register(SignalKind, "signal_kind")
        self._signal_units = register(UNITS_BITS, "signal_units")
        self._wire()

    def _wire(self) -> None:
        m, state, settings = self.m, self.state, self.settings
        upcoming = self.owner.next_state
        m.d.comb += [
            self.waiting.eq((state.outstanding != 0) | (state.acked_msn != state.send_msn)),
            self.timing.eq(self.ready & self.waiting & ~self.owner.updated.streaming & ~state.holding),
            self.has_packets.eq(state.resends.any() | state.needs_ack | (state.send_msn != state.posted_msn)),
            self.paced.eq(~(state.cwnd[UNIT_LOG:] & ~ones_below(settings.pmtu_log, 16)).any()),
            self.probe_delay.eq(probe_delay(state.round_trip, settings)),
            self.moved_bytes.eq(self.size),
            self.records.directory.forget.eq(self.idle),
            self.turns.i.valid.eq(self.waking),
            self.packets.i.p.paced.eq(self.paced),
            self.packets.i.p.epoch.eq(settings.epoch),
            self.packets.i.p.psn.eq(self.psn),
            self.packets.i.p.slot.eq(self.record.slot),
            self.feedback.i.p.psn.eq(self.psn),
            *(queue.i.p.record.eq(self.records.row) for queue in (self.packets, self.feedback)),
            self.signals.i.p.kind.eq(self._signal_kind),
            self.signals.i.p.units.eq(self._signal_units),
            self.signals.i.p.inflight_units.eq(saturate(floor_at_zero(state.inflight)[UNIT_LOG:], 16)),
        ]
        m.d.comb += [
            queue.i.p.qp.eq(self.qp) for queue in (self.turns, self.scans, self.packets, self.feedback)
        ]
        self.read_summary(upcoming.send_slot)
        with m.If(self.owner.busy):
            m.d.sync += [
                self.newer.eq(self.newer_than(self.psn)),
                self.is_outstanding.eq(self.newer < state.outstanding),
                self.is_oldest.eq(self.newer[: len(self.behind)] + 1 == state.outstanding),
            ]

    def shared_steps(self) -> None:
        """Call after the state machine, for the reason that `Owner.machine` gives."""
        m, state = self.m, self.state
        with m.If(self._moving):
            change = Mux(self.sending, self.moved_bytes, ~self.moved_bytes)
            m.d.sync += state.inflight.eq(add_with_carry(state.inflight, change, ~self.sending))
        was_idle = Signal(init=1)
        m.d.sync += was_idle.eq(self.idle)
        with m.If(self.idle & ~was_idle | self.releasing):
            self.records.release(ready=self.ready, waiting=self.waiting)
        with m.If(self.signals.i.valid & ~self.idle):
            m.d.sync += state.deciding.eq(self.paced)
        with m.If(self._restarting):
            m.d.sync += [state.timer_start.eq(self.time), state.probes.eq(0)]
            with m.If(~state.holding | self._releasing):
                m.d.sync += state.alarm.eq(self.time + self.probe_delay)

    def set_size(self, size: Value) -> None:
        """Of the packet in hand."""
        self.m.d.sync += self.size.eq(size) if self.banded else self.record.size_words.eq(size[2:])

    def newer_than(self, psn: Value) -> Value:
        """How many PSNs were sent after `psn`. The top bit is set if it was never sent."""
        return between(self.state.next_psn, psn)

    def look_up(self, behind: ValueLike, purpose: Purpose) -> None:
        """Take `next_psn - behind` in hand with its record, and go on to the state `purpose`."""
        self.m.d.sync += [self.behind.eq(behind), self.purpose.eq(purpose)]
        self.m.next = "LOCATE"

    def shared_states(self) -> None:
        m, state = self.m, self.state
        with m.State("LOCATE"):
            m.d.comb += self._locating.eq(1)
            m.d.sync += self.psn.eq(self.located)
            m.d.sync += self.is_beyond_mpr.eq(distance(state.outstanding, self.behind) >= self.mpr)
            m.next = "FIND_RECORD"
        with m.State("FIND_RECORD"):
            self.records.find()
            m.d.sync += self.record.eq(self.records.stored)
            with m.If(self.purpose == Purpose.RESEND):
                m.d.sync += self.record.sent.eq(self.now)
            for purpose in Purpose:
                with m.If(self.records.found & (self.purpose == purpose)):
                    m.next = purpose.name
        with m.State("SIGNAL"):
            m.d.comb += self.signals.i.valid.eq(1)
            m.next = "IDLE"
            with m.If(self._holds_back):
                m.next = "DOUBLE"
        self._alarm_states()
        self.ring_states(cleared=("outstanding", "unscanned"))

    def _alarm_states(self) -> None:
        m, state, pause = self.m, self.state, self.pause
        draws = Signal(JITTER_BITS, reset_less=True)
        with m.State("DOUBLE"):
            m.d.sync += [self._holds_back.eq(0), self._doublings.eq(self._doublings - 1)]
            with m.If(self._doublings == 0):
                m.next = "SET_ALARM"
            with m.Else():
                m.d.sync += pause.eq(Mux(pause[-1], -1, pause << 1))
        with m.State("SET_ALARM"):
            lfsr = shuffle(state.lfsr) ^ self.time[:8]
            m.d.sync += [state.lfsr.eq(lfsr), draws.eq(lfsr), state.alarm.eq(self.time + pause)]
            m.next = "JITTER"
        with m.State("JITTER"):
            m.d.sync += [pause.eq(pause >> 1), draws.eq(draws >> 1)]
            with m.If(draws[0]):
                m.d.sync += state.alarm.eq(state.alarm + pause)
            with m.If(draws[1:] == 0):
                m.next = "IDLE"

    def prepare_alarm(self, ticks: Value, doublings: ValueLike) -> None:
        """For the state `DOUBLE`."""
        self.m.d.sync += [self.pause.eq(ticks), self._doublings.eq(minimum(doublings, MOST_DOUBLINGS))]

    def prepare_back_off(self, doublings: Value) -> None:
        self.prepare_alarm(self.probe_delay[3:] | 1, doublings)

    def retry_oldest(self, *, excused: ValueLike = 0) -> None:
        """It was refused, or its resend lost. If that keeps happening, the QP holds back."""
        m, state = self.m, self.state
        self.count_retry()
        self.prepare_back_off(floor_at_zero(state.retries - 1))
        m.d.sync += state.backoff.eq(0)
        with m.If(state.retries.any() & ~(self.paced | excused)):
            m.d.sync += [state.holding.eq(1), self._holds_back.eq(1)]

    def wait_for_room(self) -> None:
        """A target in band has no room for the oldest packet yet. It is alive, so the retries start anew."""
        m, state = self.m, self.state
        self.prepare_back_off(state.refusals)
        m.d.sync += [state.retries.eq(0), state.backoff.eq(0)]
        m.d.sync += state.refusals.eq(state.refusals + (state.refusals != MOST_DOUBLINGS))
        with m.If(~self.paced):
            m.d.sync += [state.holding.eq(1), self._holds_back.eq(1)]

    def sweep(self, kind: Sweep | Value) -> None:
        """Judge every outstanding packet again. With none, only the transport ACK can be missing."""
        m, state = self.m, self.state
        with m.If(state.outstanding != 0):
            m.d.sync += [state.sweep.eq(kind), state.unscanned.eq(state.outstanding), state.ripening.eq(0)]
            self.start_scan()
        with m.Else():
            m.d.sync += (state.answered if kind is Sweep.PROBE else state.needs_ack).eq(self.waiting)

    def release(self) -> None:
        """One in 64 leaves the alarm ringing. Otherwise short pauses could put off the probe for ever."""
        state = self.state
        self.m.d.sync += state.holding.eq(0)
        self.restart()
        self.wake()
        all_queued = state.resends == state.outstanding
        with self.m.If(state.lfsr[-6:].any() | all_queued):
            self.m.d.comb += self._releasing.eq(1)
            self.queue_up()

    def queue_up(self) -> None:
        """Wake. With only resends to wait for, the time until its turn is no silence of the peer's."""
        state = self.state
        with self.m.If(state.resends.any() & (state.inflight[-1] | (state.inflight == 0))):
            self.change(streaming=1)
        self.wake()

    def start_scan(self) -> None:
        self.m.d.comb += self.scans.i.valid.eq(~self.state.scanning)
        self.m.d.sync += self.state.scanning.eq(1)

    def restart(self) -> None:
        self.m.d.comb += self._restarting.eq(1)

    def progress(self) -> None:
        self.restart()
        for name in ("retries", "backoff", "needs_ack", "answered", "silent", *["refusals"] * self.banded):
            self.m.d.sync += self.state[name].eq(0)

    def move_inflight(self) -> None:
        """Add `moved_bytes` to `inflight` if `sending`, or else take them from it."""
        self.m.d.comb += self._moving.eq(1)

    def report_again(self) -> None:
        """A further packet of a run shows in the taps as a turn of its own."""
        tap, stored = self.owner.tap, self.owner.taps["requester_state"]
        source = SOURCES["requester"].index("turn")
        self.m.d.comb += [
            *tap.report(source=source, time=self.time, room=1, settled=0, again=1),
            stored.valid.eq(1),
        ]
        self.m.d.sync += self.ran.eq(1)

    def send(self, *, ack_request: ValueLike = 0, rtx: int = 0, probe: int = 0) -> None:
        packet = self.packets.i
        self.m.d.comb += [packet.valid.eq(1), packet.p.ack_request.eq(ack_request)]
        self.m.d.comb += [packet.p.rtx.eq(rtx), packet.p.probe.eq(probe)]

    def requeue(self, kind: ValueLike) -> None:
        """Queue the packet in hand for resending, and go on to signal that as `kind`."""
        self.records.store(queued=1)
        self.move_inflight()
        self.records.append_resend()
        self.prepare_signal(kind, (self.size + UNIT_BYTES - 1)[UNIT_LOG:])
        self.m.next = "SIGNAL"

    def prepare_signal(self, kind: ValueLike, units: Value) -> None:
        self.m.d.sync += [self._signal_kind.eq(kind), self._signal_units.eq(units)]

    def tell_paths(self, news: PathNews | Value) -> None:
        self.m.d.comb += [self.feedback.i.valid.eq(1), self.feedback.i.p.news.eq(news)]
