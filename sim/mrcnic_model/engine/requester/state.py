"""The requester's state for one QP, and the steps that touch nothing else."""

from dataclasses import dataclass
from enum import IntEnum

from mrcnic_hw.abi.commands import UNIT_BYTES, QpState
from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT
from mrcnic_hw.abi.rings import Status
from mrcnic_model.engine.requesting import RequesterState
from mrcnic_model.lib.queue import Queue
from mrcnic_model.lib.serial import PSN_MASK, STAMP_MASK, TIME_MASK, before, signed
from mrcnic_model.lib.settings import Fields

from .round_trip import RoundTrip

_INFLIGHT_MASK = (1 << 26) - 1
_STALE_UNITS = 1 << 17
_FEW_PACKETS = 64
ALARM_MASK = (1 << 18) - 1


class Sweep(IntEnum):
    """What a scan of all outstanding packets follows."""

    NONE = 0
    PROBE = 1
    FIRST_TIMEOUT = 2
    TIMEOUT = 3
    CARRIER = 4


def ticks_until(alarm: int, time: int) -> int:
    return max(signed(alarm - time, ALARM_MASK), 0)


@dataclass(slots=True)
class SentPacket:
    slot: int
    size: int
    sent: int
    msn: int
    resent: bool = False
    queued: bool = False
    unsure: bool = False
    """A resend was taken for lost, so a reply that echoes no time may be to that or to a later one."""

    @property
    def units(self) -> int:
        return -(-self.size // UNIT_BYTES)

    def is_echoed(self, rtx: int, timestamp: int) -> bool:
        """Whether a reply is to this packet's latest transmission."""
        return rtx == self.resent and not (rtx and before(timestamp, self.sent, STAMP_MASK))


_NO_RECORD = SentPacket(0, 0, 0, 0)


class SendState(RequesterState):
    """Bit 0 of `sacked` is for the oldest outstanding PSN.

    - `unscanned`: how many of the newest PSNs loss detection has yet to pass.
    - `horizon`, `sweep`: packets sent before that time are lost; and why all are being judged again.
    - `ripening`, `ripe_at`: the last SACK showed a hole, which is a loss from that time on.
    - `alarm`: when to probe or, while `holding`, when the QP may send again.
    - `probed_at`, `answered`: when the first unanswered probe left; one drew a SACK, but no transport ACK.
    - `silent`: it has probed or timed out since its last progress or change of carrier.
    - `deciding`, `asleep`: a paced QP waits for its controller; it may be roused from its pause.
    - `unasked`: packets sent since a signaled message ended without asking for an ACK.
    - `streaming`: no answer is due, so the timer rests until the next turn.
    - `force`, `needs_ack`: send one packet despite the window; resend the newest to draw an ACK.
    - `doomed`: in band, the status with which the oldest message will end.
    - `refusals`: in band, how often the target has had no room since the last progress.
    """

    __slots__ = (
        *("next_psn", "outstanding", "unscanned", "sacked", "cwnd", "inflight", "mpr", "rcvd_units"),
        *("round_trip", "alarm", "probes", "probed_at", "probing", "answered", "ripening", "ripe_at"),
        *("resends", "horizon", "sweep", "holding", "deciding", "silent", "lfsr", "unasked"),
        *(
            "streaming",
            "force",
            "needs_ack",
            "scanning",
            "asleep",
            "blocks",
            "spilled",
            "heard",
            "doomed",
            "refusals",
            "_places",
            "_records",
            *("_kept", "epoch", "cc", "_pmtu"),
        ),
    )

    def __init__(self, row: int, context: Fields, places: int) -> None:
        super().__init__(row, context)
        self.next_psn: int = context.send_psn
        self.outstanding = self.unscanned = self.sacked = self.blocks = 0
        self.cwnd: int = context.initial_cwnd
        self.mpr: int = context.send_mpr
        self.inflight = self.rcvd_units = 0
        self.resends = Queue()
        self.horizon = 0
        self.sweep = Sweep.NONE
        self.round_trip = RoundTrip(context)
        self.lfsr: int = context.seed
        self.alarm = self.probes = self.probed_at = self.ripe_at = self.unasked = self.refusals = 0
        self.probing = self.answered = self.ripening = self.holding = self.deciding = False
        self.streaming = self.force = self.needs_ack = self.scanning = self.silent = False
        self.asleep = self.spilled = self.heard = False
        self.doomed = Status.OK
        self._places = places
        self._records = [_NO_RECORD]
        """By PSN, modulo their number. That doubles, up to `places`, to hold the newest `_kept`."""
        self._kept = 0
        self.epoch, self.cc, self._pmtu = context.epoch, context.cc, MIN_PMTU << context.pmtu_log

    @property
    def waiting(self) -> bool:
        return self.outstanding > 0 or self.acked_msn != self.send_msn

    @property
    def window_open(self) -> bool:
        return self.cwnd > self.inflight or self.outstanding == 0 or self.force

    @property
    def has_packets(self) -> bool:
        return bool(self.resends) or self.needs_ack or self.send_msn != self.posted_msn

    @property
    def paced(self) -> bool:
        return self.cwnd < self._pmtu

    @property
    def crowded(self) -> bool:
        """QPs with such windows are so many that their probes could fill the link."""
        return self.cwnd < self._pmtu >> 2

    @property
    def yields(self) -> bool:
        """A lone packet that keeps being refused lets a new one share its tries."""
        stuck = self.paced and self.retries > 1 and len(self.resends) == 1 and self.outstanding < _FEW_PACKETS
        return stuck and self.send_msn != self.posted_msn and not (self.force or self.faulty or self.spilled)

    @property
    def may_probe(self) -> bool:
        return bool(self.context.learn_probe or self.context.probe_ticks)

    @property
    def inflight_units(self) -> int:
        return max(0, min(self.inflight // UNIT_BYTES, 0xFFFF))

    def report(self) -> dict[str, int]:
        own = {name: getattr(self, name) for name in ("next_psn", "cwnd", "outstanding")}
        listed = self.listed or self.scanning
        return own | {"listed": listed, "inflight": self.inflight % (1 << 32), "resends": len(self.resends)}

    def abandon(self) -> None:
        self.outstanding = self.unscanned = self.sacked = 0

    def ticks_until_visit(self, time: int) -> int | None:
        """How long until the timer has something to do; None while it does not run."""
        if self.status != QpState.READY:
            return None
        if self.holding:
            return ticks_until(self.alarm, time)
        if not self.waiting or self.streaming:
            return None
        ticks = max(self.timeout_ticks - (time - self.timer_start & TIME_MASK), 0)
        if self.may_probe:
            ticks = min(ticks, ticks_until(self.alarm, time))
        return min(ticks, ticks_until(self.ripe_at, time)) if self.ripening else ticks

    def position(self, psn: int) -> int | None:
        """How far a PSN lies above the oldest; None if it is not outstanding."""
        behind = self.next_psn - psn & PSN_MASK
        return self.outstanding - behind if 1 <= behind <= self.outstanding else None

    def unacknowledged(self, psn: int) -> bool:
        position = self.position(psn)
        return position is not None and not self.sacked >> position & 1

    def record(self, psn: int) -> SentPacket:
        assert self.next_psn - 1 - psn & self._places - 1 < self._kept, "that record has been forgotten"
        return self._records[psn & len(self._records) - 1]

    def add_inflight(self, size: int) -> None:
        self.inflight = signed(self.inflight + size, _INFLIGHT_MASK)

    def count_received(self, rcvd_units: int) -> int:
        """Take what a SACK newly reports out of `inflight`, and return it in units (MRC 8.4)."""
        units = rcvd_units - self.rcvd_units & PSN_MASK
        if units >= _STALE_UNITS:
            return 0
        self.rcvd_units = rcvd_units
        self.add_inflight(-UNIT_BYTES * units)
        return units

    def add_packet(self, record: SentPacket) -> None:
        """It forgets those that have been acknowledged, unless the resend queue may still name one."""
        if self._kept > self.outstanding and not self.resends:
            self._kept = self.outstanding
        if self._kept == len(self._records) < self._places:
            self._records = self._records * 2
        self._records[self.next_psn & len(self._records) - 1] = record
        self._kept = min(self._kept + 1, self._places)
        self.next_psn = self.next_psn + 1 & PSN_MASK
        self.outstanding += 1
        self.unscanned += 1
        self.add_inflight(record.size)

    def mark_sacked(self, first_psn: int, bitmap: int) -> int:
        """Return the bits of `sacked` that were clear until now."""
        shift = signed(first_psn - self.next_psn + self.outstanding, PSN_MASK)
        if shift >= self.outstanding:
            return 0
        aligned = bitmap << shift if shift >= 0 else bitmap >> -shift
        news = aligned & (1 << self.outstanding) - 1 & ~self.sacked
        self.sacked |= news
        return news

    def advance(self, cack_psn: int) -> bool:
        """Forget the PSNs up to `cack_psn`, and say whether there were any."""
        remaining = (self.next_psn - cack_psn & PSN_MASK) - 1
        if remaining >= self.outstanding:
            return False
        self.sacked >>= self.outstanding - remaining
        self.outstanding = remaining
        self.unscanned = min(self.unscanned, remaining)
        return True

    def requeue(self, psn: int) -> None:
        record = self.record(psn)
        record.queued = True
        self.resends.append(psn)
        self.add_inflight(-record.size)

    def pass_over_resends(self) -> bool:
        """Move wanted packets beyond the MPR from the head to the tail (MRC 7.5.4). False if all are."""
        for _ in range(len(self.resends)):
            psn: int = self.resends[0]
            if not self.unacknowledged(psn) or (self.position(psn) or 0) < MPR_UNIT * self.mpr:
                return True
            self.resends.append(self.resends.popleft())
        return False

    def take_resend(self) -> SentPacket:
        """Remove the head of the resend queue. It is in flight again, or a SACK has paid for it twice."""
        record = self.record(self.resends.popleft())
        self.add_inflight(record.size)
        return record
