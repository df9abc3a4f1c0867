"""Which PSNs have arrived, and which have been reported (MRC 7.5)."""

from mrcnic_hw.abi.commands import UNIT_BYTES
from mrcnic_hw.abi.config import OWN_WORDS, WORD_PSNS
from mrcnic_model.lib.serial import PSN_MASK, before, signed

SACK_BITS = 64
_MIN_ACK_PACKET_BYTES = 1024
_RCVD_BYTES_MASK = (1 << 32) - 1
_OLDEST_DUPLICATE_OFFSET = (1 << 23) + 2
_HALF_MASK = 0xFFFF


class Window:
    """`span` is the highest PSN received and `unsacked` the lowest not yet reported, each less `cack_psn`.

    Bit `i` of `received` stands for `cack_psn + i`, and so does an `offset` of `i`.
    """

    SACK_SPAN = SACK_BITS
    """A SACK starts no further than this below the highest PSN, if it can."""
    SACK_PSNS = SACK_BITS
    """Those that it is sure to report."""

    def __init__(self, row: int, first_psn: int) -> None:
        self.row = row
        self.cack_psn = first_psn - 1 & PSN_MASK
        self.received = 1
        self.span = self.unsacked = self.rcvd_bytes = self.unsacked_bytes = 0
        self.prev_ar = False
        self.words: set[int] = set()
        """The first PSN of each word with an arrival that lies beyond the row's own."""

    @property
    def blocks(self) -> int:
        """A subclass adds those of the data that it keeps."""
        return len(self.words)

    @property
    def ooo_count(self) -> int:
        return self.received.bit_count() - 1

    @property
    def rcvd_units(self) -> int:
        return -(-self.rcvd_bytes // UNIT_BYTES) & PSN_MASK

    @staticmethod
    def is_beyond(offset: int, mpr: int) -> bool:
        return mpr < offset < _OLDEST_DUPLICATE_OFFSET

    def has(self, offset: int, mpr: int) -> bool:
        """Whether a PSN that is not beyond the window is old, or has arrived."""
        return offset > mpr or bool(self.received >> offset & 1)

    def is_far(self, psn: int) -> bool:
        """Whether it lies in the window, but beyond the row's own words."""
        first = (self.cack_psn + 1) // WORD_PSNS * WORD_PSNS
        return OWN_WORDS * WORD_PSNS <= psn - first & PSN_MASK <= PSN_MASK >> 1

    def lacks_word(self, offset: int) -> bool:
        psn = self.cack_psn + offset & PSN_MASK
        return offset > WORD_PSNS and self.is_far(psn) and psn - psn % WORD_PSNS not in self.words

    def count(self, size: int) -> None:
        self.rcvd_bytes = self.rcvd_bytes + size & _RCVD_BYTES_MASK

    def accept(self, offset: int, size: int, length: int) -> int:
        """Note a new packet, move `cack_psn` as far as it can go, and return by how much."""
        self.count(size)
        self.unsacked_bytes += max(length, _MIN_ACK_PACKET_BYTES)
        if offset == 1:
            return self.advance()
        if self.lacks_word(offset):
            self.words.add((self.cack_psn + offset & PSN_MASK) // WORD_PSNS * WORD_PSNS)
        self.span = max(self.span, offset)
        self.received |= 1 << offset
        return 0

    def advance(self) -> int:
        """Pass the next PSN and all that has arrived behind it, and return how many those are."""
        received = self.received | 2
        passed = (received & ~(received + 1)).bit_length() - 1
        self.received = received >> passed
        self.cack_psn = self.cack_psn + passed & PSN_MASK
        self.span = max(self.span - passed, 0)
        self.unsacked = max(self.unsacked - passed, 0)
        if self.words:
            self.words = set(filter(self.is_far, self.words))
        return passed

    def draws_sack(self, offset: int, asks: int, urgent: int, sack_bytes: int) -> bool:
        """Whether the packet just accepted does (MRC 7.5.2). A mark or a resend is `urgent`."""
        closed = self.prev_ar and self.span == 0
        self.prev_ar = bool(self.prev_ar or asks) and self.span > 0
        if asks or urgent or closed or self.unsacked_bytes > sack_bytes:
            return True
        if offset > 1:
            self.unsacked = min(self.unsacked, offset)
        return False

    def cause(self, psn: int) -> int:
        """A SACK's `ack_psn_offset`. That of a very old PSN still has the right sign."""
        return signed(psn - self.cack_psn | 0x8000 * before(psn, self.cack_psn, PSN_MASK), _HALF_MASK)

    def report(self) -> tuple[int, int]:
        """The offset and the bitmap of a SACK that is being sent (MRC 7.5.2.2)."""
        offset = min(self.unsacked, max(self.span - self.SACK_SPAN, 0))
        self.unsacked, self.unsacked_bytes = offset + self.SACK_PSNS, 0
        return offset, self.received >> offset & (1 << SACK_BITS) - 1
