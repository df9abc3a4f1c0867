"""What a NIC as a whole has to show and to set: QPs, counters, ports, congestion profiles and events."""

import time
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address, IPv6Address
from typing import Any

from mrcnic.addresses import parse_whole
from mrcnic.errors import InputError
from mrcnic.frontends.ctl.targets import Fields, Target
from mrcnic.scenario.text import suggest
from mrcnic_firmware.events import decode_event
from mrcnic_hw.abi.commands import UNIT_BYTES, Op, QpState
from mrcnic_hw.abi.controllers import CC_PROFILE
from mrcnic_hw.abi.rings import Event

_POLL_S = 0.05
_REPORTED = ("next_psn", "outstanding", "resends", "retries", "cwnd", "cack_psn", "ooo_count")
_EVENT_KEYS = {"qp_number": "qp", "cq_index": "cq"}


def qps(target: Target) -> list[dict[str, Any]]:
    return [_qp(index, report, target.tables.get(index)) for index, report in target.reports().items()]


def _qp(index: int, report: Fields, table: dict[str, Any] | None) -> dict[str, Any]:
    known: dict[str, Any] = dict.fromkeys(("number", "peer", "peer_number", "cc_profile"))
    if table:
        context = table["context"]
        address = context["remote_ip"]
        peer = IPv6Address(address) if context["ipv6"] else IPv4Address(address % 2**32)
        values = context["local_qpn"], str(peer), context["remote_qpn"], context["cc_profile"]
        known = dict(zip(known, values, strict=True))
    states = {side: QpState(report[f"{side}_state"]).name.lower() for side in ("send", "receive")}
    return {"qp": index, **known, **states, **{name: report[name] for name in _REPORTED}}


def reset(target: Target, indices: Sequence[int]) -> None:
    used = target.reports()
    for index in indices:
        if index not in used:
            raise InputError(f"QP {index} is not in use; name one from the first column of `mrcnic ctl qps`")
    for index in indices:
        target.reset(index)


def denied_ports(target: Target, ports: Sequence[int], denied: bool) -> int:
    """The mask that would result."""
    count = target.hardware.sizes["ports"]
    for port in ports:
        if port not in range(count):
            raise InputError(f"--port {port}: this NIC has the ports 0 to {count - 1}")
    before, chosen = target.hardware.read("fabric")["denied_ports"], sum(1 << port for port in set(ports))
    mask = before | chosen if denied else before & ~chosen
    if ports and mask.bit_count() == count:
        raise InputError("that would deny every port; allow another first")
    return mask


def set_profile(target: Target, slot: int, base: Fields | None, settings: Sequence[str]) -> Fields:
    """Load `base`, or else what the slot holds, with these changes. With neither, only return the latter."""
    changes = {}
    for name, _, text in (setting.partition("=") for setting in settings):
        if name not in CC_PROFILE.fields:
            raise InputError(
                f"a congestion profile has no field {name!r}; {suggest(name, CC_PROFILE.fields)}"
            )
        changes[name] = parse_whole(name, text, CC_PROFILE.fields[name].bits)
    if (fields := base or target.profiles.get(slot)) is None:
        why = f"slot {slot} has not been set" if target.profiles else "a board's profiles cannot be read back"
        raise InputError(f"{why}; give a whole profile with --scenario")
    fields = CC_PROFILE.unpack(CC_PROFILE.pack(**fields | changes))
    if base or changes:
        _check_windows(fields)
        target.hardware.load(Op.SET_CC_PROFILE, slot, CC_PROFILE, **fields)
    return fields


def _check_windows(fields: Fields) -> None:
    """The NIC divides by a window's whole units, unless the window is paced."""
    lowest, highest, packet = fields["min_cwnd"], fields["max_cwnd"], fields["packet_bytes"]
    if 0 < packet < UNIT_BYTES:
        raise InputError(f"packet_bytes must be 0 or at least {UNIT_BYTES}, not {packet}")
    if highest < UNIT_BYTES:
        raise InputError(f"max_cwnd must be at least {UNIT_BYTES}, not {highest}")
    if not (floor := 1 if packet else UNIT_BYTES) <= lowest <= highest:
        raise InputError(f"min_cwnd must be from {floor} to max_cwnd ({highest}), not {lowest}")


def follow(target: Target, seconds: float) -> Iterator[dict[str, Any]]:
    start = time.monotonic()
    while True:
        elapsed = time.monotonic() - start
        for entry in target.events():
            kind = Event(entry["event"])
            event = decode_event(kind, entry["qp"], entry["immediate"], target.hardware.evs_per_port)
            details = {_EVENT_KEYS.get(name, name): value for name, value in vars(event).items()}
            yield {"wall_s": round(elapsed, 3), "kind": kind.name.lower(), **details}
        if elapsed >= seconds:
            return
        time.sleep(_POLL_S)
