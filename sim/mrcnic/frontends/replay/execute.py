"""The course of `mrcnic replay`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from mrcnic.addresses import parse_ip, parse_whole
from mrcnic.capture.pcap import PcapWriter
from mrcnic.errors import InputError
from mrcnic.files import drafting, prepare_folder
from mrcnic.frontends.lone import DEFAULT_MPR, lone_nic
from mrcnic.frontends.replay import uet_summary
from mrcnic.frontends.replay.connections import MAX_REGION_BYTES, Region
from mrcnic.frontends.replay.reading import read_connections
from mrcnic.frontends.replay.responder import Responder
from mrcnic.frontends.replay.summary import lines, summarize
from mrcnic.frontends.replay.uet import Context, Target
from mrcnic.scenario.text import suggest
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import MPR_UNIT
from mrcnic_hw.abi.options import PMTUS
from mrcnic_model.wire.envelope import MRC_UDP_PORT, ROCE_UDP_PORT, Reject

REPLIES = "replies.pcap"
_MAX_MPR = 4096
_QP_PSN_BITS = 24
_BITS = {
    **{"peer_qp": 24, "psn": 32, "msn": 24, "rqmsn": 16, "pmtu": 16, "pkey": 16, "control_pkey": 16},
    **{"dynamic_mpr": 1, "mpr": 16, "sack_bytes": QP_CONTEXT.fields["sack_bytes"].bits},
}


def replay(
    captures: Sequence[Path],
    *,
    responder: str | None,
    qp: int | None,
    overrides: Sequence[str],
    regions: Sequence[str],
    udp_port: int | None,
    backend: str,
    out: Path,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Write the replies, and return the summary."""
    given, given_regions = _settings(overrides), dict(map(_region, regions))
    address = parse_ip("--responder", responder) if responder else None
    if os.path.realpath(out / REPLIES) in map(os.path.realpath, captures):
        raise InputError(f"--out {out}: the replies would replace that capture; name another folder")
    found, passed_over = read_connections(captures, [udp_port] if udp_port else [MRC_UDP_PORT, ROCE_UDP_PORT])
    connections = [each for each in found if address in (None, each.responder) and qp in (None, each.qp)]
    if not connections:
        raise InputError(f"{captures[0]} has no MRC, RC or UET request{_why_none(bool(found), passed_over)}")
    prepare_folder(out, REPLIES)

    summaries, replies = [], []
    transports = {each.transport for each in connections}
    with lone_nic(backend, say, transports, mpr=given.get("mpr", DEFAULT_MPR)) as simulation:
        ours = Responder(simulation)
        for connection in connections:
            settings = connection.settings()
            settings |= {name: value for name, value in given.items() if name in settings}
            offered = given_regions or connection.regions()
            if isinstance(connection, Context):
                outcomes = Target(ours).replay(connection, settings, offered)
                summaries.append(uet_summary.summarize(connection, settings, offered, outcomes))
            else:
                if settings["psn"] >> _QP_PSN_BITS:
                    raise InputError(f"--set psn must be below 2^{_QP_PSN_BITS} for a QP of MRC or RC")
                outcomes = ours.replay(connection, settings, offered)
                summaries.append(summarize(connection, settings, offered, outcomes))
            replies += [reply for outcome in outcomes for reply in outcome.replies]
    with drafting(out) as draft, closing(PcapWriter(draft / REPLIES)) as writer:
        for reply in sorted(replies, key=lambda reply: reply.time_ns):
            writer.write(*reply)
    damaged = passed_over[Reject.TRUNCATED.value] + passed_over[Reject.BAD_LENGTH.value]
    ok = not damaged and all(summary["ok"] for summary in summaries)
    return {"format": 1, "ok": ok, "connections": summaries, "passed_over": dict(passed_over)}


def _why_none(any_found: bool, passed_over: Mapping[str, int]) -> str:
    if any_found:
        return " for that --responder and --qp"
    if cut := passed_over.get(Reject.TRUNCATED.value):
        return f" that is whole, and {cut:,} cut frames; capture without a snap length, as with tcpdump -s 0"
    if passed_over.keys() <= {Reject.FOREIGN.value}:
        return "; check --udp-port"
    return f"; its frames are each {', or '.join(passed_over)}"


def text(summary: Mapping[str, Any]) -> Iterator[str]:
    for connection in summary["connections"]:
        yield from lines(connection)
    for reason, count in summary["passed_over"].items():
        yield f"Passed over {count:,} frame{'s' * (count > 1)}: {reason}."


def _settings(overrides: Sequence[str]) -> dict[str, int]:
    given = {}
    for name, _, value in (override.partition("=") for override in overrides):
        if name not in _BITS:
            raise InputError(f"--set {name}: there is no such setting; {suggest(name, _BITS)}")
        given[name] = parse_whole(f"--set {name}", value, _BITS[name])
    if given.get("pmtu", PMTUS[0]) not in PMTUS:
        raise InputError(f"--set pmtu must be one of {', '.join(map(str, PMTUS))}")
    if given.get("mpr", MPR_UNIT) not in range(MPR_UNIT, _MAX_MPR + 1, MPR_UNIT):
        raise InputError(f"--set mpr must be a multiple of {MPR_UNIT}, up to {_MAX_MPR}")
    return given


def _region(text: str) -> tuple[int, Region]:
    if len(parts := text.split(":")) != 3:
        raise InputError(f"--region must be KEY:ADDRESS:BYTES, as in 0x100:0x10000:4096, not {text!r}")
    widths = {"key": 64, "address": 64, "size": MAX_REGION_BYTES.bit_length()}
    key, address, size = (
        parse_whole(f"--region: the {name}", part, bits)
        for part, (name, bits) in zip(parts, widths.items(), strict=True)
    )
    return key, Region(address, size)
