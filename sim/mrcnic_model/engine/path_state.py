"""One QP's EVs: the health of each, and the walk over them (MRC 9.3.1)."""

from typing import NamedTuple

from mrcnic_hw.abi.commands import Balancer
from mrcnic_hw.abi.config import NicConfig
from mrcnic_model.lib.serial import shuffle
from mrcnic_model.lib.settings import Fields

RECYCLED_EVS = 32
REUSED_EVS = 8
_RUN_PSNS = 64


class Health(NamedTuple):
    penalty: int = 0
    bad: bool = False
    denied: bool = False
    doubt: int = 0
    """1 after a loss, and one more for each probe since, up to 3."""

    @property
    def active(self) -> bool:
        return not (self.doubt or self.denied)


_GOOD = Health()


class PathState:
    """What a QP knows of its paths.

    - `lfsr`, `counter`, `key`: each port's walk over its EVs.
    - `active`, `doubted_evs`: how many EVs are in use on each port, and how many are in doubt.
    - `proven`: an EV that has just carried a packet or a probe, and its answer.
    - `recycled`: a queue of EVs to use again. The last `remembered` of them serve in turn once it is empty.
    - `cursor`, `probed_at`: the next EV to consider for a probe, and when the last was.
    """

    __slots__ = (
        *("row", "context", "ports", "lfsr", "next_port", "next_psn", "counter", "key"),
        *("active", "doubted_evs", "peer_ports", "proven", "has_proven", "has_block", "heard_at"),
        *("recycled", "recycle_head", "recycle_tail", "remembered", "reused"),
        *("cursor", "probed_at", "probes", "_mask", "_evs_per_port", "_health"),
        *("epoch", "explicit_evs", "entropy", "recycling"),
    )

    def __init__(self, row: int, context: Fields, config: NicConfig) -> None:
        self.row = row
        self.context = context
        self.epoch = context.epoch if context.enabled else None
        self.explicit_evs, self.entropy = context.explicit_evs, context.entropy
        self.recycling = context.balancer == Balancer.RECYCLE
        self._mask: int = (1 << context.evs_log) - 1
        self._evs_per_port = config.evs_per_port
        self._health: dict[int, Health] = {}
        self.peer_ports = (1 << config.ports) - 1
        self.ports: int = context.ports & self.peer_ports
        self.lfsr: int = context.seed
        self.next_psn: int = context.send_psn % (2 * config.mpr)
        self.counter = [0] * config.ports
        self.key: list[int] = [context.seed & self._mask] * config.ports
        self.active = [(self.ports >> port & 1) * (self._mask + 1) for port in range(config.ports)]
        self.next_port = self.doubted_evs = self.proven = 0
        self.recycle_head = self.recycle_tail = self.remembered = self.reused = 0
        self.cursor = self.probed_at = self.probes = 0
        self.has_proven = self.has_block = False
        self.heard_at = 0
        self.recycled = bytearray(RECYCLED_EVS)

    def recycle(self, ev: int) -> None:
        queued = (self.recycle_tail - self.recycle_head) % (2 * RECYCLED_EVS)
        if self.has_block and self.recycling and queued < RECYCLED_EVS:
            self.recycled[self.recycle_tail % RECYCLED_EVS] = ev
            self.recycle_tail = (self.recycle_tail + 1) % (2 * RECYCLED_EVS)
            self.remembered = min(self.remembered + 1, REUSED_EVS)

    @property
    def reach(self) -> int:
        """The ports that its packets take while all have carrier."""
        return self.active_ports & self.peer_ports or self.active_ports

    @property
    def active_ports(self) -> int:
        return sum(1 << port for port, evs in enumerate(self.active) if evs)

    def owns(self, ev: int) -> bool:
        port, k = divmod(ev, self._evs_per_port)
        return bool(self.ports >> port & 1) and k <= self._mask

    def health(self, ev: int) -> Health:
        return self._health.get(ev, _GOOD) if self._health else _GOOD

    def is_active(self, ev: int) -> bool:
        return (health := self.health(ev)) is _GOOD or health.active

    def set_health(self, ev: int, new: Health) -> None:
        old, self._health[ev] = self.health(ev), new
        self.active[ev // self._evs_per_port] += new.active - old.active
        self.doubted_evs += bool(new.doubt) - bool(old.doubt)

    def forget(self) -> None:
        """Give up the block, and all but the denials with it."""
        for ev, health in self._health.items():
            self.set_health(ev, Health(denied=health.denied))
        self.recycle_head = self.recycle_tail = self.remembered = self.reused = 0
        self.has_block = False

    def take_known_good(self, *, probe: bool, draws_answer: bool) -> tuple[int | None, bool]:
        """An EV that has just worked, if there is one for this packet; and whether to look for new ones."""
        if not probe and self.recycle_head != self.recycle_tail:
            ev = self.recycled[self.recycle_head % RECYCLED_EVS]
            self.recycle_head = (self.recycle_head + 1) % (2 * RECYCLED_EVS)
            # Otherwise a sparse QP would keep to a few paths.
            if self.doubted_evs or not draws_answer:
                return ev, False
        if (probe or draws_answer) and self.has_proven:
            self.has_proven = self.doubted_evs > 0 and not probe
            return self.proven, False
        if (self.probes & 1 if probe else self.doubted_evs) and self.remembered:
            ev = self.recycled[(self.recycle_tail - 1 - self.reused) % RECYCLED_EVS]
            self.reused = (self.reused + 1) % self.remembered
            return ev, self.reused == 0 and not probe
        return None, False

    def walk(self, port: int) -> int:
        """The next of a port's active EVs; failing that of its doubted ones, or else of its denied ones."""
        denied_in_a_row = 0
        while True:
            self.lfsr = shuffle(self.lfsr)
            ev = port * self._evs_per_port + (self.counter[port] ^ self.key[port])
            self.counter[port] = self.counter[port] + 1 & self._mask
            if self.counter[port] == 0:
                self.key[port] = self.lfsr & self._mask
            health = self.health(ev)
            denied_in_a_row = denied_in_a_row + 1 if health.denied else 0
            if health.denied and denied_in_a_row <= 2 * self._evs_per_port:
                continue
            if not health.doubt or not self.active[port]:
                return ev

    def take_cursor(self, doubted_ports: int) -> int:
        ev = self.cursor
        port, k = divmod(ev, self._evs_per_port)
        stays = k < self._mask and doubted_ports >> port & 1
        self.cursor = ev + 1 if stays else (port + 1) % len(self.active) * self._evs_per_port
        return ev


class UsedEvs:
    """The EV last used for each QP and PSN, modulo `places`. A byte for each, in runs made on demand."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._runs: dict[int, bytearray] = {}

    def get(self, qp: int, psn: int) -> int:
        place = qp * self._places + psn % self._places
        return self._run(place)[place % _RUN_PSNS]

    def set(self, qp: int, psn: int, ev: int) -> None:
        place = qp * self._places + psn % self._places
        self._run(place)[place % _RUN_PSNS] = ev

    def _run(self, place: int) -> bytearray:
        if (run := self._runs.get(place // _RUN_PSNS)) is None:
            run = self._runs[place // _RUN_PSNS] = bytearray(_RUN_PSNS)
        return run
