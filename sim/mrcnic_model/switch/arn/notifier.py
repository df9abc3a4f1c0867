"""What a switch has heard of the hosts that its neighbours cannot reach, and what it tells them."""

from collections.abc import Callable
from typing import NamedTuple

from mrcnic_hw.abi.arn import NOTICE_ROWS, NOTICE_SOURCE
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_model.wire.notice import Notice


class Heard(NamedTuple):
    """A notice that has been admitted."""

    port: int
    notice: Notice


class Notifier:
    """`allowed` gives a bit for each port of a row that is not withdrawn."""

    def __init__(self, config: SwitchConfig, allowed: Callable[[int], int]) -> None:
        self.avoided: dict[int, int] = {}
        """For each row, the ports that had lost it at its last visit."""
        self.neighbours = self.period_cycles = 0
        self.row = 0
        """The next to be visited."""
        self._config, self._allowed = config, allowed
        self._said: dict[int, dict[int, int]] = {}
        """By first row and port."""
        self._fresh: set[tuple[int, int]] = set()
        self._lost = 0

    def configure(self, fields: dict[str, int]) -> None:
        masks = (
            value << 32 * int(name[-1]) for name, value in fields.items() if name.startswith("neighbours")
        )
        self.neighbours, self.period_cycles = sum(masks) % (1 << self._config.ports), fields["period_cycles"]

    @property
    def remembers(self) -> bool:
        return any(self._said.values())

    def read(self, port: int, frame: bytes) -> Heard | None:
        notice = Notice.unpack(frame) if self.neighbours >> port & 1 else None
        if notice is None or notice.first_row not in range(0, self._config.routes, NOTICE_ROWS):
            return None
        return Heard(port, notice)

    def hear(self, heard: Heard) -> bool:
        """Returns whether it is news: that port had said nothing of those rows."""
        port, notice = heard
        said = self._said.setdefault(notice.first_row, {})
        is_news, said[port] = port not in said, notice.lost
        self._fresh.add((notice.first_row, port))
        return is_news

    def age(self) -> None:
        """Forget what has not been heard since the last time."""
        self._said = {
            first_row: {port: lost for port, lost in said.items() if (first_row, port) in self._fresh}
            for first_row, said in self._said.items()
        }
        self._fresh.clear()

    def visit(self, links_up: int, *, telling: bool) -> tuple[int, int, bytes | None]:
        """The next row and the ports to `avoid`. The last of a word may give a notice for the neighbours."""
        row, place = self.row, self.row % NOTICE_ROWS
        self.row = (row + 1) % self._config.routes
        said, allowed = self._said.get(row - place), self._allowed(row)
        avoided = sum((lost >> place & 1) << port for port, lost in said.items()) if said else 0
        if telling and allowed & self.neighbours and not allowed & links_up & ~avoided:
            self._lost |= 1 << place
        if self.row % NOTICE_ROWS or not self._lost:
            return row, avoided, None
        notice, self._lost = Notice(NOTICE_SOURCE, row - place, self._lost), 0
        return row, avoided, notice.pack()

    def avoid(self, row: int, ports: int) -> None:
        self.avoided[row] = ports
