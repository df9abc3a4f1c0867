"""The half of link retry that takes frames in."""

from math import inf

from mrcnic_hw.abi.llr import Kind
from mrcnic_model.wire import BadFrame
from mrcnic_model.wire.retry import NUMBERS, Tag, tag_of, untagged


class Receiver:
    def __init__(self, counters: dict[str, int]) -> None:
        self.owed_since = inf
        """When the oldest frame came that no ACK has covered."""
        self.owes_nack = False
        self._expected = 0
        self._may_nack = True
        self._counters = counters

    def passed(self, frame: bytes) -> bytes:
        """What the core gets of a frame that begins now: all but its tag, or nothing."""
        if (tag := tag_of(frame)) is None:
            return frame
        return untagged(frame) if tag == (Kind.DATA, self._expected) else b""

    def take(self, frame: bytes, now: float) -> Tag | None:
        """That frame has ended. Returns it if it is an answer for the sender."""
        tag, bad = tag_of(frame), isinstance(frame, BadFrame)
        if tag is None or (bad and tag.kind is not Kind.DATA):
            return None
        if tag.kind in (Kind.ACK, Kind.NACK):
            return tag
        ahead = (tag.number - self._expected) % NUMBERS
        if tag.kind is Kind.INIT or not (ahead or bad):
            self._expected = (tag.number + (tag.kind is Kind.DATA)) % NUMBERS
            self.owed_since, self.owes_nack, self._may_nack = min(self.owed_since, now), False, True
            return None
        self._counters["llr_discarded"] += ahead > 0
        if ahead >= NUMBERS // 2 and not bad:
            self.owed_since = min(self.owed_since, now)
        elif self._may_nack:
            self.owes_nack, self._may_nack = True, False
        return None

    def tell(self) -> Tag:
        """The NACK or ACK that starts now."""
        kind = Kind.NACK if self.owes_nack else Kind.ACK
        self._counters["llr_nacks"] += self.owes_nack
        self.owed_since, self.owes_nack = inf, False
        return Tag(kind, self._expected)
