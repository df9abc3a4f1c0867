"""Which rule a frame gets."""

from dataclasses import dataclass
from functools import reduce
from operator import xor

from mrcnic_hw.abi.rules import WINDOW, hits_counter
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_model.wire.frame import Frame

_VERSIONS = {b"\x08\x00": 4, b"\x86\xdd": 6}


@dataclass(slots=True)
class Verdict:
    drop: bool = False
    traffic_class: int | None = None
    key: int | None = None
    """To be hashed in place of the ports and the flow label."""


NO_RULE = Verdict()


class RuleTable:
    def __init__(self, config: SwitchConfig, counters: dict[str, int]) -> None:
        self._config, self._counters = config, counters
        self._starts: dict[int, list[int]] = {}
        self._rules: list[dict[str, int]] = [{}] * config.rules
        self._spent: list[set[int]] = [set() for _ in range(config.rules)]
        """For each rule, the inputs at which it has had its one frame."""

    def configure(self, name: str, fields: dict[str, int]) -> None:
        if name == "extractors":
            extractors = range(self._config.extractors)
            self._starts = {
                version: [WINDOW.start + 2 * fields[f"ipv{version}_word{index}"] for index in extractors]
                for version in _VERSIONS.values()
            }
        else:
            self._rules[number := int(name.removeprefix("rule"))] = fields
            if not fields["enable"]:
                self._spent[number].clear()

    def match(self, port: int, frame: Frame) -> Verdict:
        if (version := _VERSIONS.get(frame.head[12:14])) is None:
            return NO_RULE
        starts = self._starts[version]
        read = frame.first(max(starts, default=0) + 2)
        words = [int.from_bytes(read[at : at + 2]) * (at + 2 <= len(read)) for at in starts]
        for number, (rule, spent) in enumerate(zip(self._rules, self._spent, strict=True)):
            if not rule["enable"] or port in spent:
                continue
            if any((word ^ rule[f"value{index}"]) & rule[f"mask{index}"] for index, word in enumerate(words)):
                continue
            self._counters[hits_counter(number)] += 1
            if rule["once"]:
                spent.add(port)
            key = reduce(xor, (word for index, word in enumerate(words) if rule["hashed"] >> index & 1), 0)
            own_class = rule["traffic_class"] if rule["traffic_class"] < self._config.classes else 0
            return Verdict(
                bool(rule["drop"]), own_class if rule["classed"] else None, key if rule["hashing"] else None
            )
        return NO_RULE
