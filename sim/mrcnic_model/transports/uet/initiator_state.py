"""An initiator's context, and the probes that the NIC remembers."""

from typing import NamedTuple

from mrcnic_hw.abi.commands import QpState
from mrcnic_hw.abi.uet import INITIATOR_IDS, PROBE_RING, Phase
from mrcnic_model.engine.requesting import TIMEOUT_UNIT_TICKS
from mrcnic_model.lib.serial import PSN_MASK, TIME_MASK, signed
from mrcnic_model.lib.settings import Fields

from .headers import WORD_MASK

_OPAQUE_MASK = 0xFFFF


class InitiatorState:
    """The low 24 bits of a PSN on the wire are the requester's.

    - `clear`: the PSN, of 32 bits, up to which all is answered.
    - `newest`, `ends`: the highest PSN sent, and whether it is its message's last.
    - `mpr`: of the last ACK that moved `clear`, or 0 before any has.
    - `port`, `entropy`: of the last data packet, for control packets to follow.
    - `uncleared`: the target may still hold a response that has been heard.
    - `leaving`: it closes as soon as it is idle.
    - `stalls`: the answers to tail probes since `clear` last moved.
    - `tries`, `close_psn`, `close_dpdcid`: of the close of its last use, while that is unanswered.
    - `wanted`, `repaid`: the units that this context has sent, and those of all before it.
    """

    def __init__(self, row: int, context: Fields, qps: int) -> None:
        self.row, self.context, self._qps = row, context, qps
        self.status = QpState.READY if context.enabled else QpState.RESET
        self.phase = Phase.CLOSED
        self.use: int = getattr(context, "use", 0)
        self.clear: int = (getattr(context, "psn_high", 0) << 24 | context.send_psn) - 1 & WORD_MASK
        self.newest = self.clear & PSN_MASK
        self.dpdcid = self.mpr = self.port = self.entropy = self.stalls = 0
        self.tries = self.close_psn = self.close_dpdcid = self.alarm = self.wanted = self.repaid = 0
        self.ends = self.uncleared = self.leaving = False

    @property
    def spdcid(self) -> int:
        return INITIATOR_IDS | (self.use * self._qps + self.row) % INITIATOR_IDS

    @property
    def last_spdcid(self) -> int:
        return INITIATOR_IDS | (self.spdcid - self._qps) % INITIATOR_IDS

    @property
    def pending(self) -> int:
        return self.newest - self.clear & PSN_MASK

    @property
    def timeout_ticks(self) -> int:
        return int(TIMEOUT_UNIT_TICKS << self.context.timeout)

    def rest(self, time: int) -> None:
        """A context that fails before it has an answer waits one timeout for that."""
        ticks = 0 if self.leaving else 1 << self.context.idle_log
        self.alarm = time + (self.timeout_ticks if self.phase == Phase.OPENING else ticks) & TIME_MASK

    def ticks_until_visit(self, time: int) -> int | None:
        idle = self.phase != Phase.CLOSED and not self.pending and self.ends
        runs = self.tries or (idle and (self.leaving or self.context.idle_log))
        return max(signed(self.alarm - time, TIME_MASK), 0) if runs else None


class SentProbe(NamedTuple):
    qp: int
    identifier: int
    time: int


class Probes:
    """An answer echoes only a number, by which the last probes can be looked up."""

    def __init__(self) -> None:
        self._count = 0
        self._ring: dict[int, SentProbe] = {}

    def add(self, probe: SentProbe) -> int:
        opaque, self._count = self._count, self._count + 1 & _OPAQUE_MASK
        self._ring[opaque % PROBE_RING] = probe
        return opaque

    def find(self, qp: int, opaque: int) -> SentProbe | None:
        recent = 1 <= self._count - opaque & _OPAQUE_MASK <= len(self._ring)
        return probe if recent and (probe := self._ring[opaque % PROBE_RING]).qp == qp else None
