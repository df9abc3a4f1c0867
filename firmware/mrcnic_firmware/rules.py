"""Rules for a switch's match stage: from bytes of a header to extractors, values and masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mrcnic_hw.abi.records import Register
from mrcnic_hw.abi.rules import WINDOW, extractor_register, rule_register
from mrcnic_hw.abi.switch import SwitchConfig

__all__ = ["Match", "Rule", "Span"]

_IP_BYTES = (20, 40)

Word = tuple[int, int]
"""Its place in an IPv4 frame and in an IPv6 one."""


@dataclass(frozen=True)
class Span:
    """`size` bytes, so far from the start of the outermost header of an IPv4 frame, and of an IPv6 one."""

    ipv4_offset: int
    ipv6_offset: int
    size: int

    def __post_init__(self) -> None:
        offsets = self.ipv4_offset, self.ipv6_offset
        if self.size < 1 or min(offsets) < 0 or max(offsets) + self.size > len(WINDOW):
            raise ValueError(
                f"a field has 1 or more of the {len(WINDOW)} bytes that begin with the IP header"
            )
        if sum(offsets) % 2:
            raise ValueError("a field's two offsets must both be even or both be odd")

    @classmethod
    def in_udp(cls, offset: int, size: int) -> "Span":
        """From the start of the UDP header, if the IP header has no options."""
        return cls(_IP_BYTES[0] + offset, _IP_BYTES[1] + offset, size)

    def cut(self, number: int) -> Iterator[tuple[Word, int]]:
        """Each word that it touches, with that word's part of a big-endian number of its size."""
        for at, octet in enumerate(number.to_bytes(self.size)):
            ipv4, ipv6 = self.ipv4_offset + at, self.ipv6_offset + at
            yield (ipv4 // 2, ipv6 // 2), octet << 8 * (1 - ipv4 % 2)


@dataclass(frozen=True)
class Match:
    span: Span
    value: int
    mask: int | None = None
    """The bits that count. By default all do."""

    def __post_init__(self) -> None:
        if not (0 <= self.value < 256**self.span.size and 0 <= self.bits < 256**self.span.size):
            raise ValueError(f"its value and mask must be 0 to {256**self.span.size - 1:#x}")
        if self.value & ~self.bits:
            raise ValueError("its value has bits outside its mask")

    @property
    def bits(self) -> int:
        return 256**self.span.size - 1 if self.mask is None else self.mask


@dataclass(frozen=True, kw_only=True)
class Rule:
    """What to do with the IP frames that meet all of `matches`. With no action it only counts them."""

    matches: tuple[Match, ...] = ()
    drop: bool = False
    traffic_class: int | None = None
    hashed: tuple[Span, ...] | None = None
    """Hash the addresses and the 16-bit words that hold these, in place of the ports and the flow label."""
    once: bool = False
    """It takes one frame at each input."""

    def __post_init__(self) -> None:
        self.wanted()

    def wanted(self) -> dict[Word, tuple[int, int]]:
        """The value and mask of each word that it matches."""
        found: dict[Word, tuple[int, int]] = {}
        for each in self.matches:
            for (word, value), (_, mask) in zip(*map(each.span.cut, (each.value, each.bits)), strict=True):
                old_value, old_mask = found.get(word, (0, 0))
                if (old_value ^ value) & old_mask & mask:
                    raise ValueError("two of its fields overlap and disagree, so nothing could match")
                if mask:
                    found[word] = old_value | value, old_mask | mask
        return found

    def hashed_words(self) -> list[Word]:
        return [word for span in self.hashed or () for word, _ in span.cut(0)]


def words_of(rules: Sequence[Rule | None]) -> list[Word]:
    """Each takes an extractor."""
    return sorted({word for rule in rules if rule for word in (*rule.wanted(), *rule.hashed_words())})


def rule_writes(config: SwitchConfig, rules: Sequence[Rule | None]) -> list[tuple[Register, dict[str, int]]]:
    """Every rule is disabled first, which lets one that acts `once` act again. None leaves a place empty."""
    words = words_of(rules)
    if not config.rules or len(rules) > config.rules:
        raise ValueError(f"this switch was built with {config.rules} rules")
    if len(words) > config.extractors:
        raise ValueError(f"the rules read {len(words)} words of 16 bits, and the switch {config.extractors}")
    registers = [rule_register(number, config.extractors) for number in range(config.rules)]
    writes: list[tuple[Register, dict[str, int]]] = [(register, {}) for register in registers]
    places = {f"ipv{ip}_word{at}": word[ip == 6] for at, word in enumerate(words) for ip in (4, 6)}
    writes.append((extractor_register(config.extractors), places))
    for register, rule in zip(registers, rules, strict=False):
        if rule is None:
            continue
        if rule.traffic_class not in (None, *range(config.classes)):
            raise ValueError(f"a class must be 0 to {config.classes - 1}, not {rule.traffic_class}")
        fields = {
            "enable": 1,
            "once": rule.once,
            "drop": rule.drop,
            "classed": rule.traffic_class is not None,
            "traffic_class": rule.traffic_class or 0,
            "hashing": rule.hashed is not None,
            "hashed": sum({1 << words.index(word) for word in rule.hashed_words()}),
        }
        for word, (value, mask) in rule.wanted().items():
            fields |= {f"value{words.index(word)}": value, f"mask{words.index(word)}": mask}
        writes.append((register, fields))
    return writes
