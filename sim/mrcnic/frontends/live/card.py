"""A card: what one end must know of the other, as a small JSON file that a person can write too."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mrcnic.addresses import parse_ip, parse_mac, parse_whole
from mrcnic.errors import InputError
from mrcnic.files import write_whole
from mrcnic.scenario.text import read_text, suggest
from mrcnic_firmware import QpAttributes

_BITS = {"qp": 24, "psn": 24, "msn": 24, "rqmsn": 16, "pmtu": 13, "mpr": 16, "immediates": 16}
_REGION_BITS = {"region_address": 64, "region_key": 32, "region_bytes": 64}
_UET_BITS = {"region_key": 64, "job": 24, "pid": 12, "index": 12, "generation": 8}
_DEFAULTS = {"format": 1, "psn": 0, "msn": 1, "rqmsn": 1, "pmtu": 1024, "mpr": 128, "immediates": 1}
_JOB = 1
_REQUIRED = ("mac", "ip", "qp")


@dataclass(frozen=True)
class Card:
    attributes: QpAttributes
    region_address: int = 0
    region_key: int = 0
    region_bytes: int = 0
    job: int = _JOB
    pid: int = 0
    index: int = 0
    generation: int = 0

    def write(self, path: Path) -> None:
        own = self.attributes
        fields: dict[str, Any] = {"format": 1, "transport": own.transport}
        fields |= {"mac": own.mac.to_bytes(6).hex(":"), "ip": str(own.ip)}
        fields |= {name: getattr(own, "number" if name == "qp" else name) for name in _BITS}
        fields |= {name: getattr(self, name) for name in _target_bits(own.transport)}
        write_whole(path, json.dumps(fields, indent=2) + "\n")


def _target_bits(transport: object) -> dict[str, int]:
    return _REGION_BITS | _UET_BITS if transport == "uet" else _REGION_BITS


def read_card(path: Path, transport: str = QpAttributes.transport) -> Card:
    """A card that names no transport is taken to be of that one."""
    try:
        given = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON ({error}); give the peer's card") from None
    if not isinstance(given, dict) or given.get("format", 1) != 1:
        raise InputError(f"{path}: not a card of format 1; give the peer's card")
    target_bits = _target_bits(given.get("transport", transport))
    if "job" in target_bits:
        given = {"qp": 0, "job": _JOB} | given
    known = dict.fromkeys([*_REQUIRED, "transport", *_DEFAULTS, *target_bits])
    for name in given:
        if name not in known:
            raise InputError(f"{path}: a card has no key {name!r}; {suggest(name, known)}")
    for name in _REQUIRED:
        if name not in given:
            raise InputError(f"{path}: {name} is missing; a card needs at least {', '.join(_REQUIRED)}")
    texts = {name: str(value) for name, value in (_DEFAULTS | given).items()}
    own, region = (
        {name: parse_whole(f"{path}: {name}", texts.get(name, "0"), bits) for name, bits in widths.items()}
        for widths in (_BITS, target_bits)
    )
    fields: dict[str, Any] = {
        "number": own.pop("qp"),
        "mac": parse_mac(f"{path}: mac", texts["mac"]),
        "ip": parse_ip(f"{path}: ip", texts["ip"]),
        "transport": texts.get("transport", transport),
        **own,
    }
    return Card(QpAttributes(**fields), **region)
