"""The options of `mrcnic live`, checked before anything is opened or built."""

import os
from dataclasses import dataclass
from pathlib import Path

from mrcnic.addresses import parse_ip, parse_mac
from mrcnic.errors import InputError
from mrcnic.frontends.live.card import read_card
from mrcnic.run.devices import MAC_BASE
from mrcnic.scenario.text import parse_size
from mrcnic_hw.abi.transports import TRANSPORTS

MAX_BYTES = 1 << 30
_LEAST_TIMEOUT_S, _MOST_TIMEOUT_S = 0.1, 3600


@dataclass(kw_only=True)
class Request:
    """As they are typed. `ip`, `own_mac`, `region_bytes` and `source` are what it makes of them."""

    interface: str
    address: str
    mac: str | None
    card: Path
    peer: Path
    send: Path | None
    receive: Path | None
    size: str
    transport: str
    native: bool
    timeout_s: float
    late_s: float
    udp_port: int
    backend: str

    def __post_init__(self) -> None:
        self.ip, region_bytes = parse_ip("--address", self.address), parse_size(self.size)
        if region_bytes is None or region_bytes > MAX_BYTES:
            raise InputError(f"--size must be up to 1 GiB, as in 4096 or '2 MB', not {self.size!r}")
        if not _LEAST_TIMEOUT_S <= self.timeout_s <= _MOST_TIMEOUT_S:
            raise InputError(
                f"--timeout must be {_LEAST_TIMEOUT_S} to {_MOST_TIMEOUT_S} seconds, not {self.timeout_s}"
            )
        if self.transport not in TRANSPORTS:
            raise InputError(f"--transport must be {' or '.join(TRANSPORTS)}, not {self.transport!r}")
        if not 0 <= self.late_s <= _MOST_TIMEOUT_S:
            raise InputError(f"--late must be 0 to {_MOST_TIMEOUT_S} seconds, not {self.late_s}")
        if self.native and self.transport != "uet":
            raise InputError("--native needs --transport uet")
        if self.late_s and self.transport == "uet":
            raise InputError("--late does not apply to UET, which posts no receives; remove it")
        _check_files(self.card, self.peer, self.send, self.receive)
        self.own_mac = parse_mac("--mac", self.mac) if self.mac else MAC_BASE | int(self.ip) & 0xFFFF_FFFF
        self.region_bytes = region_bytes
        self.source = _read(self.send) if self.send else b""


def has_contents(path: Path) -> bool:
    try:
        return path.stat().st_size > 0
    except OSError:
        return False


def _check_files(card: Path, peer: Path, send: Path | None, receive: Path | None) -> None:
    if not (send or receive):
        raise InputError("give --send FILE, --receive FILE or both")
    files = [path for path in (card, peer, send, receive) if path]
    if len({os.path.realpath(path) for path in files}) < len(files):
        raise InputError("--card, --peer, --send and --receive must name different files")
    for path in filter(None, (card, receive)):
        in_the_way = os.path.lexists(path) and not os.path.isfile(path)
        if in_the_way or not (os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)):
            raise InputError(f"cannot write {path}; name a plain file in a folder that you may write to")
    if has_contents(card):
        try:
            read_card(card)
        except InputError:
            raise InputError(f"--card: {card} is no card, and would be lost; name another file") from None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if len(source) > MAX_BYTES:
        raise InputError(f"{path} is larger than 1 GiB; send a part of it")
    return source
