"""What became of one connection's requests, as data and as text."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from mrcnic.frontends.replay.comparison import differences, nak_name, replies_of
from mrcnic.frontends.replay.connections import Connection, Region, target_of
from mrcnic.frontends.replay.reading import KINDS
from mrcnic.frontends.replay.responder import Outcome
from mrcnic.frontends.replay.uet import Context
from mrcnic_model.wire import Ack, Packet, RcWrite, Syndrome, Write, describe

REASONS = {
    "rx_foreign": "dropped: not a frame that the NIC takes for its own",
    "rx_malformed": "dropped: the lengths, the version or the opcode are wrong",
    "rx_bad_icrc": "dropped: the iCRC is wrong",
    "rx_unknown_qp": "dropped: the P_Key is not the QP's",
    "rx_not_ready": "dropped: the QP had failed",
    "rx_out_of_window": "dropped: the PSN is beyond the MPR",
    "rx_out_of_sequence": "dropped: an earlier PSN had not come",
    "rx_trimmed": "trimmed on the way",
    "rx_duplicates": "a duplicate",
    "endpoint_dropped": "dropped: an unknown endpoint operation",
}
HARMLESS = ("rx_trimmed", "rx_duplicates")


def summarize(
    connection: Connection,
    settings: Mapping[str, int],
    regions: Mapping[int, Region],
    outcomes: Sequence[Outcome],
) -> dict[str, Any]:
    def explain(outcome: Outcome) -> tuple[int, str]:
        why = REASONS.get(outcome.verdict or "") or _refusal(outcome, settings, regions)
        return outcome.request.packet.bth.psn, why

    unlike = None
    if connection.replies:
        unlike = list(
            differences(outcomes, connection.replies, settings["psn"], connection.msns_before(settings))
        )
    return summary_of(
        connection,
        settings,
        outcomes,
        explain=explain,
        is_harmless=_all_harmless(outcomes),
        pieces=_pieces(outcomes),
        replies=Counter(_kind(reply) for each in outcomes for reply in replies_of(each)),
        differences=unlike,
    )


def summary_of(
    connection: Connection | Context,
    settings: Mapping[str, int],
    outcomes: Sequence[Outcome],
    *,
    explain: Callable[[Outcome], tuple[int, str]],
    is_harmless: bool,
    pieces: Iterable[tuple[int, int, int]],
    replies: Mapping[str, int],
    differences: list[str] | None,
) -> dict[str, Any]:
    """`explain` gives the PSN of a request that was not taken, and why."""
    not_taken: dict[str, dict[str, Any]] = {}
    for outcome in outcomes:
        if outcome.verdict:
            psn, why = explain(outcome)
            first = {"first_frame": outcome.request.number, "first_psn": psn}
            entry = {"counter": outcome.verdict, "why": why, "count": 0, **first}
            not_taken.setdefault(outcome.verdict, entry)["count"] += 1
    return {
        "requester": str(connection.requester),
        "responder": str(connection.responder),
        "qp": connection.qp,
        "transport": connection.transport,
        "ok": not differences and is_harmless,
        "settings": dict(settings),
        "requests": len(outcomes),
        "taken": sum(outcome.verdict is None for outcome in outcomes),
        "placed_bytes": sum(outcome.placed_bytes for outcome in outcomes),
        "placed": _extents(pieces),
        "immediates": sum(outcome.immediates for outcome in outcomes),
        "not_taken": list(not_taken.values()),
        "replies": dict(replies),
        "differences": differences,
    }


def _kind(packet: Packet) -> str:
    kind = describe(packet)["kind"]
    return hex(packet.bth.opcode) if kind == "unknown" else kind


def _all_harmless(outcomes: Sequence[Outcome]) -> bool:
    """An RC packet that follows a loss is dropped, which is no fault if it is taken when it comes again."""
    taken = {each.request.packet.bth.psn for each in outcomes if each.verdict is None}
    return all(
        each.verdict in HARMLESS
        or (each.verdict == "rx_out_of_sequence" and each.request.packet.bth.psn in taken)
        for each in outcomes
        if each.verdict
    )


def _refusal(outcome: Outcome, settings: Mapping[str, int], regions: Mapping[int, Region]) -> str:
    """The NAK gives the kind of fault. The rest is what the request and the set-up hold that bears on it."""
    packet = outcome.request.packet
    write, kind, target = packet.body, _kind(packet), target_of(packet)
    syndrome = next((reply.body.syndrome for reply in replies_of(outcome) if isinstance(reply.body, Ack)), 0)
    start = f"refused with a NAK ({nak_name(syndrome)})"
    if not isinstance(write, Write | RcWrite):
        return f"{start}: the opcode {kind} is no request here, where only writes are taken"
    if syndrome == Syndrome.REMOTE_ACCESS and target:
        region = regions.get(target.r_key)
        has = f"{region.bytes:,} bytes from {region.address:#x}" if region else "no region"
        return f"{start}: {target.dma_len:,} bytes at {target.va:#x}, and the key {target.r_key:#x} has {has}"
    whole = write if isinstance(write, Write) else write.reth
    lengths = f"{len(write.payload):,} bytes" + (f" of {whole.dma_len:,}" if whole else "")
    words = f"{start}: a {kind} with {lengths} at a PMTU of {settings['pmtu']}"
    return (
        f"{words}, and RQMSN {write.rqmsn}" if isinstance(write, Write) and write.imm is not None else words
    )


def _pieces(outcomes: Sequence[Outcome]) -> Iterator[tuple[int, int, int]]:
    """Each key, address and length written. An RC packet that names no place follows the one before."""
    key, address = 0, 0
    for outcome in outcomes:
        if outcome.placed_bytes:
            if target := target_of(outcome.request.packet):
                key, address = target.r_key, target.va
            yield key, address, outcome.placed_bytes
            address += outcome.placed_bytes


def _extents(pieces: Iterable[tuple[int, int, int]]) -> list[dict[str, int]]:
    """The unbroken stretches that were written."""
    extents: list[dict[str, int]] = []
    for key, address, length in sorted(pieces):
        if extents and (last := extents[-1])["key"] == key and address <= last["address"] + last["bytes"]:
            last["bytes"] = max(last["bytes"], address + length - last["address"])
        else:
            extents.append({"key": key, "address": address, "bytes": length})
    return extents


def lines(summary: Mapping[str, Any], most_extents: int = 4) -> Iterator[str]:
    kind = Context if summary["transport"] == Context.transport else KINDS[summary["transport"]]
    is_endpoint = summary["qp"] == kind.endpoint_qp
    what = "endpoint requests" if is_endpoint else f"{kind.title} {summary['qp']}"
    yield f"{summary['requester']} > {summary['responder']}, {what}: {'OK' if summary['ok'] else 'FAILED'}"
    if not is_endpoint:
        yield "  Set up with " + " ".join(f"{name}={value:d}" for name, value in summary["settings"].items())
    yield (
        f"  Took {summary['taken']:,} of {summary['requests']:,} requests: "
        f"{summary['placed_bytes']:,} bytes and {summary['immediates']:,} immediates"
    )
    for extent in summary["placed"][:most_extents]:
        yield f"    {extent['bytes']:,} bytes at {extent['address']:#x} with the key {extent['key']:#x}"
    if more := summary["placed"][most_extents:]:
        yield f"    and {len(more):,} more stretches"
    for each in summary["not_taken"]:
        yield f"  {each['count']:,} from frame {each['first_frame']} (PSN {each['first_psn']}): {each['why']}"
    yield "  Replied: " + (
        ", ".join(f"{name} {count:,}" for name, count in summary["replies"].items()) or "nothing"
    )
    if summary["differences"] == []:
        yield "  The captured replies agree with ours."
    for difference in summary["differences"] or ():
        yield f"  Differs: {difference}"
