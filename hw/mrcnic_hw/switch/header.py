"""The fields of the outermost IP header."""

from functools import reduce
from operator import xor

from amaranth.hdl import Cat, Const, Mux, Value

from mrcnic_hw.abi.uet import UET_PROTOCOL
from mrcnic_hw.switch import words

CAPTURED = range(words.ETHERTYPE, words.SRH_SEGMENT.stop)
"""The bytes of a frame that the switch looks at."""
HEADER_BITS = 8 * len(CAPTURED)


class Header:
    """Names for parts of the captured bytes.

    Each is an expression and no signal, so a simulator works it out only where and when it is used.
    """

    def __init__(self, captured: Value) -> None:
        self._captured = captured
        self.ipv6 = ipv6 = self.word(words.ETHERTYPE) == words.ETHERTYPE_IPV6
        self.ip = ipv6 | (self.word(words.ETHERTYPE) == words.ETHERTYPE_IPV4)
        start = self.word(words.IP_START)
        self.dscp = words.by_version(ipv6, start, words.IPV4_DSCP, words.IPV6_DSCP)
        self.ip_length = self._either(words.IPV4_LENGTH, words.IPV6_LENGTH)
        self.checksum = self.word(words.IPV4_CHECKSUM)
        self.label = Mux(ipv6, Cat(self.word(words.IPV6_LABEL), start[:4]), 0)
        self.folded_source = Mux(ipv6, self._fold(words.IPV6_SOURCE), self._fold(words.IPV4_SOURCE))
        self.folded_destination = Mux(
            ipv6, self._fold(words.IPV6_DESTINATION), self._fold(words.IPV4_DESTINATION)
        )
        self.row = self._either(words.IPV4_DESTINATION[-1], words.IPV6_DESTINATION[-1])

        self.next_header = self.word(words.IPV6_NEXT_HEADER)[8:]
        plain_ipv4 = start[8:] == words.IPV4_WITHOUT_OPTIONS

        def port(index: int, *protocols: int) -> Value:
            in_ipv4 = plain_ipv4 & self.word(words.IPV4_PROTOCOL)[:8].matches(*protocols)
            present = Mux(ipv6, self.next_header.matches(*protocols), in_ipv4)
            return Mux(present, self._either(words.IPV4_PORTS[index], words.IPV6_PORTS[index]), Const(0, 16))

        # UET directly on IP has its entropy where UDP has the source port.
        self.source_port = port(0, words.PROTOCOL_UDP, UET_PROTOCOL)
        self.destination_port = port(1, words.PROTOCOL_UDP)
        self.locator = Cat(self.word(offset) for offset in reversed(words.SRV6_LOCATOR))

    def word(self, offset: int) -> Value:
        return words.word(self._captured, offset - CAPTURED.start)

    def octets(self, span: range) -> Value:
        """Consecutive bytes, the first one lowest."""
        return self._captured[8 * (span.start - CAPTURED.start) : 8 * (span.stop - CAPTURED.start)]

    def _either(self, ipv4_offset: int, ipv6_offset: int) -> Value:
        return Mux(self.ipv6, self.word(ipv6_offset), self.word(ipv4_offset))

    def _fold(self, offsets: range) -> Value:
        return reduce(xor, map(self.word, offsets))
