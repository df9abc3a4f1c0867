"""The registers and counters of a switch's match stage. `docs/design/switch-options.md` says what they do."""

from functools import cache

from mrcnic_hw.abi.blocks import Block
from mrcnic_hw.abi.records import WORD_BYTES, Access, Field, Register, reserved

MAX_RULES = 16
MAX_EXTRACTORS = 8
WINDOW = range(14, 14 + 128)
"""The bytes of a frame that an extractor can take. The IP header begins with the first."""
RULE_STRIDE = WORD_BYTES * (1 + MAX_EXTRACTORS)
RULE_OUTCOME_COUNTERS = {"dropped_by_rule": "Frames that a rule dropped."}

_BLOCK = range(0xA00, 0xE00)


@cache
def extractor_register(extractors: int) -> Register:
    return Register(
        "extractors",
        _BLOCK.start + WORD_BYTES,
        Access.READ_WRITE,
        "The 16-bit words that rules see, counted from the IP header. One past the frame's end reads as 0.",
        *(
            Field(f"ipv{version}_word{index}", 6, f"Extractor {index}, in an IPv{version} frame.")
            for index in range(extractors)
            for version in (4, 6)
        ),
    )


@cache
def rule_register(number: int, extractors: int) -> Register:
    return Register(
        f"rule{number}",
        _BLOCK.start + 0x10 + RULE_STRIDE * number,
        Access.READ_WRITE,
        f"An IP frame gets the first rule that it matches. Each further rule lies {RULE_STRIDE} bytes on.",
        Field("enable", 1, "Without it the rule matches nothing."),
        Field("once", 1, "Match one frame at each input, and no other until `enable` has been cleared."),
        Field("drop", 1, "Drop the frame."),
        Field("classed", 1, "Give data `traffic_class`, in place of its DSCP's."),
        Field("traffic_class", 3, "One that the switch lacks counts as 0."),
        Field("hashing", 1, "Hash the words of `hashed` in place of the UDP ports and the flow label."),
        Field("hashed", MAX_EXTRACTORS, "A bit for each extractor."),
        reserved(16),
        *(
            Field(f"{kind}{index}", 16, meaning.format(index))
            for index in range(extractors)
            for kind, meaning in (("value", "What extractor {} must have."), ("mask", "The bits that count."))
        ),
    )


def hits_counter(number: int) -> str:
    return f"rule{number}_hits"


@cache
def rules_block(rules: int, extractors: int) -> Block:
    hits = {hits_counter(number): f"Frames that got rule {number}." for number in range(rules)}
    return Block(
        "rules",
        _BLOCK.start,
        extractor_register(extractors),
        *(rule_register(number, extractors) for number in range(rules)),
        counters=RULE_OUTCOME_COUNTERS | hits,
        size=len(_BLOCK),
    )
