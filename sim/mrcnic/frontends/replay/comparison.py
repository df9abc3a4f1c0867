"""Where two responders' replies to the same requests differ in substance.

When to send a SACK, and which part of the window it shows, are largely a responder's own choice. So only what
both must agree on is compared.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from typing import Any

from mrcnic.frontends.replay.connections import HALF_MASK
from mrcnic.frontends.replay.responder import Outcome
from mrcnic_model.lib.serial import PSN_MASK, signed
from mrcnic_model.wire import Ack, EndpointResponse, Nack, NackReason, Packet, Sack, Syndrome, decode
from mrcnic_model.wire.bodies import WRITE_OPCODES
from mrcnic_model.wire.roce import RC_OPCODES, RC_WRITE_OPCODES, RNR_NAK, SEQUENCE_NAK

_SACK_BITS = 64
_SHOWN = 5
_WRITES = WRITE_OPCODES | RC_WRITE_OPCODES


class _Claims:
    """What some replies say. PSNs are kept as distances from the first."""

    def __init__(self, replies: Sequence[Packet], first_psn: int) -> None:
        self._first_psn = first_psn
        self.cumulative = -1
        self.selective: set[int] = set()
        self.msns: dict[int, int] = {}
        self.marks: defaultdict[int, set[int]] = defaultdict(set)
        self.entropies: defaultdict[int, set[frozenset[int]]] = defaultdict(set)
        self.notices: defaultdict[str, set[int]] = defaultdict(set)
        """For each kind of NAK, NACK or answer, the PSNs or ids that got one."""
        for reply in replies:
            self._add(reply)

    def distance(self, psn: int) -> int:
        return signed(psn - self._first_psn, PSN_MASK)

    def _add(self, reply: Packet) -> None:
        body, psn = reply.body, reply.bth.psn
        if isinstance(body, Ack) and body.syndrome <= Syndrome.ACK:
            self.cumulative = max(self.cumulative, self.distance(psn))
            self.msns[self.distance(psn)] = body.aeth_msn & HALF_MASK
        elif isinstance(body, Ack):
            if body.syndrome == SEQUENCE_NAK and reply.bth.opcode in RC_OPCODES:
                self.cumulative = max(self.cumulative, self.distance(psn) - 1)
            self.notices[f"a NAK ({nak_name(body.syndrome)}) with PSN"].add(psn)
        elif isinstance(body, Nack):
            self.notices[f"a NACK ({name_of(NackReason, body.nack_reason)}) for PSN"].add(body.nack_psn)
        elif isinstance(body, EndpointResponse):
            self.notices["an answer to the endpoint request"].add(psn & HALF_MASK)
        elif isinstance(body, Sack):
            cack = self.distance(body.cack_psn)
            self.cumulative = max(self.cumulative, cack)
            self.selective |= {
                cack + body.sack_offset + n for n in range(_SACK_BITS) if body.sack_bitmap >> n & 1
            }
            if body.pr:
                self.notices["an answer to the probe"].add(body.ack_psn_offset & HALF_MASK)
            else:
                self.marks[cack + body.ack_psn_offset].add(body.m)
                # The specification allows the entropy's halves in either order.
                self.entropies[cack + body.ack_psn_offset].add(frozenset(divmod(body.entropy, 1 << 16)))


def differences(
    outcomes: Sequence[Outcome], captured: Sequence[Packet], first_psn: int, msns_before: int
) -> Iterator[str]:
    """`msns_before` is how many messages theirs has counted that ours has not."""

    def psns(distances: Collection[int]) -> str:
        return some([first_psn + distance & PSN_MASK for distance in sorted(distances)])

    ours = _Claims([reply for outcome in outcomes for reply in replies_of(outcome)], first_psn)
    theirs = _Claims([reply for reply in captured if reply.icrc_ok], first_psn)
    if damaged := sum(not reply.icrc_ok for reply in captured):
        yield f"{damaged} of theirs have a wrong iCRC"

    headers = [outcome.request.packet.bth for outcome in outcomes if outcome.verdict is None]
    taken = {ours.distance(bth.psn) for bth in headers if bth.opcode in _WRITES}
    gap = next(distance for distance in range(len(taken) + 1) if distance not in taken)
    if theirs.cumulative >= gap:
        yield f"theirs acknowledges up to PSN {psns([theirs.cumulative])}, but ours never took {psns([gap])}"
    elif extra := {distance for distance in theirs.selective - taken if distance >= 0}:
        yield f"theirs acknowledges PSN {psns(extra)}, which ours never took"
    asked = [reply for each in outcomes if each.request.packet.bth.ack_req for reply in replies_of(each)]
    if theirs.cumulative < (due := _Claims(asked, first_psn).cumulative):
        yield f"ours acknowledges up to PSN {psns([due])} when asked to, and theirs never does"

    yield from only_one_sends(ours.notices, theirs.notices)
    both = ours.msns.keys() & theirs.msns.keys()
    if unlike := [at for at in both if ours.msns[at] + msns_before & HALF_MASK != theirs.msns[at]]:
        yield f"the ACK of PSN {psns(unlike)} has another MSN"
    echoes: dict[str, Any] = {
        "ECN mark": (ours.marks, theirs.marks),
        "entropy": (ours.entropies, theirs.entropies),
    }
    for what, (our, their) in echoes.items():
        if unlike := [at for at in our.keys() & their.keys() if not our[at] & their[at]]:
            yield f"the SACK that PSN {psns(unlike)} draws echoes another {what}"


def only_one_sends(ours: defaultdict[str, set[int]], theirs: defaultdict[str, set[int]]) -> Iterator[str]:
    for kind in sorted({*ours, *theirs}):
        for who, one, other in (("ours", ours, theirs), ("theirs", theirs, ours)):
            if only := one[kind] - other[kind]:
                yield f"only {who} sends {kind} {some(sorted(only))}"


def replies_of(outcome: Outcome) -> list[Packet]:
    udp_ports = [outcome.request.packet.envelope.udp_dport]
    return [
        packet for reply in outcome.replies if isinstance(packet := decode(reply.frame, udp_ports), Packet)
    ]


def nak_name(syndrome: int) -> str:
    if syndrome in range(RNR_NAK, 2 * RNR_NAK):
        return "receiver_not_ready"
    return "psn_sequence" if syndrome == SEQUENCE_NAK else name_of(Syndrome, syndrome)


def name_of(kind: type[IntEnum], value: int) -> str:
    return next((each.name.lower() for each in kind if each == value), hex(value))


def some(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - _SHOWN} more" * (len(numbers) > _SHOWN)
    return ", ".join(map(str, numbers[:_SHOWN])) + more
