"""The big-endian 16-bit words of a frame's header, each named by the offset of its first byte."""

from amaranth.hdl import Cat, Mux, Value

ETHERTYPE = 12
IP_START = 14
IPV4_LENGTH = 16
IPV4_PROTOCOL = 22
IPV4_CHECKSUM = 24
IPV4_SOURCE = range(26, 30, 2)
IPV4_DESTINATION = range(30, 34, 2)
IPV4_PORTS = (34, 36)
IPV6_LABEL = 16
IPV6_LENGTH = 18
IPV6_NEXT_HEADER = 20
IPV6_SOURCE = range(22, 38, 2)
IPV6_DESTINATION = range(38, 54, 2)
IPV6_PORTS = (54, 56)
SRV6_LOCATOR = range(38, 42, 2)
SRV6_USID = 42
SRV6_LATER_USIDS = range(44, 54, 2)
SRH_TYPE_AND_LEFT = 56
SRH_SEGMENT = range(62, 78, 2)

IPV4_UNCOUNTED_BYTES = 14
"""What a frame has beyond its IP length."""
IPV6_UNCOUNTED_BYTES = 54

ETHERTYPE_IPV4 = 0x0800
ETHERTYPE_IPV6 = 0x86DD
IPV4_WITHOUT_OPTIONS = 0x45
PROTOCOL_UDP = 17
PROTOCOL_ROUTING = 43
SRH_TYPE = 4

# Within the word at IP_START.
IPV4_ECN, IPV4_DSCP = slice(0, 2), slice(2, 8)
IPV6_ECN, IPV6_DSCP = slice(4, 6), slice(6, 12)


def beat_of(offset: int, beat: Value) -> int:
    """Which beat of a frame holds a word, when beats are as wide as `beat`."""
    return 8 * offset // len(beat)


def word(beat: Value, offset: int) -> Value:
    """A word, from the beat that holds it. It can be assigned to."""
    low = 8 * offset % len(beat)
    return Cat(beat[low + 8 : low + 16], beat[low : low + 8])


def by_version(ipv6: Value, start: Value, ipv4_bits: slice, ipv6_bits: slice) -> Value:
    """A field of the word at `IP_START`."""
    return Mux(ipv6, start[ipv6_bits], start[ipv4_bits])


def ones_complement_sum(a: Value, b: Value) -> Value:
    """The sum of two words, as the Internet checksum takes it (RFC 1071)."""
    total = a + b
    return (total[:16] + total[16])[:16]
