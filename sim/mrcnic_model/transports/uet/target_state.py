"""A target's state for one context: its window, a stored response, and the header data that waits."""

from typing import NamedTuple

from mrcnic_hw.abi.uet import SACK_ALIGNMENT, Open
from mrcnic_model.engine.responder.window import SACK_BITS, Window
from mrcnic_model.lib.serial import PSN_MASK, before


class Message(NamedTuple):
    """One that has header data. It completes only if its resource still has that `life`."""

    resource: int
    life: int
    last: int
    length: int
    initiator: int
    header_data: int


class TargetState(Window):
    """While a response is `held`, with its `code` and `message_id`, `cack_psn` stays just below its PSN.

    `open` is what is known of the message that `cack_psn` lies within, and `due` is its last PSN.
    """

    SACK_SPAN = SACK_BITS - SACK_ALIGNMENT
    SACK_PSNS = SACK_SPAN + 1

    def __init__(self, row: int, first_psn: int) -> None:
        super().__init__(row, first_psn)
        self.held = self.closed = False
        self.code = self.message_id = self.due = 0
        self.open = Open.PLAIN
        self.message: Message | None = None
        """The one that is open `WITH_HEADER_DATA`."""
        self.kept: dict[int, Message] = {}
        """Those whose first packets lie above `cack_psn`, by the PSNs of these."""

    @property
    def blocks(self) -> int:
        return len(self.words) + len(self.kept)

    def has_failed(self, psn: int) -> bool:
        """Whether it is part of a message whose error has been stored."""
        return self.open == Open.FAILED and not before(self.due, psn, PSN_MASK)

    def settle(self) -> list[Message]:
        """Follow `cack_psn`, and return the messages with header data that are now whole."""
        whole = self._end_message()
        reached = [psn for psn in self.kept if not before(self.cack_psn, psn, PSN_MASK)]
        for psn in sorted(reached, key=lambda psn: self.cack_psn - psn & PSN_MASK, reverse=True):
            self.message = self.kept.pop(psn)
            self.open, self.due = Open.WITH_HEADER_DATA, self.message.last
            whole += self._end_message()
        return whole

    def _end_message(self) -> list[Message]:
        if self.open == Open.PLAIN or before(self.cack_psn, self.due, PSN_MASK):
            return []
        ended, self.open = self.open, Open.PLAIN
        return [self.message] if self.message and ended == Open.WITH_HEADER_DATA else []

    def aligned_report(self) -> tuple[int, int]:
        offset, bitmap = self.report()
        below = (self.cack_psn + offset) % SACK_ALIGNMENT
        return offset - below, bitmap << below
