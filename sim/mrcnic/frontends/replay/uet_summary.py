"""What became of one UET context's requests, and where the captured replies differ from ours."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mrcnic.frontends.replay.comparison import name_of, only_one_sends, some
from mrcnic.frontends.replay.connections import Region
from mrcnic.frontends.replay.responder import Outcome
from mrcnic.frontends.replay.summary import HARMLESS, REASONS, summary_of
from mrcnic.frontends.replay.uet import PSN_MASK, Context, replies_of
from mrcnic_hw.abi.uet import Control, NackCode, PdsType, ReturnCode
from mrcnic_model.lib.serial import signed
from mrcnic_model.wire import describe
from mrcnic_model.wire.uet import Headers, UetPacket
from mrcnic_model.wire.uet_headers import ACKS, NACKS

_SACK_BITS = 64
_REASONS = REASONS | {
    "rx_malformed": "dropped: the lengths or the PDS type are wrong",
    "rx_bad_icrc": "dropped: the CRC is wrong",
    "rx_bad_context": "NACKed: it names no open context, or cannot open one",
    "rx_late_syn": "dropped: its context had closed",
    "rx_unsupported": "not taken: only RUD is offered, and only the common control packets",
    "rx_no_response_room": "NACKed: it is to be refused, once all before it has come",
}
_NUMBERED = (Control.NOOP, Control.CLOSE, Control.NEGOTIATION)


class _Claims:
    """What some replies say. PSNs are kept as distances from the first."""

    def __init__(self, replies: Iterable[UetPacket], first_psn: int) -> None:
        self.cumulative = -1
        self.selective: set[int] = set()
        self.notices: defaultdict[str, set[int]] = defaultdict(set)
        for h in (reply.headers for reply in replies):
            if h.pds_type in NACKS:
                self.notices[f"a NACK ({name_of(NackCode, h.nack_code)}) for PSN"].add(h.nack_psn)
            elif h.pds_type in ACKS:
                cack = signed(h.cack_psn - first_psn, PSN_MASK)
                self.cumulative = max(self.cumulative, cack)
                bits = (bit for bit in range(_SACK_BITS) if h.sack_bitmap >> bit & 1)
                self.selective |= {cack + h.sack_psn_offset + bit for bit in bits}
                if h.p:
                    self.notices["an answer to the probe"].add(h.probe_opaque)
                elif h.return_code > ReturnCode.OK:
                    error = f"an error ({name_of(ReturnCode, h.return_code)}) for PSN"
                    self.notices[error].add(h.cack_psn + h.ack_psn_offset & PSN_MASK)


def summarize(
    context: Context, settings: Mapping[str, int], regions: Mapping[int, Region], outcomes: Sequence[Outcome]
) -> dict[str, Any]:
    placed = [(each.request.packet.headers, each.placed_bytes) for each in outcomes if each.placed_bytes]
    return summary_of(
        context,
        settings,
        outcomes,
        explain=lambda each: (
            _headers(each).psn,
            _REASONS.get(each.verdict or "") or _refusal(each, regions),
        ),
        is_harmless=all(_is_harmless(each) for each in outcomes if each.verdict),
        pieces=[(h.match_bits, h.buffer_offset + h.message_offset, length) for h, length in placed],
        replies=Counter(describe(reply)["kind"] for each in outcomes for reply in replies_of(each)),
        differences=list(_differences(outcomes, context.replies, settings["psn"]))
        if context.replies
        else None,
    )


def _headers(outcome: Outcome) -> Headers:
    headers: Headers = outcome.request.packet.headers
    return headers


def _is_harmless(outcome: Outcome) -> bool:
    """A control packet may come after its context has closed."""
    is_late = outcome.verdict == "rx_bad_context" and _headers(outcome).pds_type == PdsType.CONTROL
    return is_late or outcome.verdict in (*HARMLESS, "rx_late_syn")


def _refusal(outcome: Outcome, regions: Mapping[int, Region]) -> str:
    h, code = _headers(outcome), next((reply.headers.return_code for reply in replies_of(outcome)), 0)
    start = f"refused ({name_of(ReturnCode, code)})"
    if code in (ReturnCode.BAD_KEY, ReturnCode.BAD_ADDRESS):
        region = regions.get(h.match_bits)
        has = f"{region.bytes:,} bytes from {region.address:#x}" if region else "no region"
        place = f"{h.request_length:,} bytes at {h.buffer_offset:#x}"
        return f"{start}: {place}, and the key {h.match_bits:#x} has {has}"
    length = len(outcome.request.packet.payload)
    return f"{start}: the opcode {h.opcode:#x} with {length:,} bytes of {h.request_length:,}"


def _differences(outcomes: Sequence[Outcome], captured: Sequence[UetPacket], first_psn: int) -> Iterator[str]:
    def psns(distances: Iterable[int]) -> str:
        return some([first_psn + distance & PSN_MASK for distance in sorted(distances)])

    ours = _Claims((reply for outcome in outcomes for reply in replies_of(outcome)), first_psn)
    theirs = _Claims((reply for reply in captured if reply.crc_ok), first_psn)
    if damaged := sum(not reply.crc_ok for reply in captured):
        yield f"{damaged} of theirs have a wrong CRC"
    headers = [_headers(each) for each in outcomes if each.verdict in (None, "rx_refused")]
    numbered = (h for h in headers if h.pds_type != PdsType.CONTROL or h.ctl_type in _NUMBERED)
    taken = {signed(h.psn - first_psn, PSN_MASK) for h in numbered}
    gap = next(distance for distance in range(len(taken) + 1) if distance not in taken)
    if theirs.cumulative >= gap:
        yield f"theirs acknowledges up to PSN {psns([theirs.cumulative])}, but ours never took {psns([gap])}"
    elif extra := {distance for distance in theirs.selective - taken if distance >= 0}:
        yield f"theirs acknowledges PSN {psns(extra)}, which ours never took"
    # A close may be acknowledged by its offset alone.
    asked = (each for each in outcomes if _headers(each).ar and _headers(each).pds_type != PdsType.CONTROL)
    if theirs.cumulative < (
        due := _Claims((r for each in asked for r in replies_of(each)), first_psn).cumulative
    ):
        yield f"ours acknowledges up to PSN {psns([due])} when asked to, and theirs never does"
    yield from only_one_sends(ours.notices, theirs.notices)
