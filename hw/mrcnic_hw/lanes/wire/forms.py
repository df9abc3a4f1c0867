"""Where each header lies in a frame, worked out from the formats of the transports.

Positions count 32-bit words from two bytes before the frame, which puts every header from IP on, the payload
and the CRC on a word boundary. They leave out any outer headers, which move the rest by a number of words.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from amaranth.hdl import Array, Cat, Const, Value
from amaranth.lib import data

from mrcnic_hw.lanes.wire.headers import (
    ENTROPY,
    ETHERNET,
    IP_WORD,
    LONGEST_FRONT_WORDS,
    NETWORK,
    WORD_BITS,
    header,
)
from mrcnic_hw.lib.layout import Named
from mrcnic_hw.protocol import WRITES, Operation


class Framing(ABC):
    """What follows UDP in one transport's frames. Transports that name the same header share its logic."""

    headers: Mapping[str, data.StructLayout]
    """Each is a whole number of words."""
    pad: tuple[str, str] | None
    """The header and field that count the bytes between a write's payload and the CRC.

    With None there are none. The CRC then starts at the source address, and reads UDP's checksum as zeros."""
    native = False
    """It may also lie directly on IP."""
    polynomial: int
    """Of the CRC, lowest bit first."""
    variant_fields: Mapping[str, Sequence[str]] = {}
    """What the CRC reads as ones, in IP, UDP and the first header after them."""
    option: tuple[str, str] | None = None
    """The bit of the first header that announces an optional one."""
    trimmed_from: str | None = None
    """The first header of a write that a switch may trim off. With None, a trimmed packet is malformed."""
    alike: Sequence[tuple[tuple[str, int], tuple[str, int]]] = ()
    """Pairs of header words that are filled mostly from the same signals, for the `Placement`."""

    @abstractmethod
    def stack(self, operation: Operation, optional: bool) -> Sequence[str]:
        """The headers after UDP."""

    @abstractmethod
    def identify(self, word: Value) -> tuple[Value, Value]:
        """From the first word after UDP: whether the packet is this transport's, and its `Operation`."""

    def implies_option(self, word: Value) -> Value | None:
        """In the place of `option`: whether the first word after UDP calls for the optional header."""
        return None


class Plan(NamedTuple):
    """The first word of each header in the frames of one form, and the word after the last."""

    starts: dict[str, int]
    end: int
    stub_end: int
    """The word after those that a trimmed write keeps."""
    ip_end: int
    """The word after the IP header."""


class Crc(NamedTuple):
    polynomial: int
    ones: tuple[int, ...]
    """The bits of an IPv4 and of an IPv6 frame that it reads as ones, the first on the wire lowest."""
    zeros: tuple[int, ...] = ()
    """Only that of an unpadded payload has them: the bits that it reads as zeros, by `Cat(ipv6, native)`.
    Its `ones` are inverted instead."""


class Forms:
    """The forms that the frames of some transports have. A transport's number is its place in the list."""

    def __init__(self, framings: Sequence[Framing]) -> None:
        self.framings = framings
        self.native = any(each.native for each in framings)
        self.unpadded = any(each.pad is None for each in framings)
        kinds = {"ipv6": 1, **({"native": 1} if self.native else {}), "optional": 1}
        self.layout = data.StructLayout(
            {**kinds, "operation": Named(Operation), "transport": range(len(framings))}
        )
        """A form: all that decides which headers a frame has."""
        self.headers = NETWORK | ({"entropy": ENTROPY} if self.native else {})
        """Every header from the inner IP header on."""
        self.headers |= {name: each for own in framings for name, each in own.headers.items()}
        self.parsed = self.headers | {"ethernet": ETHERNET, "lead": header(word=WORD_BITS)}
        """`lead` is the first word after UDP, whichever header that belongs to."""
        forms = [
            data.Const(self.layout, bits) for bits in range(len(framings) << self.layout["transport"].offset)
        ]
        self._plans = [self._plan(form) for form in forms]
        ends = (plan.end + (form.operation in WRITES) for form, plan in zip(forms, self._plans, strict=True))
        self.header_words = max(LONGEST_FRONT_WORDS, *ends)
        """They include the first of a payload."""
        self.crcs = [self._crc(number) for number in range(len(framings))]

    def plan(self, **form: int) -> Plan:
        return self._plan(self.layout.const(form))

    def planned(self, form: data.View, figure: Callable[[Plan], int]) -> Value:
        """A figure of the plan that `form` selects."""
        return Value.cast(Array(figure(plan) for plan in self._plans)[form.as_value()])

    def places(self, name: str, form: data.View) -> Iterator[tuple[int, Value]]:
        """Each word at which a header can start, with the condition that it does.

        A condition depends only on what earlier headers say, so `form` may still be filling in.
        """
        forms: dict[int, int] = defaultdict(int)
        for bits, plan in enumerate(self._plans):
            if name in plan.starts:
                forms[plan.starts[name]] |= 1 << bits
        for start, members in forms.items():
            yield start, Const(members, len(self._plans)).bit_select(form.as_value(), 1)

    def of_own_crc(self, transport: Value, values: Mapping[Crc, Value]) -> Value:
        """Of one value for each different CRC, that of a transport."""
        choices = [values[crc] for crc in self.crcs]
        return Value.cast(Array(choices)[transport]) if len(values) > 1 else choices[0]

    def words(self, length: Value, more: Value | int) -> Value:
        """The words of a received length, and that many more. One that is begun counts where it may be."""
        return (length + Cat(Const(3, 2), Value.cast(more)))[2:] if self.unpadded else length[2:] + more

    def is_unpadded(self, transport: Value) -> Value:
        return Cat(int(each.pad is None) for each in self.framings).bit_select(transport, 1)

    def payload_in_first_beat(self, data_bits: int) -> bool:
        """Whether any write has headers that short."""
        ends = (self.plan(operation=o, transport=t).end for o in WRITES for t in range(len(self.framings)))
        return min(ends) <= data_bits // WORD_BITS

    def _plan(self, form: data.Const) -> Plan:
        framing, operation = self.framings[form.transport], Operation(min(form.operation, max(Operation)))
        stack = framing.stack(operation, bool(form.optional))
        starts, word = {"ethernet": 0}, IP_WORD
        carrier = "entropy" if self.native and form.native else "udp"
        for name in ("ipv6" if form.ipv6 else "ipv4", carrier, *stack):
            starts[name] = word
            word += self.headers[name].size // WORD_BITS
        stub_end = starts.get(framing.trimmed_from or "", 0)
        return Plan(starts | {"lead": starts[stack[0]]}, word, stub_end, starts[carrier])

    def _crc(self, transport: int) -> Crc:
        framing, masks = self.framings[transport], [0, 0]
        if framing.pad is None:
            return _from_the_source(framing.polynomial)
        for ipv6 in range(2):
            for name, start in self.plan(ipv6=ipv6, transport=transport).starts.items():
                layout = self.parsed[name]
                ones = layout.const(dict.fromkeys(framing.variant_fields.get(name, ()), -1)).as_bits()
                masks[ipv6] |= int.from_bytes(ones.to_bytes(layout.size // 8), "little") << WORD_BITS * start
        return Crc(framing.polynomial, tuple(masks))


def _from_the_source(polynomial: int) -> Crc:
    """Inverting its first word stands for the initial value."""
    ips = NETWORK["ipv4"], NETWORK["ipv6"]
    ends = [WORD_BITS * IP_WORD + ip.size for ip in ips]
    sources = [end - 2 * ip["source"].width for end, ip in zip(ends, ips, strict=True)]
    before = [(1 << source) - 1 for source in sources]
    checksums = [0xFFFF << end + NETWORK["udp"].size - 16 for end in ends]
    with_udp = (front | checksum for front, checksum in zip(before, checksums, strict=True))
    return Crc(polynomial, tuple(0xFFFF_FFFF << source for source in sources), (*with_udp, *before))
